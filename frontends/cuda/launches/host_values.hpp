// The values of host code, as far as they bear on a launch: expressions over unknowns, structs of those, and kernels.
#pragma once

#include "abi/expression.hpp"

#include <llvm/ADT/SmallVector.h>

#include <deque>
#include <map>

namespace clang {
class FunctionDecl;
} // namespace clang

namespace ferrule::host {

struct Node;
using Value = const Node*;

struct Node {
  /// A number, an address, or an object's identity. Each Name in it is an unknown.
  Expression expression;
  /// The expression as text, by which two values are told to be the same.
  std::string key;
  /// Those that are known, of a struct or an array.
  std::map<std::string, Value> members;
  /// Those that it may point to.
  llvm::SmallVector<const clang::FunctionDecl*, 1> kernels;

  std::optional<Integer> constant() const {
    return expression.op == Operator::Constant ? std::optional(expression.value) : std::nullopt;
  }
};

/// Owns the values of one function.
class Values : public Environment {
public:
  Value constant(Integer number) { return make(Expression::constant(number)); }
  Value number_of_sms() { return make({.op = Operator::SmCount}); }
  /// The same `origin` gives the same unknown, so `x.size(0)` is one value wherever it stands.
  Value unknown(const std::string& origin);
  Value fresh() { return unknown(std::to_string(nodes_.size())); }
  /// A constant that stays apart from others of its value, since a kernel may get it as an argument.
  Value named_constant(const std::string& name, Integer number);
  Value kernel(const clang::FunctionDecl& function);
  Value apply(Operator op, std::initializer_list<Value> operands);
  Value negation(Value condition);
  /// Member by member. Without a condition, what differs is unknown.
  Value choose(Value condition, Value first, Value second);

  Value member(Value object, const std::string& name);
  Value with_member(Value object, const std::string& name, Value member);

  /// The first name that a value gets is kept.
  void name(Value value, const std::string& name) { names_.try_emplace(value->key, name); }
  /// That of a variable which has held it, or else of the member that it was read from. It may be empty.
  std::string name_of(const Expression& expression) const;
  /// If it follows from constants, named or not.
  std::optional<Integer> known_value(const Expression& expression) const;

private:
  std::optional<Integer> value(std::size_t slot) const override { return constants_[slot]; }
  Value make(Expression expression);

  std::deque<Node> nodes_;
  std::map<std::string, Value> unknowns_;
  /// By an unknown's slot.
  std::vector<std::optional<Integer>> constants_;
  /// These two are by key.
  std::map<std::string, std::string> names_;
  std::map<std::string, std::string> member_names_;
};

} // namespace ferrule::host
