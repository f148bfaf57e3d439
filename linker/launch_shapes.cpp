// A kernel's launch against the limits that its code was compiled under.
#include "abi/text.hpp"
#include "frontends/ptx/syntax.hpp"
#include "linker/optimiser/launch_facts.hpp"
#include "linker/passes.hpp"

namespace ferrule {

using optimiser::sizes_in;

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

void check_shared_memory(Program& program, Module& module) {
  const Architecture architecture = program.context.architecture;
  for (Function& function : module.functions) {
    for (Body& body : function.bodies) {
      // What other producers ask for may be meant for the newer GPUs that also run this code.
      llvm::Function* kernel = body.language == language::tile ? program.ir->getFunction(body.entry) : nullptr;
      if (kernel == nullptr || !body.contract.shared) continue;
      std::uint64_t others = 0;
      for (const llvm::GlobalValue* value : reachable_from({kernel}))
        if (value->getAddressSpace() == static_cast<unsigned>(ptx::Space::Shared))
          others += program.ir->getDataLayout().getTypeAllocSize(value->getValueType());
      const Integer own = evaluate(*body.contract.shared).value_or(0);
      if (own + others > architecture.max_shared())
        throw Error(body.location, concat(quote(function.name), " has ", to_string(own),
                                          " bytes of shared memory and its callees ", others, ", but a block on ",
                                          to_string(architecture), " can have ", architecture.max_shared()));
      // A launch chooses by the dynamic part alone. Asking for more makes the smaller GPUs go on to the fallback.
      if (const Integer portable = architecture.portable_shared(); own <= portable && own + others > portable)
        body.contract.shared =
            Expression::constant(std::min<Integer>(portable + 16, architecture.max_shared() - others));
    }
  }
}

// The launcher enforces the block's shape, so ptxas may budget registers for it.
void promise_launch_shapes(Program& program) {
  for (const auto& [symbol, function] : program.functions) {
    if (function.ir == nullptr || !function.is_kernel || !function.is_defined) continue;
    // A safe frontend has seen to this already.
    if (!function.definition().symbol->safety) optimiser::promise_ranges(*function.ir, function.completed);
    const auto block = constant_shape(function.contract.block);
    if (!block) continue;
    function.ir->removeFnAttr("nvvm.maxntid");
    function.ir->addFnAttr("nvvm.reqntid", spell_shape(*block, ","));
  }
}

} // namespace ferrule
