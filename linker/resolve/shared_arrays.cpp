// The layout of shared memory is the linker's to choose. If an array is aligned to 16 bytes, neighbouring elements can
// move as one vector, and code that casts it to `float4*` can be proved.
#include "frontends/ir/references.hpp"
#include "frontends/ir/space.hpp"
#include "linker/resolve/passes.hpp"

namespace ferrule {

void align_shared_arrays(Program& program) {
  // PTX that goes to ptxas unchanged keeps the alignment that it states.
  std::vector<llvm::GlobalValue*> untouched;
  for (const auto& [symbol, function] : program.functions)
    if (function.ir != nullptr && function.is_defined && program.is_untouched(function))
      untouched.push_back(function.ir);
  const GlobalSet fixed = reachable_from(untouched);
  const llvm::Align vector(16);
  for (llvm::GlobalVariable& array : program.ir->globals())
    if (array.getAddressSpace() == static_cast<unsigned>(Space::Shared) && !array.isDeclaration() &&
        !fixed.contains(&array) &&
        llvm::isAligned(vector, program.ir->getDataLayout().getTypeAllocSize(array.getValueType())))
      array.setAlignment(std::max(vector, array.getAlign().valueOrOne()));
}

} // namespace ferrule
