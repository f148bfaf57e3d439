// A file of PTX that stands alone goes to ptxas untouched, which keeps its producer's scheduling. But ptxas takes
// liberties that the lifted form does not have. It reads a register that was never written twice, and gets two values:
//
//   setp.lt.u32 %inside, %index, 4;            // compares R0
//   @%inside st.u32 [%at + 4 * %index], 1;     // adds UR4
//
// It deletes a loop that may not end, and believes `.uni` and `.ptr.align`. In the lifted form all of that is defined,
// so where it could matter, that form is compiled. Compilers' PTX hardly ever has these things.
#include "linker/ownership/original_ptx.hpp"

#include "frontends/ir/arbitrary.hpp"
#include "linker/optimiser/idle_loops.hpp"

#include <llvm/IR/InstIterator.h>

namespace ferrule::ownership {
namespace {

using llvm::Instruction;
using llvm::Value;

bool may_be_private(Subject& subject, const Value* address) {
  return llvm::any_of(subject.provenance.of(address).origins,
                      [](const Origin& origin) { return is_private(origin.object); });
}

bool has_local_atomic(Subject& subject) {
  for (Instruction& instruction : llvm::instructions(subject.ir)) {
    for (const MemoryAccess& access : effects_of(instruction).accesses)
      if (is_atomic(access.use) && may_be_private(subject, access.address)) return true;
    const llvm::Function* callee = direct_callee(instruction);
    const Summary* known = callee != nullptr ? subject.summary_of(*callee) : nullptr;
    if (known == nullptr) continue;
    for (const auto& [array, argument] : llvm::zip(known->arrays, llvm::cast<llvm::CallBase>(instruction).args()))
      if (llvm::any_of(llvm::make_first_range(array.uses), is_atomic) && may_be_private(subject, argument)) return true;
  }
  return false;
}

bool overstates_alignment(const Subject& subject, const OriginalPtx& ptx) {
  const auto stated = ptx.pointee_alignments.find(subject.function.symbol);
  if (stated == ptx.pointee_alignments.end()) return false;
  return llvm::any_of(llvm::zip(subject.ir.args(), stated->second), [&](const auto& pair) {
    const auto& [argument, align] = pair;
    return subject.slot_of(&argument) && subject.alignment_of(&argument) < align;
  });
}

/// Whether an address or a branch depends on what may never have been written. ptxas keeps local arrays in registers
/// where it can, so a load from one counts too.
bool is_steered_by_unwritten(Subject& subject) {
  llvm::SetVector<Value*> steering;
  for (Instruction& instruction : llvm::instructions(subject.ir)) {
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
      for (const Origin& origin : subject.provenance.of(access.address).origins)
        if (llvm::isa<llvm::AllocaInst>(origin.object)) return true;
    steering.insert_range(instruction->operands());
  }
  return false;
}

} // namespace

bool may_differ_as_it_came(Subject& subject) {
  const std::optional<OriginalPtx>& ptx = subject.function.definition().unit->ptx;
  if (!ptx) return false;
  // These give wrong results. The rest only undermine a proof.
  if (has_local_atomic(subject) || overstates_alignment(subject, *ptx)) return true;
  return (subject.function.has_proofs() || !subject.function.is_kernel) &&
         (ptx->has_unchecked_promises || is_steered_by_unwritten(subject) ||
          !find_idle_loops(subject.ir, subject.analyses, /*doubts_results=*/true).empty());
}

} // namespace ferrule::ownership
