#include "frontends/llvm/target.hpp"

#include "abi/diagnostic.hpp"

#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>

namespace ferrule {
namespace {

llvm::Triple triple() { return llvm::Triple("nvptx64-nvidia-cuda"); }

const llvm::Target& target() {
  static const llvm::Target& found = []() -> const llvm::Target& {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
    std::string problem;
    const llvm::Target* registered = llvm::TargetRegistry::lookupTarget(triple(), problem);
    if (registered == nullptr) throw EnvironmentError(problem);
    return *registered;
  }();
  return found;
}

std::unique_ptr<llvm::MCSubtargetInfo> subtarget() {
  return std::unique_ptr<llvm::MCSubtargetInfo>(target().createMCSubtargetInfo(triple(), "", ""));
}

} // namespace

std::unique_ptr<llvm::Module> create_module(llvm::StringRef name, llvm::LLVMContext& context) {
  auto module = std::make_unique<llvm::Module>(name, context);
  module->setTargetTriple(triple());
  module->setDataLayout(triple().computeDataLayout());
  return module;
}

bool is_known_architecture(Architecture architecture) { return subtarget()->isCPUStringValid(to_string(architecture)); }

std::string ptx_feature(int assembler_version) {
  int newest = 0;
  for (const llvm::SubtargetFeatureKV& feature : subtarget()->getAllProcessorFeatures()) {
    llvm::StringRef name = feature.Key;
    int version = 0;
    if (name.consume_front("ptx") && !name.getAsInteger(10, version) && version <= assembler_version)
      newest = std::max(newest, version);
  }
  return "+ptx" + std::to_string(newest);
}

std::unique_ptr<llvm::TargetMachine> create_target_machine(Architecture architecture, int assembler_version) {
  return std::unique_ptr<llvm::TargetMachine>(target().createTargetMachine(triple(), to_string(architecture),
                                                                           ptx_feature(assembler_version), {}, {}, {},
                                                                           llvm::CodeGenOptLevel::Aggressive));
}

} // namespace ferrule
