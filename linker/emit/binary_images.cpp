// The images that hold machine code. A cubin that is not relocatable is an image by itself. The others are linked by
// nvJitLink into one, together with the source code that cannot be kept apart from them. Such an image has no PTX, so
// all other kernels stay out of it, and still run on the CPU device and on newer GPUs.
#include "abi/fault.hpp"
#include "frontends/binary/jit_link.hpp"
#include "frontends/ir/space.hpp"
#include "frontends/ir/target.hpp"
#include "linker/emit/passes.hpp"

namespace ferrule {

GlobalSet find_joined(const Program& program) {
  const Binaries& binaries = program.binaries;
  GlobalSet joined;
  if (binaries.relocatable.empty()) return joined;
  for (const std::string& name : binaries.exports)
    if (llvm::GlobalValue* value = program.ir->getNamedValue(name)) joined.insert(value);
  for (bool has_grown = true; has_grown;) {
    has_grown = false;
    const GlobalSet inside = reachable_from(joined.getArrayRef());
    const auto ties = [&](const llvm::GlobalValue* value) {
      return binaries.owners.contains(value->getName()) || (is_shared_state(value) && inside.contains(value));
    };
    for (llvm::Function& function : *program.ir)
      if (is_kernel(function) && !function.isDeclaration() && llvm::any_of(reachable_from({&function}), ties))
        has_grown |= joined.insert(&function);
  }
  return joined;
}

void link_binaries(Program& program, Module& module) {
  const Binaries& binaries = program.binaries;
  // Code for sm_90a may serve a link for sm_90, but the image is then for that chip alone.
  const auto take = [](Image& image, const Unit& unit) -> const std::string& {
    const MachineCode& code = unit.machine_code.value(); // NOLINT(bugprone-unchecked-optional-access)
    if (code.architecture.suffix == 'a') image.architecture = code.architecture;
    return code.cubin;
  };
  for (Function& function : module.functions) {
    Body& body = function.bodies.front();
    const Unit* unit = binaries.owners.lookup(body.entry);
    if (unit == nullptr || !function.is_kernel()) continue;
    body.entry = binaries.entries.at(body.entry);
    if (Image& image = module.images[body.image]; body.image != binaries.image && image.cubin.empty())
      image.cubin = take(image, *unit);
  }
  if (!binaries.image) return;
  Image& image = module.images[*binaries.image];
  std::vector<binary::JitInput> cubins;
  if (!image.cubin.empty()) cubins.push_back({binary::JitInput::Kind::Cubin, "the other inputs", image.cubin});
  for (const Unit* unit : binaries.relocatable)
    cubins.push_back({binary::JitInput::Kind::Cubin, unit->path, take(image, *unit)});
  image.cubin = binary::link_cubins(program.context.toolkit, image.architecture, cubins);
  image.ptx.clear();
}

} // namespace ferrule
