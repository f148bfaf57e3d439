#include "linker/program/program.hpp"

#include "abi/fault.hpp"
#include "abi/support/text.hpp"
#include "frontends/ir/failure_query.hpp"
#include "frontends/ir/space.hpp"

#include <llvm/Demangle/Demangle.h>

namespace ferrule {

std::vector<const LinkedFunction*> Program::in_order() const {
  std::vector<const LinkedFunction*> sorted;
  sorted.reserve(functions.size());
  for (const auto& [symbol, function] : functions) sorted.push_back(&function);
  std::ranges::sort(sorted, {}, [](const LinkedFunction* function) {
    const Contract& contract = function->contract;
    const std::string& leader = function->past_limits_of.empty() ? function->symbol : function->past_limits_of;
    return std::tie(contract.name, contract.location.file, contract.location.line, contract.variant, function->order,
                    leader, function->symbol);
  });
  return sorted;
}

const LinkedFunction* Program::find_past_limits(const LinkedFunction& kernel) const {
  const auto found = functions.find(concat(kernel.symbol, past_limits_suffix));
  return found != functions.end() && found->second.past_limits_of == kernel.symbol ? &found->second : nullptr;
}

std::string quote_symbol(llvm::StringRef symbol) { return quote(llvm::demangle(symbol)); }

bool is_system_call(llvm::StringRef symbol) {
  return llvm::is_contained({"vprintf", "malloc", "free", "__assertfail"}, symbol) ||
         symbol == llvm::StringRef(fault_function) || symbol == failure_query;
}

bool is_shared_state(const llvm::GlobalValue* value) {
  const auto* variable = llvm::dyn_cast<llvm::GlobalVariable>(value);
  return variable != nullptr && variable->getAddressSpace() != static_cast<unsigned>(Space::Shared) &&
         !variable->isConstant() && variable->getName() != llvm::StringRef(fault_variable);
}

} // namespace ferrule
