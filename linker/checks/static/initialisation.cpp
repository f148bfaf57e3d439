// Initialisation, without a solver: foreign code reads nothing unwritten if it reads no shared or local memory at all.
// Safe code's variables start as zeros. What a device function reads of its arguments counts as its caller's read.
#include "frontends/ir/arbitrary.hpp"
#include "frontends/ir/safe_code.hpp"
#include "linker/checks/static/property_check.hpp"
#include "linker/report/wording.hpp"

namespace ferrule::static_checks {
namespace {

class InitialisationCheck : public PropertyCheck {
public:
  explicit InitialisationCheck(const Context& context) : PropertyCheck(context, Property::Initialisation) {}

private:
  void check_instruction(const Step& step) override {
    if (is_unwritten_variable(&step.instruction))
      doubt(concat(describe(function_, &step.instruction), " may be read before it is written"), step.instruction);
  }

  void check_access(const Step& step, const LocatedAccess& access) override {
    const bool is_vouched_for = is_safe(step.instruction) && !is_foreign_memory(access.objects);
    if (is_vouched_for || access.is_unused ||
        (access.pointees.is_traceable() && are_written(step.instruction, access.objects)))
      discharge(step.instruction, access.part);
  }

  void check_arguments(const CallSite& site) override {
    if (is_safe(site.call)) return;
    for (const Borrow& borrow : site.borrows) are_written(site.call, borrow.accesses);
  }

  /// A safe callee that has been inlined may be reading what its foreign caller owns.
  bool is_foreign_memory(llvm::ArrayRef<ObjectAccess> accesses) const {
    return !function_.interface.is_safe && llvm::any_of(accesses, may_be_unwritten);
  }

  static bool may_be_unwritten(const ObjectAccess& access) {
    const llvm::Value* object = access.origin.object;
    return reads(access.kind) && (llvm::isa<llvm::AllocaInst>(object) || is_in_shared_memory(object));
  }

  /// If that is not known, it says so.
  bool are_written(const llvm::Instruction& instruction, llvm::ArrayRef<ObjectAccess> accesses) {
    const auto* doubtful = llvm::find_if(accesses, may_be_unwritten);
    if (doubtful == accesses.end()) return true;
    if (!is_in_doubt())
      doubt(concat(describe(function_, doubtful->origin.object), " may be read before it is written"), instruction);
    return false;
  }
};

} // namespace

Result check_initialisation(const Context& context) { return InitialisationCheck(context).run(); }

} // namespace ferrule::static_checks
