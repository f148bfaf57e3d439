#include "linker/checks/static/shared_phases.hpp"

#include "abi/support/text.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/ir/safe_code.hpp"

#include <llvm/ADT/EquivalenceClasses.h>
#include <llvm/ADT/PostOrderIterator.h>
#include <llvm/IR/InstIterator.h>

namespace ferrule::static_checks {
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
  PhaseChecker(const CheckedFunction& function, ReportRace report) : function_(function), report_(report) {}

  void follow_paths() {
    const llvm::ReversePostOrderTraversal<llvm::Function*> order(&function_.ir);
    llvm::DenseMap<const BasicBlock*, Accesses> at_end;
    for (bool changed = true; changed;) {
      changed = false;
      for (BasicBlock* block : order) {
        Accesses pending;
        for (const BasicBlock* before : llvm::predecessors(block))
          for (const auto& access : at_end[before]) pending.insert(access);
        for (Instruction& instruction : *block) {
          add(instruction, pending);
          if (instruction.mayWriteToMemory() && effects_of(instruction).convergence == Convergence::Block)
            pending.clear();
        }
        changed |= pending.size() != at_end[block].size();
        at_end[block] = std::move(pending);
      }
    }
  }

  void compare_branches(Divergence& divergence) {
    llvm::EquivalenceClasses<const BasicBlock*> regions;
    std::vector<const BasicBlock*> divergent;
    for (const BasicBlock& block : function_.ir) {
      if (divergence.find_divergent_branch(block, Convergence::Block) == nullptr) continue;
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
      // The prover compares these with all others.
      if (use == SharedUse::Unowned) continue;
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
    report_(concat("in ", quote(function_.contract.name), ", shared memory is ", verbs[later_use], " on line ",
                   location_of(later).line,
                   " while other threads may not be done with it; put sync_block() between, where all threads pass"),
            std::move(notes));
  }

  const CheckedFunction& function_;
  ReportRace report_;
};

} // namespace

bool has_shared_phases(const llvm::Function& function) {
  return llvm::any_of(llvm::instructions(function),
                      [](const Instruction& instruction) { return !shared_accesses(instruction).empty(); });
}

void find_phase_races_on_paths(const CheckedFunction& function, ReportRace report) {
  PhaseChecker(function, report).follow_paths();
}

void find_phase_races_between_branches(const CheckedFunction& function, Divergence& divergence, ReportRace report) {
  PhaseChecker(function, report).compare_branches(divergence);
}

} // namespace ferrule::static_checks
