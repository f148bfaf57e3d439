// Bounds, where sizes and offsets are constants: each access lies inside its object and is aligned, and each callee
// gets the elements, the alignment and the values that it needs.
#include "frontends/ir/fields.hpp"
#include "frontends/ir/safe_code.hpp"
#include "frontends/ir/space.hpp"
#include "linker/checks/static/property_check.hpp"
#include "linker/report/wording.hpp"

namespace ferrule::static_checks {
namespace {

using llvm::Instruction;
using llvm::Value;

/// "n = 3, k = 4"
std::string spell_arguments(const Expression& expression, const Environment& environment) {
  std::vector<std::string> values;
  for_each_name(expression, [&](const Expression& name) {
    const auto value = environment.value(name.slot);
    if (const std::string text = value ? concat(name.name, " = ", to_string(*value)) : "";
        value && !llvm::is_contained(values, text))
      values.push_back(text);
  });
  return join(values, ", ");
}

class BoundsCheck : public PropertyCheck {
public:
  explicit BoundsCheck(const Context& context)
      : PropertyCheck(context, Property::Bounds),
        infers_extents_(!function_.interface.has_stated_contract && !function_.interface.is_kernel) {}

private:
  void check_instruction(const Step& step) override {
    if (is_assumption(step.instruction)) doubt("it tells the optimiser something that is not shown", step.instruction);
  }

  // The function's own accesses

  void check_access(const Step& step, const LocatedAccess& access) override {
    const Instruction& instruction = step.instruction;
    if (!access.pointees.is_traceable() && access.is_unused)
      return doubt("it reads through a pointer of unknown origin", instruction);
    if (is_safe(instruction)) return discharge(instruction, access.part);
    if (!access.pointees.is_traceable() || (!access.start && is_in_doubt())) return;
    const Value* object = access.pointees.origins.front().object;
    if (!access.start)
      return doubt(concat("an index into ", describe(function_, object), " is not a constant"), instruction);
    if (is_inside(instruction, access, object)) discharge(instruction, access.part);
  }

  /// Of an access at a constant offset. If not, it says why.
  bool is_inside(const Instruction& instruction, const LocatedAccess& access, const Value* object) {
    const std::string what = describe(function_, object);
    const std::int64_t start = *access.start;
    const auto size = function_.size_of(object);
    if (size && (start < 0 || start + access.bytes > *size)) {
      const std::string fault = concat(name_, ' ', writes(access.kind) ? "writes" : "reads", " at byte ", start, " of ",
                                       what, ", which has ", plural(*size, "byte"));
      if (function_.runs_on_every_path(instruction) && !access.is_unused)
        violate(fault, {note_at(function_, instruction, noun(access.kind))});
      else
        doubt(fault + ", if it gets there", instruction);
      return false;
    }
    const bool is_in_space = stays_in_space(object, access.address);
    result_.needs_caller |= !is_in_space && !function_.interface.is_kernel;
    const bool is_inferred = infers_extents_ && function_.slot_of(object) && start >= 0;
    if (!stays_in_array_fields(access.address, access.bytes, function_.ir.getDataLayout()))
      doubt(concat("an access may leave an array field of ", what), instruction);
    else if (!is_in_space)
      doubt(concat("it takes ", what, " to be in a state space that it may not be in"), instruction);
    else if ((!size && !is_inferred) || !is_dense_and_present(object))
      doubt(concat("the extent of ", what, " is not a constant"), instruction);
    else if (start % access.align != 0 || (!is_inferred && function_.alignment_of(object) < access.align))
      doubt(concat("an access to ", what, " needs ", access.align, "-byte alignment"), instruction);
    else
      return true;
    return false;
  }

  bool is_dense_and_present(const Value* object) const {
    const auto slot = function_.slot_of(object);
    return !slot ||
           (!contract_.parameters[*slot].array->optional && contract_.parameters[*slot].array->strides.empty());
  }

  /// Whether an access in this state space reaches the object. A device function's array may be in any.
  bool is_in_space(const Value* object, unsigned space) const {
    if (space == 0 || space == object->getType()->getPointerAddressSpace()) return true;
    if (is_thread_private(object)) return space == static_cast<unsigned>(Space::Local);
    return space == static_cast<unsigned>(Space::Global) && function_.interface.is_kernel &&
           llvm::isa<llvm::Argument>(object);
  }

  /// The same for each step from the object to an address at a constant offset.
  bool stays_in_space(const Value* object, const Value* address) const {
    for (; address != object; address = llvm::cast<llvm::User>(address)->getOperand(0))
      if (!is_in_space(object, address->getType()->getPointerAddressSpace())) return false;
    return true;
  }

  // Calls

  void check_arguments(const CallSite& site) override {
    // Safe code tests all this before the call.
    if (is_safe(site.call)) return;
    for (const Borrow& borrow : site.borrows) {
      check_extent(site, borrow);
      check_alignment(site, borrow);
    }
    const CallEnvironment environment(site.call, site.callee.contract);
    for (const Expression& requirement : site.callee.contract.requirements) {
      const auto holds = try_evaluate(requirement, environment);
      const std::string need = concat(quote(site.callee.contract.name), " requires ", to_string(requirement));
      if (!holds) doubt(need + ", which depends on values that are not constant", site.call);
      if (holds == 0)
        violate(site, concat(need, ", but ", name_, " calls it with ", spell_arguments(requirement, environment)),
                {{requirement.location, "the requirement"}});
    }
  }

  std::vector<Note> both_sides(const CallSite& site, const Borrow& borrow) const {
    std::vector<Note> notes = {callees_side(site, borrow)};
    if (const auto slot = function_.slot_of(borrow.object()))
      notes.push_back(
          {contract_.parameters[*slot].location, concat(name_, " has ", to_string(contract_.parameters[*slot]))});
    return notes;
  }

  void check_extent(const CallSite& site, const Borrow& borrow) {
    const std::string callee = quote(site.callee.contract.name);
    const std::string parameter = quote(borrow.parameter->name);
    if (borrow.span && *borrow.span < 0)
      return violate(
          site, concat(name_, " calls ", callee, " with an extent of ", to_string(*borrow.span), " for ", parameter),
          {callees_side(site, borrow)});
    if (borrow.is_vacuous) return;
    if (borrow.is_null() && borrow.required > 0)
      return violate(site, concat(callee, " needs an array as ", parameter, ", but ", name_, " passes null"),
                     {callees_side(site, borrow)});

    const Value* object = borrow.object();
    const std::int64_t start = borrow.address.constant;
    const bool is_constant = object != nullptr && borrow.address.is_constant();
    const auto size = object != nullptr ? function_.size_of(object) : std::nullopt;
    // At a variable offset, the whole object is the most that there can be.
    const Integer available =
        !size || (is_constant && start < 0) ? 0 : std::max<Integer>(Integer{*size} - (is_constant ? start : 0), 0);
    if (size && borrow.required > available)
      return violate(site,
                     concat(callee, " needs ", to_string(borrow.required), " bytes through ", parameter, ", but ",
                            name_, " passes it ", describe(function_, object),
                            is_constant && start != 0 ? concat(" from byte ", start) : "", ", which has ",
                            to_string(available)),
                     both_sides(site, borrow));
    if (is_constant && borrow.span && runs_into_neighbour(*object, start, *borrow.span))
      doubt(concat(callee, " may run past ", parameter, " into another local array"), site.call);
    if (!stays_in_array_fields(borrow.argument, static_cast<std::uint64_t>(borrow.span.value_or(-1)),
                               site.call.getDataLayout()))
      doubt(concat(callee, " may run past the array field that it gets as ", parameter), site.call);
    const bool is_inferred = infers_extents_ && borrow.is_constant_range() && function_.slot_of(object);
    const bool is_enough =
        is_constant && size && borrow.span && *borrow.span <= available && is_dense_and_present(object);
    if (!is_inferred && !is_enough)
      doubt(concat("whether ", callee, " gets enough elements as ", parameter,
                   " depends on values that are not constant"),
            site.call);
  }

  /// PTX keeps all of a function's arrays in one nameless object. Another address in it that is passed to a function
  /// may be where the next starts.
  bool runs_into_neighbour(const Value& object, std::int64_t start, Integer span) const {
    if (!llvm::isa<llvm::AllocaInst>(object) || object.hasName()) return false;
    for (const Step& step : context_.behaviour.steps) {
      if (step.effects.operation != Operation::Call) continue;
      for (Value* argument : llvm::cast<llvm::CallBase>(step.instruction).args()) {
        const Address other = argument->getType()->isPointerTy() ? function_.addresses().locate(argument) : Address();
        if (other.base == &object && other.constant > start && other.constant < start + span) return true;
      }
    }
    return false;
  }

  void check_alignment(const CallSite& site, const Borrow& borrow) {
    const Value* object = borrow.object();
    if (borrow.align == 1 || object == nullptr || borrow.span == 0) return;
    const Address& address = borrow.address;
    const bool is_promised = !function_.slot_of(object) || function_.interface.has_stated_contract;
    const std::uint64_t base = function_.alignment_of(object);
    // The address is the constant plus a multiple of this.
    const std::uint64_t known = std::min({base, borrow.align, address.is_constant() ? base : address.step});
    const bool is_off = address.constant % static_cast<std::int64_t>(known) != 0;
    if (!is_off && known == borrow.align) return;
    result_.needs_caller |= !is_promised && site.callee.has_stated_contract;
    if (!is_promised && !function_.interface.is_kernel && address.is_constant() &&
        address.constant % static_cast<std::int64_t>(borrow.align) == 0)
      return;

    const std::string need = concat(quote(site.callee.contract.name), " needs ", quote(borrow.parameter->name),
                                    " aligned to ", borrow.align, " bytes");
    // Code that tests an address's alignment may call only when that is right. An inferred need may be on a path not
    // taken.
    const bool is_unpromised =
        base < borrow.align && is_promised && (address.is_constant() || address.step >= borrow.align);
    if (!site.callee.has_stated_contract || function_.provenance().is_inspected(object) || (!is_off && !is_unpromised))
      return doubt(need + ", which is not known of the argument", site.call);
    violate(site,
            concat(need, ", but ", name_, " passes it ", describe(function_, object),
                   is_off ? concat(" plus ", address.constant, " bytes") : concat(", which is aligned only to ", base)),
            both_sides(site, borrow));
  }

  /// A device function without a contract gets the extents and the alignment that it needs, and its callers are held
  /// to those.
  bool infers_extents_;
};

} // namespace

Result check_bounds(const Context& context) { return BoundsCheck(context).run(); }

} // namespace ferrule::static_checks
