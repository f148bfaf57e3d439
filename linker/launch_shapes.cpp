// A kernel's `block` clause against the limits that its code was compiled under.
#include "abi/text.hpp"
#include "linker/passes.hpp"

#include <llvm/ADT/StringExtras.h>

namespace ferrule {
namespace {

using Shape = std::array<Integer, 3>;

std::vector<Expression> sizes_in(const llvm::Function& kernel, llvm::StringRef attribute) {
  std::vector<Expression> sizes;
  for (const llvm::StringRef text : llvm::split(kernel.getFnAttribute(attribute).getValueAsString(), ','))
    if (std::uint32_t size = 0; !text.getAsInteger(10, size) && sizes.size() < 3)
      sizes.push_back(Expression::constant(size));
  return sizes;
}

std::string spell(const Shape& shape, std::string_view separator) {
  std::span<const Integer> shown = shape;
  while (shown.size() > 1 && shown.back() == 1) shown = shown.first(shown.size() - 1);
  return join(shown, separator, [](Integer size) { return to_string(size); });
}

Integer threads(const Shape& shape) { return shape[0] * shape[1] * shape[2]; }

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
                                       " threads, but its contract says ", spell(*block, " x ")),
                                {{contract.block.front().location, "the 'block' clause"},
                                 {view.symbol->location, "defined in " + view.symbol->language}});
    };
    if (const auto exactly = constant_shape(required); exactly && exactly != block) refuse(spell(*exactly, " x "));
    if (const auto most = constant_shape(sizes_in(*view.ir, "nvvm.maxntid")); most && threads(*most) < threads(*block))
      refuse("at most " + to_string(threads(*most)));
  }
}

// The launcher enforces the block's shape, so ptxas may budget registers for it.
void promise_launch_shapes(Program& program) {
  for (const auto& [symbol, function] : program.functions) {
    const auto block = constant_shape(function.contract.block);
    if (function.ir == nullptr || !block) continue;
    function.ir->removeFnAttr("nvvm.maxntid");
    function.ir->addFnAttr("nvvm.reqntid", spell(*block, ","));
  }
}

} // namespace ferrule
