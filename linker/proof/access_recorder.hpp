// The part of the executor that turns an instruction's accesses into records of the trace, and gives loads their
// values.
#pragma once

#include "linker/proof/descriptors.hpp"

#include <llvm/IR/IntrinsicInst.h>

namespace ferrule::proof {

class AccessRecorder {
public:
  explicit AccessRecorder(Execution& execution) : run_(execution), values_(execution.values), terms_(execution.terms) {}

  /// What an instruction's descriptors say.
  struct Plan {
    std::vector<Run> runs;
    /// The bytes that a bulk or tensor copy moves.
    Term delivered;
  };
  /// Nothing if the instruction has no model, or its descriptors are not understood.
  std::optional<Plan> plan(const llvm::Instruction& instruction, const Effects& effects);
  void run(llvm::Instruction& instruction, const Effects& effects, const Plan& plan);

  /// Throws Undecided if a cast in the instruction or in its constants is from the wrong state space.
  void check_casts(const llvm::Instruction& instruction);
  void note_lifetime(const llvm::LifetimeIntrinsic& marker);
  /// The inlined call that starts at `marker` is the trace's `number`th.
  void note_call(const llvm::CallBase& marker, std::size_t number) { last_calls_[&marker] = number; }

private:
  void check_space(const llvm::Value* pointer, const llvm::Instruction& place);
  Term size_of(const llvm::Instruction& instruction, const MemoryAccess& access);
  Lanes use_operands(const llvm::Instruction& write, const Effects& effects, const MemoryAccess& access,
                     ValueUse::Kind use);
  SymbolicAccess start_record(llvm::Instruction& instruction, const Effects& effects, unsigned part, AccessKind kind);
  void run_part(llvm::Instruction& instruction, const Effects& effects, unsigned part, const Plan& plan);
  Term row_of_lane(const llvm::Instruction& instruction, const MemoryAccess& access);
  void locate_in_fields(SymbolicAccess& access, llvm::Value* pointer, Term address);
  void add(SymbolicAccess record, const Run& run);
  void link_copy(llvm::Instruction& copy, llvm::MutableArrayRef<SymbolicAccess> records);

  Execution& run_;
  Evaluator& values_;
  Terms& terms_;
  llvm::DenseMap<const llvm::CallBase*, std::size_t> last_calls_;
  /// When the life of each local variable last began.
  llvm::DenseMap<const llvm::Value*, Time> births_;
};

} // namespace ferrule::proof
