#include "linker/guard/hidden_parameters.hpp"

#include "abi/support/text.hpp"
#include "linker/analysis/checked_function.hpp"

#include <llvm/IR/Constants.h>
#include <llvm/IR/Instructions.h>

namespace ferrule {

llvm::Value* HiddenParameters::get(const std::string& expression, Scalar type) {
  const std::string text = concat(to_string(Type::of(type)), '(', expression, ')');
  llvm::Value*& known = by_text_[text];
  if (known != nullptr) return known;
  const RecipeStep step = parse_recipe(text, contract_).front();
  auto* word = llvm::IntegerType::get(body_.getContext(), 8 * step.type.size);
  if (const auto constant = try_evaluate(step.value, Environment()))
    return known = llvm::ConstantInt::get(
               word, llvm::APInt(64, static_cast<std::uint64_t>(*constant)).trunc(word->getBitWidth()));
  steps_.push_back(step);
  placeholders_.push_back(new llvm::FreezeInst(llvm::PoisonValue::get(word), "", body_.getEntryBlock().begin()));
  return known = placeholders_.back();
}

llvm::Function* HiddenParameters::move_body(llvm::GlobalValue::LinkageTypes linkage) {
  llvm::SmallVector<llvm::Type*> types(body_.getFunctionType()->params());
  for (const llvm::Instruction* placeholder : placeholders_) types.push_back(placeholder->getType());
  auto* kernel = llvm::Function::Create(llvm::FunctionType::get(body_.getReturnType(), types, false), linkage, "",
                                        body_.getParent());
  kernel->copyAttributesFrom(&body_);
  kernel->setSubprogram(body_.getSubprogram());
  body_.setSubprogram(nullptr);
  kernel->splice(kernel->begin(), &body_);
  for (auto&& [old, argument] : llvm::zip(body_.args(), kernel->args())) old.replaceAllUsesWith(&argument);
  for (auto&& [placeholder, argument] : llvm::zip(placeholders_, llvm::drop_begin(kernel->args(), body_.arg_size()))) {
    placeholder->replaceAllUsesWith(&argument);
    placeholder->eraseFromParent();
  }
  return kernel;
}

} // namespace ferrule
