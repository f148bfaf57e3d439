// Checks that no reference, view or capture outlives what it borrows.
#pragma once

#include "frontends/simt/admission.hpp"

#include <map>

namespace ferrule::simt {

class Lifetimes {
public:
  explicit Lifetimes(const Library& library) : library_(library) {}

  Objection object_to_variable(const clang::VarDecl& variable, const clang::FunctionDecl& function);
  Objection object_to_result(const clang::Expr& result, const clang::FunctionDecl& function);
  /// The reason to refuse what a constructor gives one of its members or bases, if there is one.
  Objection object_to_member(const clang::Expr& initialiser, const clang::FunctionDecl& constructor);

private:
  /// The objects that something may refer to, as far as they can die. Bit 0 is `this`, and bit N + 1 parameter N.
  struct Region {
    bool has_temporary = false;
    const clang::NamedDecl* local = nullptr;
    /// For each bit: the object that this parameter, a reference, is bound to.
    std::uint64_t arguments = 0;
    /// For each bit: the objects that the argument itself borrows, such as a view's array.
    std::uint64_t borrows_of_arguments = 0;

    Region operator|(const Region& other) const;
  };
  struct Value {
    /// Where the object itself is. Nowhere, for a prvalue.
    Region storage;
    Region borrowed;

    Region all() const { return storage | borrowed; }
    Value operator|(const Value& other) const { return {storage | other.storage, borrowed | other.borrowed}; }
  };
  class Evaluator;

  /// What a function's result may refer to, in terms of its parameters. A constructor's result is the new object.
  Value result_of(const clang::FunctionDecl& function);

  const Library& library_;
  std::map<const clang::Decl*, Value> known_;
};

} // namespace ferrule::simt
