#include "frontends/llvm/frontend.hpp"

#include "abi/support/files.hpp"
#include "abi/support/text.hpp"
#include "frontends/context/unit_notes.hpp"
#include "frontends/ir/definedness.hpp"
#include "frontends/ir/fields.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/ir/promises.hpp"
#include "frontends/ir/safe_code.hpp"
#include "frontends/ir/target.hpp"
#include "frontends/ir/types.hpp"
#include "frontends/llvm/parsing.hpp"
#include "frontends/ptx/inline_ptx.hpp"
#include "frontends/rust/frontend.hpp"

#include <llvm/ADT/SetVector.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/IR/Constants.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Verifier.h>
#include <llvm/Linker/Linker.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Transforms/Utils/Cloning.h>
#include <llvm/Transforms/Utils/Local.h>
#include <llvm/Transforms/Utils/ModuleUtils.h>

namespace ferrule {
namespace {

/// What would keep two producers' modules from being linked, or their functions from being inlined into each other.
void drop_producer_settings(llvm::Module& module) {
  const auto model = create_module("", module.getContext());
  module.setTargetTriple(model->getTargetTriple());
  module.setDataLayout(model->getDataLayout());
  for (const char* name : {"llvm.module.flags", "llvm.ident", "nvvmir.version", "llvm.errno.tbaa"})
    if (llvm::NamedMDNode* node = module.getNamedMetadata(name)) node->eraseFromParent();
  llvm::removeFromUsedLists(module, [](llvm::Constant*) { return true; });
  for (llvm::GlobalAlias& alias : llvm::make_early_inc_range(module.aliases())) {
    auto* function = llvm::dyn_cast<llvm::Function>(alias.getAliasee());
    if (function == nullptr) continue;
    llvm::ValueToValueMapTy values;
    llvm::Function* copy = llvm::CloneFunction(function, values);
    copy->setLinkage(alias.getLinkage());
    copy->takeName(&alias);
    alias.replaceAllUsesWith(copy);
    alias.eraseFromParent();
  }
  for (llvm::GlobalObject& object : module.global_objects()) {
    object.setComdat(nullptr);
    object.setVisibility(llvm::GlobalValue::DefaultVisibility);
  }
  for (llvm::Function& function : module) {
    if (function.hasOptNone()) function.removeFnAttr(llvm::Attribute::NoInline);
    function.removeFnAttr(llvm::Attribute::OptimizeNone);
    for (const char* name : {"target-cpu", "target-features", "frame-pointer"}) function.removeFnAttr(name);
    if (is_kernel(function) && function.hasLocalLinkage()) function.setLinkage(llvm::GlobalValue::ExternalLinkage);
  }
}

/// Integers wrap, and types do not tell what overlaps, even in safe code and in libdevice.
void drop_unproved_flags(llvm::Module& module) {
  for (llvm::Function& function : module) {
    for (llvm::Instruction& instruction : llvm::instructions(function)) {
      if (llvm::isa<llvm::OverflowingBinaryOperator, llvm::GetElementPtrInst, llvm::PossiblyNonNegInst, llvm::ICmpInst>(
              instruction))
        instruction.dropPoisonGeneratingFlags();
      instruction.setMetadata(llvm::LLVMContext::MD_tbaa, nullptr);
      instruction.setMetadata(llvm::LLVMContext::MD_tbaa_struct, nullptr);
    }
  }
}

/// libdevice asks how it should behave.
void answer_reflection(llvm::Module& module, Architecture architecture, FloatModes modes = {}) {
  const llvm::StringMap<int> answers = {
      {"__CUDA_ARCH", architecture.number * 10},
      {"__CUDA_FTZ", static_cast<int>(modes.flushes)},
      {"__CUDA_PREC_DIV", static_cast<int>(modes.division == FloatModes::Division::Ieee)},
      {"__CUDA_PREC_SQRT", static_cast<int>(!modes.approximates_roots)}};
  llvm::Function* reflect = module.getFunction("__nvvm_reflect");
  if (reflect == nullptr) return;
  llvm::SetVector<llvm::Function*> asking;
  for (llvm::User* user : llvm::make_early_inc_range(reflect->users())) {
    auto* call = llvm::dyn_cast<llvm::CallInst>(user);
    llvm::StringRef question;
    if (call == nullptr || call->arg_size() != 1 || !llvm::getConstantStringInfo(call->getArgOperand(0), question))
      continue;
    call->replaceAllUsesWith(llvm::ConstantInt::get(call->getType(), answers.lookup(question)));
    asking.insert(call->getFunction());
    call->eraseFromParent();
  }
  for (llvm::Function* function : asking) {
    for (llvm::BasicBlock& block : *function) llvm::SimplifyInstructionsInBlock(&block);
    llvm::removeUnreachableBlocks(*function);
  }
}

Unit unit_from_rustc(std::unique_ptr<llvm::Module> module, const std::string& path, const FrontendContext& context) {
  refuse_what_cannot_run(*module, path);
  rust::Interfaces interfaces = rust::read_interfaces(*module);
  Unit unit = unit_from_ir(std::move(module), path, language::rust);
  rust::apply_interfaces(unit, std::move(interfaces), context.contract_files.contracts);
  return unit;
}

} // namespace

void refuse_what_cannot_run(const llvm::Module& module, const std::string& path) {
  const llvm::Triple& triple = module.getTargetTriple();
  if (!triple.empty() && triple.getArch() != llvm::Triple::nvptx64)
    throw Error(Location{path}, concat("this IR is for ", quote(triple.str()), ", not for nvptx64"));
  std::string problems;
  bool broken_lines = false;
  if (llvm::raw_string_ostream stream(problems); llvm::verifyModule(module, &stream, &broken_lines))
    throw Error(Location{path}, "this IR is not valid: " + llvm::StringRef(problems).rtrim().str());
  if (const llvm::GlobalVariable* constructors = module.getGlobalVariable("llvm.global_ctors");
      constructors != nullptr && constructors->hasInitializer() && !constructors->getInitializer()->isNullValue())
    throw Error(Location{path}, "device variables cannot have constructors that run at start-up");
}

Unit unit_from_ir(std::unique_ptr<llvm::Module> module, const std::string& path, const std::string& language) {
  refuse_what_cannot_run(*module, path);
  Unit unit{.path = path, .ir = std::move(module)};
  unit.ir->setModuleIdentifier(path);
  for (const llvm::Function& function : *unit.ir)
    unit.architecture =
        std::max(unit.architecture, Architecture::parse(function.getFnAttribute("target-cpu").getValueAsString()));
  drop_producer_settings(*unit.ir);
  drop_unproved_flags(*unit.ir);
  keep_only_lines(*unit.ir, path);
  for (llvm::Function& function : *unit.ir) ptx::lift_inline_ptx(function, ptx::Pipelines::Kept);
  for (const llvm::Function& function : *unit.ir)
    if (!function.hasLocalLinkage() && !function.isIntrinsic())
      unit.symbols[function.getName().str()] = {language, location_of(function), signature_of(function)};
  return unit;
}

void distrust(Unit& unit) {
  for (llvm::GlobalVariable& variable : unit.ir->globals()) {
    variable.clearMetadata();
    define_contents(variable);
  }
  for (llvm::Function& function : *unit.ir) {
    const auto symbol = unit.symbols.find(function.getName().str());
    if (symbol != unit.symbols.end() && symbol->second.safety) continue;
    ptx::lift_inline_ptx(function, ptx::Pipelines::Lifted);
    define_booleans(function);
    drop_promises(function);
    define_operations(function);
    keep_array_fields(function);
  }
}

Unit read_bitcode(const std::string& path, FrontendContext& context) {
  auto module = parse_ir_file(path, context.llvm);
  drop_private_marks(*module, path);
  Unit unit = rust::is_from_rustc(*module) ? unit_from_rustc(std::move(module), path, context)
                                           : unit_from_ir(std::move(module), path, language::bitcode);
  rust::report_panics(unit);
  answer_reflection(*unit.ir, context.architecture);
  unmark_safe(*unit.ir);
  read_notes_from_metadata(unit, context);
  distrust(unit);
  return unit;
}

Unit read_libdevice(const std::vector<std::string>& names, FloatModes modes, FrontendContext& context) {
  const std::string path = context.toolkit.libdevice();
  const std::string bytes = read_file(path);
  auto library = llvm::getLazyBitcodeModule({bytes, path}, context.llvm);
  if (!library) throw EnvironmentError(Location{path}, "cannot read libdevice: " + llvm::toString(library.takeError()));
  auto module = create_module(path, context.llvm);
  (*library)->setTargetTriple(module->getTargetTriple());
  (*library)->setDataLayout(module->getDataLayout());
  for (const std::string& name : names)
    if (const llvm::Function* function = (*library)->getFunction(name))
      module->getOrInsertFunction(name, function->getFunctionType());
  if (llvm::Linker::linkModules(*module, std::move(*library), llvm::Linker::LinkOnlyNeeded))
    throw EnvironmentError(Location{path}, "cannot link libdevice");
  answer_reflection(*module, context.architecture, modes);
  for (llvm::GlobalValue& value : module->global_values()) {
    if (value.isDeclaration()) continue;
    const bool is_wanted = llvm::is_contained(names, value.getName());
    value.setLinkage(is_wanted ? llvm::GlobalValue::WeakAnyLinkage : llvm::GlobalValue::InternalLinkage);
    if (is_wanted) value.setName(LibdeviceSymbol{value.getName().str(), modes}.spell());
  }
  apply_float_modes(*module, modes);
  return unit_from_ir(std::move(module), language::libdevice, language::libdevice);
}

} // namespace ferrule
