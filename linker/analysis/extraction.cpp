#include "linker/analysis/extraction.hpp"

#include "abi/support/diagnostic.hpp"
#include "frontends/ir/references.hpp"

#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/Bitcode/BitcodeWriter.h>
#include <llvm/IR/DebugInfo.h>
#include <llvm/Transforms/Utils/Cloning.h>

namespace ferrule {
namespace {

llvm::GlobalValue* declare_in(llvm::Module& module, const llvm::GlobalValue& value) {
  if (const auto* function = llvm::dyn_cast<llvm::Function>(&value)) {
    auto* copy = llvm::Function::Create(function->getFunctionType(), value.getLinkage(), value.getAddressSpace(),
                                        value.getName(), &module);
    copy->copyAttributesFrom(function);
    return copy;
  }
  if (const auto* variable = llvm::dyn_cast<llvm::GlobalVariable>(&value)) {
    auto* copy =
        new llvm::GlobalVariable(module, value.getValueType(), variable->isConstant(), value.getLinkage(), nullptr,
                                 value.getName(), nullptr, value.getThreadLocalMode(), value.getAddressSpace());
    copy->copyAttributesFrom(variable);
    return copy;
  }
  return llvm::GlobalAlias::create(value.getValueType(), value.getAddressSpace(), value.getLinkage(), value.getName(),
                                   &module);
}

void define(llvm::GlobalValue& copy, const llvm::GlobalValue& value, llvm::ValueToValueMapTy& copies) {
  if (auto* function = llvm::dyn_cast<llvm::Function>(&copy)) {
    const auto& original = llvm::cast<llvm::Function>(value);
    for (auto&& [theirs, ours] : llvm::zip(original.args(), function->args())) {
      ours.setName(theirs.getName());
      copies[&theirs] = &ours;
    }
    llvm::SmallVector<llvm::ReturnInst*> returns;
    llvm::CloneFunctionInto(function, &original, copies, llvm::CloneFunctionChangeType::DifferentModule, returns);
  } else if (auto* variable = llvm::dyn_cast<llvm::GlobalVariable>(&copy)) {
    variable->setInitializer(llvm::MapValue(llvm::cast<llvm::Constant>(value.getOperand(0)), copies));
  } else {
    llvm::cast<llvm::GlobalAlias>(copy).setAliasee(
        llvm::MapValue(llvm::cast<llvm::Constant>(value.getOperand(0)), copies));
  }
}

} // namespace

std::string extract_as_bitcode(llvm::Function& function) {
  llvm::Module module("", function.getContext());
  module.setTargetTriple(function.getParent()->getTargetTriple());
  module.setDataLayout(function.getDataLayout());
  module.addModuleFlag(llvm::Module::Warning, "Debug Info Version", llvm::DEBUG_METADATA_VERSION);
  const GlobalSet reached = reachable_from({&function});
  llvm::ValueToValueMapTy copies;
  for (const llvm::GlobalValue* value : reached) copies[value] = declare_in(module, *value);
  for (const llvm::GlobalValue* value : reached)
    if (!value->isDeclaration()) define(llvm::cast<llvm::GlobalValue>(*copies[value]), *value, copies);
  // A copy's name has a number that depends on the rest of its module.
  module.begin()->setName("ferrule.extracted");

  std::string bitcode;
  llvm::raw_string_ostream stream(bitcode);
  llvm::WriteBitcodeToFile(module, stream);
  return bitcode;
}

ExtractedFunction::ExtractedFunction(llvm::StringRef bitcode) {
  auto module = llvm::parseBitcodeFile({bitcode, ""}, context_);
  if (!module)
    throw Error("LLVM cannot read a function that it has just written: " + llvm::toString(module.takeError()));
  module_ = std::move(*module);
}

} // namespace ferrule
