#include "frontends/ir/unit.hpp"

#include "abi/fault.hpp"

#include <llvm/Demangle/Demangle.h>

#include <cstdlib>

namespace ferrule {

bool has_safe_code(const Unit& unit) {
  return llvm::any_of(unit.symbols,
                      [](const auto& entry) { return entry.second.safety || entry.first == fault_function; });
}

std::string plain_name(llvm::StringRef symbol) {
  std::string name = symbol.str();
  // Clang tells the static kernels of two files apart by a suffix.
  const std::string mangled = symbol.split("__intern__").first.str();
  llvm::ItaniumPartialDemangler demangler;
  if (!symbol.starts_with("_Z") || demangler.partialDemangle(mangled.c_str()) || !demangler.isFunction()) return name;
  const std::unique_ptr<char, decltype(&std::free)> base(demangler.getFunctionBaseName(nullptr, nullptr), &std::free);
  return base ? base.get() : name;
}

} // namespace ferrule
