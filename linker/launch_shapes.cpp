// A kernel's `block` clause against the limits that its code was compiled under.
#include "abi/text.hpp"
#include "linker/passes.hpp"

#include <llvm/ADT/StringExtras.h>

namespace ferrule {
namespace {

std::vector<Expression> sizes_in(const llvm::Function& kernel, llvm::StringRef attribute) {
  std::vector<Expression> sizes;
  for (const llvm::StringRef text : llvm::split(kernel.getFnAttribute(attribute).getValueAsString(), ','))
    if (std::uint32_t size = 0; !text.getAsInteger(10, size) && sizes.size() < 3)
      sizes.push_back(Expression::constant(size));
  return sizes;
}

} // namespace

void check_launch_shapes(Program& program) {
  for (auto& [symbol, function] : program.functions) {
    if (!function.is_kernel || !function.is_defined) continue;
    const View& view = function.definition();
    Contract& contract = function.contract;
    const std::vector<Expression> required = sizes_in(*view.ir, "nvvm.reqntid");
    if (contract.block.empty()) contract.block = required;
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

// The launcher enforces the block's shape, so ptxas may budget registers for it.
void promise_launch_shapes(Program& program) {
  for (const auto& [symbol, function] : program.functions) {
    const auto block = constant_shape(function.contract.block);
    if (function.ir == nullptr || !block) continue;
    function.ir->removeFnAttr("nvvm.maxntid");
    function.ir->addFnAttr("nvvm.reqntid", spell_shape(*block, ","));
  }
}

} // namespace ferrule
