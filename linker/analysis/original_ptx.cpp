// A file of PTX that stands alone goes to ptxas untouched, which keeps its producer's scheduling. But ptxas takes
// liberties that the lifted form does not have. It reads a register that was never written twice, and gets two values:
//
//   setp.lt.u32 %inside, %index, 4;            // compares R0
//   @%inside st.u32 [%at + 4 * %index], 1;     // adds UR4
//
// It deletes a loop that may not end, and believes `.uni` and `.ptr.align`. In the lifted form all of that is defined,
// so where it could matter, that form is compiled. Compilers' PTX hardly ever has these things.
#include "linker/analysis/original_ptx.hpp"

#include "frontends/ir/arbitrary.hpp"
#include "linker/analysis/idle_loops.hpp"

#include <llvm/IR/InstIterator.h>

namespace ferrule {
namespace {

using llvm::Instruction;
using llvm::Value;

bool may_be_private(const Pointees& pointees) {
  return llvm::any_of(pointees.origins, [](const Origin& origin) { return is_thread_private(origin.object); });
}

bool has_local_atomic(const Step& step) {
  const auto is_local_access = [](const LocatedAccess& access) {
    return is_atomic(access.kind) && may_be_private(access.pointees);
  };
  const auto is_local_borrow = [](const Borrow& borrow) {
    return llvm::any_of(llvm::make_first_range(borrow.usage->accesses), is_atomic) && may_be_private(borrow.pointees);
  };
  return llvm::any_of(step.accesses, is_local_access) ||
         (step.call && llvm::any_of(step.call->borrows, is_local_borrow));
}

bool overstates_alignment(const CheckedFunction& function, const OriginalPtx& ptx) {
  const auto stated = ptx.pointee_alignments.find(function.interface.symbol);
  if (stated == ptx.pointee_alignments.end()) return false;
  return llvm::any_of(llvm::zip(function.ir.args(), stated->second), [&](const auto& pair) {
    const auto& [argument, align] = pair;
    return function.slot_of(&argument) && function.alignment_of(&argument) < align;
  });
}

/// Whether an address or a branch depends on what may never have been written. ptxas keeps local arrays in registers
/// where it can, so a load from one counts too.
bool is_steered_by_unwritten(const CheckedFunction& function) {
  llvm::SetVector<Value*> steering;
  for (Instruction& instruction : llvm::instructions(function.ir)) {
    // What a device function returns or is given may steer the other side.
    if (instruction.isTerminator() || direct_callee(instruction) != nullptr)
      steering.insert_range(instruction.operands());
    for (const MemoryAccess& access : effects_of(instruction).accesses) steering.insert(access.address);
  }
  for (std::size_t next = 0; next < steering.size(); ++next) {
    if (is_arbitrary(steering[next])) return true;
    auto* instruction = llvm::dyn_cast<Instruction>(steering[next]);
    if (instruction == nullptr) continue;
    for (const MemoryAccess& access : effects_of(*instruction).accesses)
      for (const Origin& origin : function.provenance().of(access.address).origins)
        if (llvm::isa<llvm::AllocaInst>(origin.object)) return true;
    steering.insert_range(instruction->operands());
  }
  return false;
}

} // namespace

PtxDifference compare_with_original(const CheckedFunction& function, const Behaviour& behaviour,
                                    const OriginalPtx& ptx) {
  if (llvm::any_of(behaviour.steps, has_local_atomic) || overstates_alignment(function, ptx))
    return PtxDifference::InResults;
  const bool undermines_proofs = ptx.has_unchecked_promises || is_steered_by_unwritten(function) ||
                                 !find_idle_loops(function.ir, function.analyses, /*doubts_results=*/true).empty();
  return undermines_proofs ? PtxDifference::UnderProof : PtxDifference::None;
}

} // namespace ferrule
