// Races, without a solver: foreign code has none if it writes only what is private to the thread. Safe code has none by
// its types, as long as barriers separate the phases of its shared memory.
#include "frontends/ir/safe_code.hpp"
#include "linker/checks/static/property_check.hpp"
#include "linker/checks/static/shared_phases.hpp"
#include "linker/report/wording.hpp"

namespace ferrule::static_checks {
namespace {

using llvm::Instruction;

class RaceCheck : public PropertyCheck {
public:
  RaceCheck(const Context& context, bool are_arguments_private)
      : PropertyCheck(context, Property::Races), are_arguments_private_(are_arguments_private) {}

private:
  void check_instruction(const Step& step) override {
    if (is_unowned_access(step.instruction))
      doubt("other threads may use the same element of shared memory", step.instruction);
    are_unshared(step.instruction, step.other_reads);
  }

  void check_access(const Step& step, const LocatedAccess& access) override {
    const Instruction& instruction = step.instruction;
    if (is_safe(instruction) || access.is_unused) return discharge(instruction, access.part);
    // Callers take an `atomic` array to be one that all threads may update at once.
    for (const Origin& origin : access.pointees.origins)
      if (is_atomic(access.kind) && access.scope != AtomicScope::Device && !is_thread_private(origin.object))
        return doubt(concat("the scope of an atomic on ", describe(function_, origin.object), " may be too narrow"),
                     instruction);
    if (access.pointees.is_traceable() && are_unshared(instruction, access.objects))
      discharge(instruction, access.part);
  }

  void check_arguments(const CallSite& site) override {
    for (const Borrow& borrow : site.borrows) are_unshared(site.call, borrow.accesses);
  }

  /// Whether no other thread can race with them. If one may, it says so.
  bool are_unshared(const Instruction& instruction, llvm::ArrayRef<ObjectAccess> accesses) {
    const auto may_race = [&](const ObjectAccess& access) {
      const llvm::Value* object = access.origin.object;
      // A load from an array can race only with a store to it, which is doubted itself.
      if (function_.slot_of(object)) return writes(access.kind) && !are_arguments_private_;
      return !is_thread_private(object) && (!is_constant_memory(object) || writes(access.kind));
    };
    const auto* shared = llvm::find_if(accesses, may_race);
    if (shared == accesses.end() || is_safe(instruction)) return true;
    if (!is_in_doubt())
      doubt(concat("other threads may use ", describe(function_, shared->origin.object), " too"), instruction);
    return false;
  }

  bool are_arguments_private_;
};

class RaceAndPhaseCheck : public RaceCheck {
public:
  RaceAndPhaseCheck(const Context& context, bool knows_all_writes, const CollectiveNeeds& needs)
      : RaceCheck(context, false), knows_all_writes_(knows_all_writes), needs_(needs) {}

private:
  void finish() override {
    if (!has_shared_phases(function_.ir)) return;
    const auto report = [&](std::string headline, std::vector<Note> notes) {
      violate(std::move(headline), std::move(notes));
    };
    find_phase_races_on_paths(function_, report);
    // Where a barrier itself may be split, the verdict on barriers says so, and that on races follows it.
    if (needs_.may_split_barrier) return;
    Divergence divergence = make_divergence(needs_.block, knows_all_writes_);
    find_phase_races_between_branches(function_, divergence, report);
  }

  bool knows_all_writes_;
  const CollectiveNeeds& needs_;
};

} // namespace

Result check_races(const Context& context, bool knows_all_writes, const CollectiveNeeds& needs) {
  return RaceAndPhaseCheck(context, knows_all_writes, needs).run();
}

Result check_races_beyond_arguments(const Context& context) { return RaceCheck(context, true).run(); }

} // namespace ferrule::static_checks
