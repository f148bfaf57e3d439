// What the checks know of a function that is not private to its unit. It is plain data, with no IR, so that a proof can
// take it to another thread and put it in a cache key.
#pragma once

#include "linker/program/program.hpp"

namespace ferrule {

struct Interface {
  static Interface of(const Program& program, const LinkedFunction& function);

  /// Text that differs whenever any member does.
  std::string fingerprint() const;

  std::string symbol;
  /// Of its definition, or else of its first declaration.
  std::string language;
  Location location;
  /// The input that defines it. Empty if none does.
  std::string defined_in;

  /// Stated by the user, or else drafted from the signature.
  Contract contract;
  bool has_stated_contract = false;
  bool is_kernel = false;
  bool is_safe = false;
  bool is_libdevice = false;
  bool is_reported = false;
  bool is_listed = false;

  // These two hold once the function has been checked.
  Contract completed;
  Status bounds = Status::Trusted;
  /// The names of the variables that it reaches. They are filled in only for a proof.
  std::set<std::string, std::less<>> variables;
};

class Interfaces {
public:
  /// It replaces one of the same symbol.
  Interface& add(Interface interface);
  const Interface* find(llvm::StringRef symbol) const;
  const Interface* find(const llvm::Function& function) const {
    return function.hasLocalLinkage() ? nullptr : find(function.getName());
  }

  std::string fingerprint() const;

private:
  std::map<std::string, Interface, std::less<>> by_symbol_;
};

} // namespace ferrule
