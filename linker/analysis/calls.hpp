// A call across a boundary: what the caller passes, and what the callee needs of each array that it borrows.
#pragma once

#include "linker/analysis/checked_function.hpp"
#include "linker/analysis/usage.hpp"

namespace ferrule {

/// On a call whose callee was inlined beside it: only the callee's contract is left to check.
constexpr llvm::StringLiteral contract_only_attribute = "ferrule.contract-only";

/// What the constant arguments of a call tell.
class CallEnvironment : public Environment {
public:
  CallEnvironment(const llvm::CallBase& call, const Contract& contract) : call_(call), contract_(contract) {}
  std::optional<Integer> value(std::size_t slot) const override;

private:
  const llvm::CallBase& call_;
  const Contract& contract_;
};

/// An array argument.
struct Borrow {
  std::size_t slot;
  const Parameter* parameter;
  /// What the callee's body does with it.
  const ArrayUsage* usage;
  llvm::Value* argument;
  Pointees pointees;
  Address address;
  /// The bytes that the callee may access, and those that it is an error to lack.
  std::optional<Integer> span;
  Integer required = 0;
  std::uint64_t align = 1;
  bool is_written = false;
  /// The callee needs no element of it, or it is an optional array that is left out.
  bool is_vacuous = false;
  /// What the callee may do to the caller's objects through it.
  llvm::SmallVector<ObjectAccess, 2> accesses;

  std::optional<Access> stated_access() const { return parameter->array->access; }
  bool is_null() const { return llvm::isa<llvm::ConstantPointerNull>(address.base); }
  /// The one object that it points into. Null if that is not known.
  const llvm::Value* object() const {
    return pointees.is_traceable() && pointees.origins.front().object == address.base ? address.base : nullptr;
  }
  bool has_constant_start() const { return object() != nullptr && address.is_constant() && address.constant >= 0; }
  /// Whether it is a constant range of its object, which starts as aligned as the callee needs.
  bool is_constant_range() const {
    return has_constant_start() && span && static_cast<std::uint64_t>(address.constant) % align == 0;
  }
};

struct CallSite {
  /// `usage` is null for a callee that has not been checked, such as one in another module.
  CallSite(const CheckedFunction& caller, llvm::CallBase& call, const Interface& callee, const FunctionUsage* usage);

  llvm::CallBase& call;
  const Interface& callee;
  const FunctionUsage* usage;
  bool is_inlined;
  std::vector<Borrow> borrows;

  /// What may be in the numbers and structs that it passes, and in the arrays. An address there carries no rights that
  /// the callee could be held to.
  std::vector<Pointees> data;
  /// Where the structs that it passes by value are copied from.
  std::vector<Pointees> copied;
};

} // namespace ferrule
