#include "linker/report/wording.hpp"

#include "frontends/ir/arbitrary.hpp"
#include "frontends/ir/lines.hpp"

namespace ferrule {

std::string describe(const CheckedFunction& function, const llvm::Value* object) {
  if (const auto slot = function.slot_of(object)) return quote(function.contract.parameters[*slot].name);
  if (const RecipeStep* map = function.tensor_map_in(object))
    return quote(function.contract.parameters[map->value.slot].name);
  if (const auto* global = llvm::dyn_cast<llvm::GlobalVariable>(object)) return describe_variable(*global);
  if (is_unwritten_variable(object)) {
    const llvm::StringRef name = variable_name_of(*llvm::cast<llvm::Instruction>(object));
    return name.empty() ? "a local variable" : quote(name);
  }
  // Inlining adds suffixes to a variable's name.
  const llvm::StringRef name = object->getName().split('.').first;
  return name.empty() ? "a local array" : quote(name);
}

Note note_at(const Interfaces& interfaces, const Interface& owner, const llvm::Instruction& instruction,
             std::string_view what) {
  const Interface* author = &owner;
  for (const llvm::DILocation* place = instruction.getDebugLoc(); place != nullptr; place = place->getInlinedAt()) {
    const Interface* inlined = interfaces.find(place->getScope()->getSubprogram()->getName());
    if (inlined == nullptr || !inlined->is_reported || inlined->is_libdevice) continue;
    author = inlined;
    break;
  }
  return {location_of(instruction), concat(what, ", in ", author->language)};
}

} // namespace ferrule
