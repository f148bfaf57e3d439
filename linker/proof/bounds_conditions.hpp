// What must hold for an access to be in bounds, or for a call to meet its callee's contract.
#pragma once

#include "linker/proof/context.hpp"
#include "linker/proof/trace.hpp"

namespace ferrule::proof {

/// What must hold of an access or a call. The same is asked again of a replay, where all of it is constant.
struct VerificationCondition {
  const llvm::Instruction* instruction;
  Term path_condition;
  Term holds;
  /// The part of it that a missing clause could be blamed for.
  Term operand;
  /// "whether ..."
  std::string question;
  /// What is wrong, given constants.
  std::function<std::string()> describe;
  Note promise;
  bool can_be_certain = true;
  /// Where a correct launch may break `holds` too: what only a faulty one meets.
  std::optional<Term> is_surely_broken = std::nullopt;
};

class BoundsConditions {
public:
  /// `known` is what a replay was run with.
  BoundsConditions(ProofContext& context, const Trace& trace, Substitution known = {})
      : context_(context), function_(context.function), trace_(trace), known_(std::move(known)) {}

  VerificationCondition inside(const SymbolicAccess& access, Term offset);
  VerificationCondition aligned(const SymbolicAccess& access);
  /// Of an asynchronous copy: that the hardware takes its size. Nothing if any will do.
  std::optional<VerificationCondition> has_legal_size(const SymbolicAccess& access);
  VerificationCondition inside_field(const SymbolicAccess& access, llvm::ArrayRef<FieldOffset> choices);
  /// Nothing if the callee has no borrow in that region, or does not say how large one is.
  std::optional<VerificationCondition> inside_borrow(const SymbolicAccess& access, const Call& call);
  std::vector<VerificationCondition> of(const Call& call);
  /// All that concern the instruction.
  std::vector<VerificationCondition> at(const llvm::Instruction& instruction);

private:
  Note declaration(const Region& region) const;
  VerificationCondition aligned(const llvm::Instruction& instruction, Term path_condition, const Region& region,
                                Term offset, std::uint64_t align, const std::string& what);
  void add_borrow(const Call& call, Scope& scope, std::size_t slot, const Pointer& target,
                  std::vector<VerificationCondition>& conditions);
  bool may_run_into_neighbour(const Pointer& borrow, Term span) const;

  ProofContext& context_;
  const CheckedFunction& function_;
  const Trace& trace_;
  Substitution known_;
};

/// Whether the offset, with nothing wrapped, has each of its indices under its extent wherever `path_condition` holds.
/// For some arrays of several axes that is easier to show than that the offset is under the array's size.
bool is_inside_on_each_axis(ProofContext& context, const SymbolicAccess& access, Term offset, Term path_condition);

/// "index 5 of 'x'"
std::string spell_element(ProofContext& context, const Region& region, Integer offset);

} // namespace ferrule::proof
