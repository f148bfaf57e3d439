// What must hold for an access to be in bounds, or for a call to meet its callee's contract.
#pragma once

#include "linker/proof/findings.hpp"

namespace ferrule::proof {

/// What must hold of a touch or a call. The same is asked again of a replay, where all of it is constant.
struct Demand {
  const llvm::Instruction* instruction;
  Term guard;
  Term holds;
  /// The part of it that a missing clause could be blamed for.
  Term subject;
  /// "whether ..."
  std::string question;
  /// What is wrong, given constants.
  std::function<std::string()> describe;
  Note promise;
  bool can_be_certain = true;
};

class Demands {
public:
  /// `known` is what a replay was run with.
  Demands(Problem& problem, const Trace& trace, Substitution known = {})
      : problem_(problem), subject_(problem.subject), trace_(trace), known_(std::move(known)) {}

  Demand inside(const Touch& touch, Term offset);
  Demand aligned(const Touch& touch);
  Demand inside_field(const Touch& touch, llvm::ArrayRef<FieldOffset> choices);
  /// Nothing if the callee has no loan in that region, or does not say how large one is.
  std::optional<Demand> inside_loan(const Touch& touch, const Call& call);
  std::vector<Demand> of(const Call& call);
  /// All that concern the instruction.
  std::vector<Demand> at(const llvm::Instruction& instruction);

private:
  Note declaration(const Region& region) const;
  Demand aligned(const llvm::Instruction& instruction, Term guard, const Region& region, Term offset,
                 std::uint64_t align, const std::string& what);
  void add_loan(const Call& call, Scope& scope, std::size_t slot, const Pointer& target, std::vector<Demand>& demands);
  bool may_run_into_neighbour(const Pointer& loan, Term span) const;

  Problem& problem_;
  ownership::Subject& subject_;
  const Trace& trace_;
  Substitution known_;
};

} // namespace ferrule::proof
