// That safe code has a barrier between any two uses of a shared array that could race.
//
// All threads pass the same barriers, so two accesses can be concurrent in only two ways: a path without a barrier
// leads from one to the other, or both lie in code that threads enter by different branches.
#include "abi/support/text.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/ir/safe_code.hpp"
#include "linker/ownership/divergence.hpp"

#include <llvm/ADT/EquivalenceClasses.h>
#include <llvm/ADT/PostOrderIterator.h>
#include <llvm/IR/InstIterator.h>

namespace ferrule::ownership {
namespace {

using llvm::BasicBlock;
using llvm::Instruction;

/// One instruction for each array and use.
using Accesses = llvm::MapVector<std::pair<llvm::MDNode*, unsigned>, const Instruction*>;

constexpr std::array<const char*, 4> verbs = {"read", "written", "read", "updated atomically"};

bool may_race(SharedUse first, SharedUse second) {
  if (first > second) std::swap(first, second);
  return first != second &&
         (second == SharedUse::Update || (first == SharedUse::WriteOwn && second == SharedUse::ReadAny));
}

class PhaseChecker {
public:
  explicit PhaseChecker(Subject& subject) : subject_(subject) {}

  void follow_paths() {
    const llvm::ReversePostOrderTraversal<llvm::Function*> order(&subject_.ir);
    llvm::DenseMap<const BasicBlock*, Accesses> at_end;
    for (bool changed = true; changed;) {
      changed = false;
      for (BasicBlock* block : order) {
        Accesses pending;
        for (const BasicBlock* before : llvm::predecessors(block))
          for (const auto& access : at_end[before]) pending.insert(access);
        for (Instruction& instruction : *block) {
          add(instruction, pending);
          if (instruction.mayWriteToMemory() && effects_of(instruction).meeting == Meeting::Block) pending.clear();
        }
        changed |= pending.size() != at_end[block].size();
        at_end[block] = std::move(pending);
      }
    }
  }

  void compare_branches(Divergence& divergence) {
    llvm::EquivalenceClasses<const BasicBlock*> regions;
    std::vector<const BasicBlock*> divergent;
    for (const BasicBlock& block : subject_.ir) {
      if (divergence.find_divergent_branch(block, Meeting::Block) == nullptr) continue;
      divergent.push_back(&block);
      for (const BasicBlock* before : llvm::predecessors(&block)) regions.unionSets(&block, before);
    }
    llvm::DenseMap<const BasicBlock*, Accesses> by_region;
    for (const BasicBlock* block : divergent)
      for (const Instruction& instruction : *block) add(instruction, by_region[regions.getLeaderValue(block)]);
  }

private:
  void add(const Instruction& instruction, Accesses& concurrent) {
    for (const auto& [array, use] : shared_accesses(instruction)) {
      for (const auto& [key, other] : concurrent)
        if (key.first == array && may_race(use, static_cast<SharedUse>(key.second)))
          report(*array, instruction, static_cast<unsigned>(use), *other, key.second);
      concurrent.insert({{array, static_cast<unsigned>(use)}, &instruction});
    }
  }

  void report(const llvm::MDNode& array, const Instruction& later, unsigned later_use, const Instruction& earlier,
              unsigned earlier_use) {
    const Location declared = declaration_of(array);
    const bool is_zeroing = location_of(earlier) == declared;
    std::vector<Note> notes = {{location_of(later), concat("it is ", verbs[later_use], " here")}};
    if (!is_zeroing) notes.push_back({location_of(earlier), concat("and ", verbs[earlier_use], " here")});
    notes.push_back({declared, is_zeroing ? "and zeroed here, where it is declared" : "it is declared here"});
    subject_.violate(
        Property::Races,
        concat("in ", quote(subject_.contract.name), ", shared memory is ", verbs[later_use], " on line ",
               location_of(later).line,
               " while other threads may not be done with it; put sync_block() between, where all threads pass"),
        std::move(notes));
  }

  Subject& subject_;
};

} // namespace

void check_phases(Subject& subject) {
  if (llvm::all_of(llvm::instructions(subject.ir),
                   [](const Instruction& instruction) { return shared_accesses(instruction).empty(); }))
    return;
  PhaseChecker checker(subject);
  checker.follow_paths();
  // Where a barrier itself may be split, the verdict on barriers says so, and that on races follows it.
  if (subject.summary.may_split_barrier) return;
  Divergence divergence(subject, subject.summary.block);
  checker.compare_branches(divergence);
}

} // namespace ferrule::ownership
