#include "frontends/ir/references.hpp"

#include "abi/support/text.hpp"
#include "frontends/ir/space.hpp"

#include <llvm/Demangle/Demangle.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>

namespace ferrule {

GlobalSet reachable_from(llvm::ArrayRef<llvm::GlobalValue*> roots,
                         llvm::function_ref<llvm::GlobalValue*(llvm::GlobalValue&)> follow) {
  llvm::SetVector<llvm::Constant*> seen(roots.begin(), roots.end());
  const auto visit_operands = [&](llvm::User& user) {
    for (llvm::Value* operand : user.operands())
      if (llvm::isa<llvm::GlobalValue, llvm::ConstantExpr, llvm::ConstantAggregate>(operand))
        seen.insert(llvm::cast<llvm::Constant>(operand));
  };
  GlobalSet found;
  for (std::size_t next = 0; next < seen.size(); ++next) {
    llvm::Constant* constant = seen[next];
    if (auto* global = llvm::dyn_cast<llvm::GlobalValue>(constant)) {
      found.insert(global);
      if (llvm::GlobalValue* definition = follow ? follow(*global) : nullptr;
          definition != nullptr && definition != global) {
        seen.insert(definition);
        continue;
      }
    }
    visit_operands(*constant);
    if (auto* function = llvm::dyn_cast<llvm::Function>(constant))
      llvm::for_each(llvm::instructions(*function), visit_operands);
  }
  return found;
}

bool is_dynamic_shared(const llvm::GlobalValue& value) {
  return llvm::isa<llvm::GlobalVariable>(value) && value.isDeclaration() &&
         value.getAddressSpace() == static_cast<unsigned>(Space::Shared) &&
         value.getDataLayout().getTypeAllocSize(value.getValueType()) == 0;
}

std::string describe_variable(const llvm::GlobalValue& variable) {
  return is_dynamic_shared(variable) ? "dynamic shared memory" : quote(llvm::demangle(variable.getName()));
}

} // namespace ferrule
