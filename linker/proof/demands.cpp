#include "linker/proof/demands.hpp"

#include "linker/ownership/wording.hpp"
#include "linker/proof/machine.hpp"

#include <llvm/Transforms/Utils/Local.h>

namespace ferrule::proof {
namespace {

/// Exact, where `contains` may miss an element of a strided array. It errs towards yes.
bool may_contain(llvm::ArrayRef<Layout::Axis> axes, Integer offset, Integer bytes, int& steps) {
  const Integer extent = axes[0].extent.constant().value_or(Range::endless);
  if (axes.size() == 1) return offset >= 0 && offset + bytes <= extent;
  const auto is_spent = [&] { return --steps < 0; };
  for (Integer index = 0; index < extent; ++index)
    if (is_spent() || !axes[0].stride.constant() ||
        may_contain(axes.drop_front(), offset - index * *axes[0].stride.constant(), bytes, steps))
      return true;
  return false;
}

Term is_inside(const Layout& layout, Term offset, Term bytes) {
  const auto is_constant = [](const Layout::Axis& axis) { return axis.extent.constant() && axis.stride.constant(); };
  if (!offset.constant() || !bytes.constant() || !llvm::all_of(layout.axes, is_constant))
    return layout.contains(offset, bytes);
  int steps = 1'000'000;
  const bool may = may_contain(layout.axes, *offset.constant(), *bytes.constant(), steps);
  return steps < 0 ? layout.contains(offset, bytes) : layout.is_present & offset->pool->truth(may);
}

std::string spell(Term term) { return term.constant() ? to_string(*term.constant()) : "?"; }

bool is_stated(const Parameter& parameter) {
  return llvm::all_of(llvm::concat<const Size>(parameter.array->extents, parameter.array->strides),
                      [](const Size& size) { return size.has_value(); });
}

/// A matrix load uses the addresses of only some lanes, a library need not write all that it may, and a load whose
/// value is not used will hardly run.
bool is_exact(const Touch& touch) {
  return !llvm::isInstructionTriviallyDead(touch.instruction) &&
         ownership::effects_of(*touch.instruction).meeting == Meeting::None &&
         ownership::direct_callee(*touch.instruction) == nullptr;
}

Note takes(const Call& call, const Parameter& parameter) {
  return {parameter.location, concat(quote(call.callee->contract.name), " takes ", to_string(parameter))};
}

/// A block cut from a strided array.
Term is_part(const Layout& part, Term offset, const Layout& whole) {
  Term holds = whole.is_present;
  for (const auto& [ours, theirs, start] : llvm::zip(whole.axes, part.axes, whole.indices(offset)))
    holds &= equal(ours.stride, theirs.stride) & non_negative(start) & at_most(start + theirs.extent, ours.extent);
  return holds;
}

} // namespace

Demand Demands::inside(const Touch& touch, Term offset) {
  const Region& region = *touch.region;
  const Layout layout = region.layout->substituted(known_);
  const std::string name = subject_.describe(region.object);
  const auto describe = [=, this, &touch] {
    const Integer start = offset.constant().value_or(0);
    const Integer size = layout.axes[0].extent.constant().value_or(0);
    const Integer stray = layout.is_dense() && start >= 0 ? std::max(start, size) : start;
    std::string text = concat(writes(touch.use) ? "writes " : "reads ", spell_element(problem_, *touch.region, stray));
    if (layout.is_present.is_false()) return text + ", which is absent";
    if (!layout.is_dense()) return text + ", counted from its start, which is none of its elements";
    const bool has_elements = touch.region->slot || touch.region->element > 1;
    return concat(text, ", which has ", plural(size / touch.region->element, has_elements ? "element" : "byte"));
  };
  return {touch.instruction,
          touch.guard,
          is_inside(layout, offset, touch.bytes),
          offset,
          concat("whether ", ownership::noun(touch.use), " stays inside ", name),
          describe,
          declaration(region),
          is_exact(touch) && region.is_stated};
}

Demand Demands::aligned(const Touch& touch) {
  Demand demand = aligned(*touch.instruction, touch.guard, *touch.region, touch.offset, touch.align, "an access");
  demand.can_be_certain &= is_exact(touch);
  return demand;
}

Demand Demands::inside_field(const Touch& touch, llvm::ArrayRef<FieldOffset> choices) {
  Term holds = problem_.terms.truth(false);
  for (const FieldOffset& field : choices)
    holds |= Layout::of_bytes(problem_.terms.constant(field.size)).contains(field.offset, touch.bytes);
  const FieldOffset field = choices.front();
  const std::string name = concat("an array field of ", subject_.describe(touch.region->object));
  const auto describe = [=, &touch] {
    const Integer start = field.offset.constant().value_or(0);
    return concat(writes(touch.use) ? "writes" : "reads", " byte ",
                  to_string(start < 0 ? start : std::max<Integer>(start, field.size)), " of ", name, ", which has ",
                  plural(field.size, "byte"));
  };
  // Libraries take an array of such structs for one long array.
  const bool is_harmful = field.has_neighbours && choices.size() == 1;
  return {touch.instruction,
          touch.guard,
          holds,
          field.offset,
          concat("whether ", ownership::noun(touch.use), " stays inside ", name),
          describe,
          declaration(*touch.region),
          is_exact(touch) && is_harmful};
}

std::optional<Demand> Demands::inside_loan(const Touch& touch, const Call& call) {
  Scope scope(call.callee->contract, call.arguments, problem_.terms);
  Term holds = problem_.terms.truth(false);
  const Parameter* lent = nullptr;
  for (const auto& [slot, parameter, targets] : llvm::enumerate(call.callee->contract.parameters, call.loans)) {
    for (const Pointer& target : targets) {
      if (target.region != touch.region) continue;
      if (!is_stated(parameter)) return std::nullopt;
      const auto [offset, fits] = without_wraps(reduce(touch.offset - target.offset, 64));
      const Layout layout = scope.layout(slot);
      holds |= target.condition & (layout.is_dense() ? layout.contains(touch.offset - target.offset, touch.bytes)
                                                     : fits & is_inside(layout, offset, touch.bytes));
      lent = &parameter;
    }
  }
  if (lent == nullptr) return std::nullopt;
  const std::string loan = concat("what ", quote(call.callee->contract.name), " is lent as ", quote(lent->name));
  return Demand{touch.instruction,
                touch.guard,
                holds,
                touch.offset,
                concat("whether ", ownership::noun(touch.use), " stays inside ", loan),
                [=, this, &touch] {
                  return concat(writes(touch.use) ? "writes " : "reads ",
                                spell_element(problem_, *touch.region, touch.offset.constant().value_or(0)),
                                ", which is outside ", loan);
                },
                takes(call, *lent),
                is_exact(touch) && touch.offset.constant()};
}

std::vector<Demand> Demands::of(const Call& call) {
  const Contract& contract = call.callee->contract;
  Scope scope(contract, call.arguments, problem_.terms);
  std::vector<Demand> demands;
  for (const Expression& requirement : contract.requirements) {
    std::vector<std::string> values;
    for_each_name(requirement, [&](const Expression& name) {
      const std::string value = concat(name.name, " = ", spell(scope.value(name)));
      if (!contract.parameters[name.slot].array && !llvm::is_contained(values, value)) values.push_back(value);
    });
    const std::string text = concat("calls ", quote(contract.name), values.empty() ? "" : " with ", join(values, ", "),
                                    ", but it requires ", to_string(requirement));
    const Term holds = scope.holds(requirement);
    demands.push_back({call.marker,
                       call.guard,
                       holds,
                       holds,
                       concat("whether ", quote(contract.name), " gets ", to_string(requirement), ", as it requires"),
                       [text] { return std::string(text); },
                       {requirement.location, "the requirement"}});
  }
  for (const auto& [slot, parameter, targets] : llvm::enumerate(contract.parameters, call.loans))
    if (parameter.array && is_stated(parameter))
      for (const Pointer& target : targets) add_loan(call, scope, slot, target, demands);
  return demands;
}

std::vector<Demand> Demands::at(const llvm::Instruction& instruction) {
  std::vector<Demand> demands;
  for (const Call& call : trace_.calls)
    if (call.marker == &instruction) llvm::append_range(demands, of(call));
  for (const Touch& touch : trace_.touches) {
    if (touch.instruction != &instruction) continue;
    if (touch.region == nullptr && touch.offset.constant())
      demands.push_back({&instruction, touch.guard, problem_.terms.truth(false), touch.offset, "",
                         [&] { return concat(ownership::verb(touch.use), " a null pointer"); }});
    if (touch.region == nullptr) continue;
    if (touch.region->layout) demands.push_back(inside(touch, as_signed(touch.offset, 64)));
    demands.push_back(aligned(touch));
    for (const auto& choices : touch.fields) demands.push_back(inside_field(touch, choices));
    for (const std::size_t call : touch.calls)
      if (auto demand =
              trace_.calls[call].callee->has_stated_contract ? inside_loan(touch, trace_.calls[call]) : std::nullopt)
        demands.push_back(*demand);
  }
  return demands;
}

Note Demands::declaration(const Region& region) const {
  if (!region.slot) return {};
  const Parameter& parameter = subject_.contract.parameters[*region.slot];
  return {parameter.location, concat(quote(subject_.contract.name), " has ", to_string(parameter))};
}

Demand Demands::aligned(const llvm::Instruction& instruction, Term guard, const Region& region, Term offset,
                        std::uint64_t align, const std::string& what) {
  const Term place = region.align >= align ? offset : known_(region.base) + offset;
  const std::string name = subject_.describe(region.object);
  return {
      &instruction,
      guard,
      is_zero(remainder(place, align)),
      offset,
      concat("whether ", what, " to ", name, " is aligned to ", align, " bytes",
             region.align < align ? concat("; ", name, " is aligned only to ", region.align) : ""),
      [=] { return concat("needs ", align, "-byte alignment for ", what, " at byte ", spell(offset), " of ", name); },
      declaration(region),
      offset.constant().has_value()};
}

void Demands::add_loan(const Call& call, Scope& scope, std::size_t slot, const Pointer& target,
                       std::vector<Demand>& demands) {
  const Parameter& parameter = call.callee->contract.parameters[slot];
  const Layout lent = scope.layout(slot);
  Term is_empty = ~lent.is_present;
  Term holds = problem_.terms.truth(true);
  for (std::size_t axis = 0; axis < parameter.array->extents.size(); ++axis) {
    holds &= implies(lent.is_present, non_negative(scope.extent(slot, axis)));
    is_empty |= is_zero(scope.extent(slot, axis));
  }
  Term span = lent.axes.back().extent;
  Term fits = problem_.terms.truth(target.region != nullptr && target.region->layout);
  for (const Layout::Axis& axis : llvm::drop_end(lent.axes)) {
    span = span + (axis.extent - 1) * axis.stride;
    fits &= non_negative(axis.stride);
  }
  std::string given = "null";
  Term room;
  if (!fits.is_false()) {
    const Layout ours = target.region->layout->substituted(known_);
    Term inside = ours.contains(target.offset, span);
    if (ours.axes.size() == lent.axes.size() && !ours.is_dense()) inside |= is_part(lent, target.offset, ours);
    fits &= inside;
    room = ours.is_dense() ? ours.axes[0].extent - target.offset : Term();
    given = concat("from ", spell_element(problem_, *target.region, target.offset.constant().value_or(0)));
    demands.push_back(aligned(*call.marker, call.guard & target.condition & ~is_empty, *target.region, target.offset,
                              parameter.alignment(),
                              concat(quote(parameter.name), " of ", quote(call.callee->contract.name))));
  }
  const std::string callee = quote(call.callee->contract.name);
  if (target.region != nullptr && may_run_into_neighbour(target, span))
    demands.push_back({call.marker,
                       call.guard,
                       problem_.terms.truth(false),
                       span,
                       concat("whether ", callee, " runs past ", quote(parameter.name), " into another local array"),
                       {},
                       {},
                       false});
  const auto describe = [=, &parameter] {
    return concat(
        "lends ", callee, ' ', spell(quotient(span, parameter.type.size)),
        span.constant() == parameter.type.size ? " element as " : " elements as ", quote(parameter.name), ", ", given,
        room && room.constant() ? concat(", where there are ", spell(quotient(room, parameter.type.size))) : "");
  };
  const bool is_known = target.region != nullptr ? room && target.region->is_stated && target.offset.constant()
                                                 : target.offset.constant() == 0;
  demands.push_back({call.marker, call.guard & target.condition, holds & (is_empty | fits), target.offset + span,
                     concat("whether ", callee, " gets enough elements as ", quote(parameter.name)), describe,
                     takes(call, parameter), is_known});
}

/// PTX keeps a function's local arrays in one nameless object. Another address in it that is lent may start the next.
bool Demands::may_run_into_neighbour(const Pointer& loan, Term span) const {
  if (!llvm::isa_and_present<llvm::AllocaInst>(loan.region->object) || loan.region->object->hasName()) return false;
  for (const Call& call : trace_.calls)
    for (const auto& targets : call.loans)
      for (const Pointer& other : targets)
        if (other.region == loan.region &&
            !(less(loan.offset, other.offset) & less(other.offset, loan.offset + span)).is_false())
          return true;
  return false;
}

} // namespace ferrule::proof
