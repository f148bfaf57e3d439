#include "frontends/ir/target.hpp"

#include "abi/support/diagnostic.hpp"
#include "abi/support/text.hpp"

#include <llvm/ADT/StringExtras.h>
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

/// The newest architecture that LLVM knows and whose PTX is valid for `wanted`: sm_103f for sm_107a, if it lacks that.
/// The PTX gets its real `.target` afterwards.
Architecture nearest_known(Architecture wanted) {
  const auto info = subtarget();
  if (info->isCPUStringValid(to_string(wanted))) return wanted;
  Architecture nearest{0};
  for (const llvm::SubtargetSubTypeKV& processor : info->getAllProcessorDescriptions())
    if (const auto known = Architecture::parse(processor.Key);
        known && known->ptx_runs_on(wanted) && (known->suffix == 0 || wanted.suffix != 0))
      nearest = std::max(nearest, *known);
  return nearest;
}

} // namespace

std::unique_ptr<llvm::Module> create_module(llvm::StringRef name, llvm::LLVMContext& context) {
  auto module = std::make_unique<llvm::Module>(name, context);
  module->setTargetTriple(triple());
  module->setDataLayout(triple().computeDataLayout());
  return module;
}

std::vector<std::string> clang_architecture_flags(Architecture architecture, bool is_device_side) {
  Architecture told = nearest_known(architecture);
  if (told.suffix == 'f') told.suffix = 0;
  std::vector<std::string> flags = {"--cuda-gpu-arch=" + to_string(told)};
  const auto define = [&](const std::string& macro, int value) {
    flags.insert(flags.end(), {"-U" + macro, concat("-D", macro, '=', value)});
  };
  if (!is_device_side) return flags;
  const int number = architecture.number;
  if (told.number != number) {
    define("__CUDA_ARCH__", number * 10);
    define("__CUDA_ARCH_LIST__", number * 10);
  }
  if (architecture.suffix != 0) define("__CUDA_ARCH_FAMILY_SPECIFIC__", number * 10);
  if (architecture.suffix == 'a') {
    define("__CUDA_ARCH_SPECIFIC__", number * 10);
    define(concat("__CUDA_ARCH_FEAT_SM", number, "_ALL"), 1);
  }
  return flags;
}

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
  return std::unique_ptr<llvm::TargetMachine>(
      target().createTargetMachine(triple(), to_string(nearest_known(architecture)), ptx_feature(assembler_version), {},
                                   {}, {}, llvm::CodeGenOptLevel::Aggressive));
}

std::vector<Expression> sizes_in(const llvm::Function& kernel, llvm::StringRef attribute) {
  std::vector<Expression> sizes;
  for (const llvm::StringRef text : llvm::split(kernel.getFnAttribute(attribute).getValueAsString(), ','))
    if (std::uint32_t size = 0; !text.getAsInteger(10, size) && sizes.size() < 3)
      sizes.push_back(Expression::constant(size));
  return sizes;
}

} // namespace ferrule
