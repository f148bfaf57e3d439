// Limits on a launch, as a person would write them in a `requires` clause.
#pragma once

#include "linker/proof/context.hpp"

namespace ferrule::proof {

class LimitSet {
public:
  explicit LimitSet(ProofContext& context) : context_(context) {}

  /// `inequality >= 0`, a polynomial of launch sizes. Of those that differ in their constant, the strictest is kept.
  void add(Term inequality);
  /// In the contract language.
  void add(const std::string& condition);

  /// Without those that follow from the others and from the contract. Empty if no launch could meet them.
  std::vector<std::string> simplified();

private:
  ProofContext& context_;
  /// For `left <= right + constant`, by its two sides.
  std::map<std::pair<std::string, std::string>, Integer> constants_;
  std::set<std::string> conditions_;
};

} // namespace ferrule::proof
