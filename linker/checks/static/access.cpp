// Access: a function uses each array only as its contract allows, gives its callees no more rights than it has, and
// keeps no address that it has borrowed.
#include "frontends/ir/safe_code.hpp"
#include "linker/checks/static/property_check.hpp"
#include "linker/report/wording.hpp"

namespace ferrule::static_checks {
namespace {

using llvm::Instruction;

class AccessCheck : public PropertyCheck {
public:
  explicit AccessCheck(const Context& context) : PropertyCheck(context, Property::Access) {}

private:
  void check_instruction(const Step& step) override {
    for (const ObjectAccess& read : step.other_reads) check_rights(step.instruction, read);
    if (step.mapped && !permits(contract_.parameters[step.mapped->slot].access(), step.mapped->kind))
      report_access(step.instruction, contract_.parameters[step.mapped->slot], step.mapped->kind);
    if (!is_safe(step.instruction))
      for (const Escape& escape : step.escapes) check_escape(step.instruction, escape);
    const auto* exit = llvm::dyn_cast<llvm::ReturnInst>(&step.instruction);
    if (exit != nullptr && exit->getReturnValue() != nullptr) check_result(*exit);
  }

  void check_access(const Step& step, const LocatedAccess& access) override {
    const Instruction& instruction = step.instruction;
    bool holds = access.pointees.is_traceable() || access.is_unused || is_safe(instruction);
    for (const ObjectAccess& each : access.objects) {
      const Rights rights = check_rights(instruction, each);
      holds &= rights == Rights::Sufficient;
      if (rights == Rights::Violated) report_access(instruction, parameter_of(each), access.kind);
    }
    if (holds) discharge(instruction, access.part);
  }

  void check_arguments(const CallSite& site) override {
    // A number from shared memory can look like an address, since the tile library's assembly has both as operands.
    const bool is_safe_maths = is_safe(site.call) && site.callee.is_libdevice;
    if (!is_safe_maths && llvm::any_of(site.data, std::mem_fn(&Pointees::holds_address)))
      doubt(concat("it passes an address to ", quote(site.callee.contract.name), " as data"), site.call);
    for (const Borrow& borrow : site.borrows) {
      const llvm::Value* reported = nullptr;
      for (const ObjectAccess& access : borrow.accesses)
        if (check_rights(site.call, access) == Rights::Violated &&
            std::exchange(reported, access.origin.object) != access.origin.object)
          report_argument(site, borrow, access);
    }
  }

  /// What the callers' declarations and the producer's attributes promise, the definition must keep.
  void finish() override {
    const LinkedFunction& linked = context_.linked;
    for (const auto& [slot, array] : llvm::enumerate(context_.behaviour.usage.arrays)) {
      if (array.is_readonly)
        hold_to(slot, Access::Read, "its bitcode marks it readonly", {function_.interface.location, "the definition"});
      for (const View& view : llvm::drop_begin(linked.views)) {
        const Note promise{view.symbol->location, "the declaration, in " + view.symbol->language};
        const std::optional<ArraySpec> spec =
            view.contract != nullptr ? view.contract->parameters[slot].array : std::nullopt;
        if (spec && spec->access)
          hold_to(slot, *spec->access, concat(view.unit->path, " declares it ", to_string(*spec->access)), promise);
        else if (!view.recipe && !view.has_body && view.symbol->signature.parameters[slot].type.to_const)
          hold_to(slot, Access::Read, view.unit->path + " declares it const", promise);
      }
    }
  }

  enum class Rights : std::uint8_t { Sufficient, InDoubt, Violated };

  const Parameter& parameter_of(const ObjectAccess& access) const {
    return contract_.parameters[*function_.slot_of(access.origin.object)];
  }

  /// It words a doubt, and leaves a violation to its caller.
  Rights check_rights(const Instruction& instruction, const ObjectAccess& access) {
    const llvm::Value* object = access.origin.object;
    const auto slot = function_.slot_of(object);
    if (!slot) return check_variable(instruction, object, access.kind);
    const Parameter& parameter = contract_.parameters[*slot];
    if (permits(parameter.access(), access.kind)) return Rights::Sufficient;
    if (access.origin.is_plausible) return Rights::Violated;
    // Safe code keeps to the access that its types state.
    const Contract* own = context_.linked.definition().contract;
    if (is_safe(instruction) && own != nullptr && own->parameters[*slot].array.value_or(ArraySpec()).access)
      return Rights::Sufficient;
    doubt(concat("it cannot be ruled out that it ", verb(access.kind), ' ', quote(parameter.name)), instruction);
    return Rights::InDoubt;
  }

  Rights check_variable(const Instruction& instruction, const llvm::Value* object, AccessKind kind) {
    if (is_thread_private(object) || is_safe(instruction)) return Rights::Sufficient;
    if (llvm::isa<llvm::Argument>(object))
      defer_to_caller("it uses a pointer that its contract gives no rights for", instruction);
    else if (is_constant_memory(object) && writes(kind))
      doubt(concat("it may write the constant ", describe(function_, object)), instruction);
    else
      return Rights::Sufficient;
    return Rights::InDoubt;
  }

  void report_access(const Instruction& instruction, const Parameter& parameter, AccessKind kind) {
    violate(concat(name_, ' ', verb(kind), ' ', quote(parameter.name), ", which ", limit(parameter.access())),
            {note_at(function_, instruction, noun(kind)), declared(parameter)});
  }

  void report_argument(const CallSite& site, const Borrow& borrow, const ObjectAccess& access) {
    const Interface& callee = site.callee;
    Note theirs = borrow.stated_access() ? declared(*borrow.parameter)
                                         : note_at(function_.interfaces, callee,
                                                   *borrow.usage->accesses.at(access.kind).example, noun(access.kind));
    if (borrow.stated_access() && !callee.defined_in.empty()) theirs.text += "; defined in " + callee.defined_in;
    const Parameter& ours = parameter_of(access);
    violate(site,
            concat(quote(callee.contract.name), ' ', verb(access.kind), ' ', quote(borrow.parameter->name), ", but ",
                   name_, " passes it ", quote(ours.name), ", which ", limit(ours.access())),
            {declared(ours), std::move(theirs)});
  }

  void check_escape(const Instruction& store, const Escape& escape) {
    if (!escape.destination || !escape.destination->is_plausible || !function_.interface.has_stated_contract) return;
    for (const Origin& origin : escape.stored.origins) {
      const auto slot = function_.slot_of(origin.object);
      if (!slot || !origin.is_plausible) continue;
      const Parameter& array = contract_.parameters[*slot];
      violate(concat(name_, " stores ", quote(array.name), " in ", describe(function_, escape.destination->object),
                     ", where it outlives the ", function_.interface.is_kernel ? "launch" : "call"),
              {note_at(function_, store, "the store"), {array.location, quote(array.name) + " is only borrowed"}});
    }
  }

  void check_result(const llvm::ReturnInst& exit) {
    const Pointees returned = function_.provenance().of(exit.getReturnValue());
    if (!returned.holds_address() || is_safe(exit)) return discharge(exit);
    // What the caller does with it is seen there.
    result_.needs_caller = true;
    if (llvm::any_of(returned.origins, [](const Origin& origin) { return is_thread_private(origin.object); }))
      doubt("it returns the address of a local variable", exit);
    else
      discharge(exit);
  }

  void hold_to(std::size_t slot, Access access, const std::string& who, const Note& promise) {
    for (const auto& [kind, accesses] : context_.behaviour.usage.arrays[slot].accesses) {
      if (permits(access, kind)) continue;
      const std::string fault =
          concat(name_, ' ', verb(kind), ' ', quote(contract_.parameters[slot].name), ", but ", who);
      if (accesses.is_plausible) return violate(fault, {note_at(function_, *accesses.example, noun(kind)), promise});
      doubt("it cannot be ruled out that " + fault, *accesses.example);
    }
  }
};

} // namespace

Result check_access(const Context& context) { return AccessCheck(context).run(); }

} // namespace ferrule::static_checks
