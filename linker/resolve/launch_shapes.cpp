// A kernel's launch against the limits that its code was compiled under.
#include "abi/support/text.hpp"
#include "frontends/ir/target.hpp"
#include "linker/resolve/passes.hpp"

namespace ferrule {

void check_launch_shapes(Program& program) {
  for (auto& [symbol, function] : program.functions) {
    if (!function.is_kernel || !function.is_defined) continue;
    const View& view = function.definition();
    Contract& contract = function.contract;
    const std::vector<Expression> required = sizes_in(*view.ir, "nvvm.reqntid");
    if (contract.block.empty()) contract.block = required;
    const std::vector<Expression> cluster = sizes_in(*view.ir, "nvvm.cluster_dim");
    if (contract.cluster.empty()) contract.cluster = cluster;
    if (const auto fixed = constant_shape(cluster); fixed && fixed != constant_shape(contract.cluster))
      program.diagnostics.add(
          {Severity::Error, contract.cluster.front().location,
           concat(quote(contract.name), " was compiled for clusters of ", spell_shape(*fixed, " x "), " blocks")});
    const auto block = constant_shape(contract.block);
    if (!block) continue;
    const auto refuse = [&](const std::string& limit) {
      program.diagnostics.error(concat(quote(contract.name), " was compiled for blocks of ", limit,
                                       " threads, but its contract says ", spell_shape(*block, " x ")),
                                {{contract.block.front().location, "the 'block' clause"},
                                 {view.symbol->location, "defined in " + view.symbol->language}});
    };
    if (const auto exactly = constant_shape(required); exactly && exactly != block)
      refuse(spell_shape(*exactly, " x "));
    if (const auto most = constant_shape(sizes_in(*view.ir, "nvvm.maxntid"));
        most && thread_count(*most) < thread_count(*block))
      refuse("at most " + to_string(thread_count(*most)));
  }
}

} // namespace ferrule
