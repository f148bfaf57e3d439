// The launcher enforces a block's shape, so LLVM may bound the indices by it, and ptxas may budget registers for it.
#include "linker/optimiser/launch_facts.hpp"
#include "linker/optimiser/passes.hpp"

namespace ferrule {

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
