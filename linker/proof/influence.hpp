// Whether the value of a load matters. One that reaches no address, branch or store races with nothing.
#pragma once

#include "linker/proof/trace.hpp"

namespace ferrule::proof {

/// The condition under which a load's value has an influence on a term.
class Influence {
public:
  explicit Influence(const Lanes& loaded) : loaded_(loaded) {}

  Term on(Term term) {
    Term result = term->pool->truth(llvm::is_contained(loaded_, term));
    if (result.is_true() || !term.depends_on(on::memory | on::unwritten)) return result;
    if (const Term known = known_.lookup(term.node())) return known;
    const auto& operands = term->operands;
    if (term->kind == Node::Kind::Choice)
      result = on(operands[0]) | (operands[0] & on(operands[1])) | (~operands[0] & on(operands[2]));
    else
      for (const Term operand : operands) result |= on(operand);
    return known_[term.node()] = result;
  }

private:
  const Lanes& loaded_;
  llvm::DenseMap<const Node*, Term> known_;
};

/// The condition under which the value reaches an address, a branch or a store.
inline Term is_used(const Trace& trace, const Lanes& value) {
  Influence influence(value);
  Term used = value.front()->pool->truth(false);
  for (const ValueUse& use : trace.uses)
    if (value.front().depends_on(use.counts)) used |= use.path_condition & influence.on(use.value);
  return used;
}

inline Term is_used(const Trace& trace, const SymbolicAccess& load) {
  if (load.kind != AccessKind::Load || load.value.empty() || !load.value.front().depends_on(on::memory | on::unwritten))
    return load.path_condition->pool->truth(true);
  return is_used(trace, load.value);
}

} // namespace ferrule::proof
