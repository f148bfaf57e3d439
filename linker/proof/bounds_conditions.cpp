#include "linker/proof/bounds_conditions.hpp"

#include "linker/proof/smt/machine.hpp"
#include "linker/report/wording.hpp"

#include <llvm/Transforms/Utils/Local.h>

namespace ferrule::proof {
namespace {

std::string spell(Term term) { return term.constant() ? to_string(*term.constant()) : "?"; }

bool is_stated(const Parameter& parameter) {
  return llvm::all_of(llvm::concat<const Size>(parameter.array->extents, parameter.array->strides),
                      [](const Size& size) { return size.has_value(); });
}

/// A library need not write all that it may, and a load whose value is not used will hardly run.
bool is_exact(const SymbolicAccess& access) {
  return !llvm::isInstructionTriviallyDead(access.instruction) && direct_callee(*access.instruction) == nullptr;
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

VerificationCondition BoundsConditions::inside(const SymbolicAccess& access, Term offset) {
  const Region& region = *access.region;
  const Layout layout = region.layout->substituted(known_);
  const std::string name = describe(function_, region.object);
  const auto spell_fault = [=, this, &access] {
    const Integer start = offset.constant().value_or(0);
    const Integer size = layout.axes[0].extent.constant().value_or(0);
    const Integer stray = layout.is_dense() && start >= 0 ? std::max(start, size) : start;
    std::string text =
        concat(writes(access.kind) ? "writes " : "reads ", spell_element(context_, *access.region, stray));
    if (layout.is_present.is_false()) return text + ", which is absent";
    if (!layout.is_dense()) return text + ", counted from its start, which is none of its elements";
    const bool has_elements = access.region->slot || access.region->element > 1;
    return concat(text, ", which has ", plural(size / access.region->element, has_elements ? "element" : "byte"));
  };
  return {access.instruction,
          access.path_condition,
          layout.contains_exactly(offset, access.bytes),
          offset,
          concat("whether ", noun(access.kind), " stays inside ", name),
          spell_fault,
          declaration(region),
          is_exact(access) && region.is_stated,
          layout.is_dense() ? std::nullopt : std::optional(layout.is_beyond(offset))};
}

VerificationCondition BoundsConditions::aligned(const SymbolicAccess& access) {
  VerificationCondition condition =
      aligned(*access.instruction, access.path_condition, *access.region, access.offset, access.align, "an access");
  condition.can_be_certain &= is_exact(access);
  return condition;
}

std::optional<VerificationCondition> BoundsConditions::has_legal_size(const SymbolicAccess& access) {
  if (access.completion == Completion::Now || access.part == SymbolicAccess::by_descriptor) return std::nullopt;
  const Effects effects = effects_of(*access.instruction);
  const MemoryAccess& own = effects.accesses[access.part];
  if (own.length == nullptr) return std::nullopt;
  const bool is_bulk = effects.operation == Operation::BulkCopy;
  const std::string rule = is_bulk ? concat("a multiple of ", own.align) : concat("at most ", own.bytes);
  const Term bytes = access.bytes;
  return VerificationCondition{access.instruction,
                               access.path_condition,
                               is_bulk ? is_zero(remainder(bytes, own.align)) : non_negative(-bytes + own.bytes),
                               bytes,
                               "whether the size of a copy is " + rule,
                               [=] { return concat("copies ", spell(bytes), " bytes, where the size must be ", rule); },
                               {},
                               bytes.constant().has_value()};
}

VerificationCondition BoundsConditions::inside_field(const SymbolicAccess& access,
                                                     llvm::ArrayRef<FieldOffset> choices) {
  Term holds = context_.terms.truth(false);
  for (const FieldOffset& field : choices)
    holds |= Layout::of_bytes(context_.terms.constant(field.size)).contains(field.offset, access.bytes);
  const FieldOffset field = choices.front();
  const std::string name = concat("an array field of ", describe(function_, access.region->object));
  const auto spell_fault = [=, &access] {
    const Integer start = field.offset.constant().value_or(0);
    return concat(writes(access.kind) ? "writes" : "reads", " byte ",
                  to_string(start < 0 ? start : std::max<Integer>(start, field.size)), " of ", name, ", which has ",
                  plural(field.size, "byte"));
  };
  // Libraries take an array of such structs for one long array.
  const bool is_harmful = field.has_neighbours && choices.size() == 1;
  return {access.instruction,
          access.path_condition,
          holds,
          field.offset,
          concat("whether ", noun(access.kind), " stays inside ", name),
          spell_fault,
          declaration(*access.region),
          is_exact(access) && is_harmful};
}

std::optional<VerificationCondition> BoundsConditions::inside_borrow(const SymbolicAccess& access, const Call& call) {
  Scope scope(call.callee->contract, call.arguments, context_.terms);
  Term holds = context_.terms.truth(false);
  const Parameter* borrowed = nullptr;
  for (const auto& [slot, parameter, targets] : llvm::enumerate(call.callee->contract.parameters, call.borrows)) {
    for (const Pointer& target : targets) {
      if (target.region != access.region) continue;
      if (!is_stated(parameter)) return std::nullopt;
      const auto [offset, fits] = without_wraps(reduce(access.offset - target.offset, 64));
      const Layout layout = scope.layout(slot);
      holds |= target.condition & (layout.is_dense() ? layout.contains(access.offset - target.offset, access.bytes)
                                                     : fits & layout.contains_exactly(offset, access.bytes));
      borrowed = &parameter;
    }
  }
  if (borrowed == nullptr) return std::nullopt;
  const std::string borrow = concat("what ", quote(call.callee->contract.name), " is given as ", quote(borrowed->name));
  return VerificationCondition{access.instruction,
                               access.path_condition,
                               holds,
                               access.offset,
                               concat("whether ", noun(access.kind), " stays inside ", borrow),
                               [=, this, &access] {
                                 return concat(
                                     writes(access.kind) ? "writes " : "reads ",
                                     spell_element(context_, *access.region, access.offset.constant().value_or(0)),
                                     ", which is outside ", borrow);
                               },
                               takes(call, *borrowed),
                               is_exact(access) && access.offset.constant()};
}

std::vector<VerificationCondition> BoundsConditions::of(const Call& call) {
  const Contract& contract = call.callee->contract;
  Scope scope(contract, call.arguments, context_.terms);
  std::vector<VerificationCondition> conditions;
  for (const Expression& requirement : contract.requirements) {
    std::vector<std::string> values;
    for_each_name(requirement, [&](const Expression& name) {
      const std::string value = concat(name.name, " = ", spell(scope.value(name)));
      if (!contract.parameters[name.slot].array && !llvm::is_contained(values, value)) values.push_back(value);
    });
    const std::string text = concat("calls ", quote(contract.name), values.empty() ? "" : " with ", join(values, ", "),
                                    ", but it requires ", to_string(requirement));
    const Term holds = scope.holds(requirement);
    conditions.push_back(
        {call.marker,
         call.path_condition,
         holds,
         holds,
         concat("whether ", quote(contract.name), " gets ", to_string(requirement), ", as it requires"),
         [text] { return std::string(text); },
         {requirement.location, "the requirement"}});
  }
  for (const auto& [slot, parameter, targets] : llvm::enumerate(contract.parameters, call.borrows))
    if (parameter.array && is_stated(parameter))
      for (const Pointer& target : targets) add_borrow(call, scope, slot, target, conditions);
  return conditions;
}

std::vector<VerificationCondition> BoundsConditions::at(const llvm::Instruction& instruction) {
  std::vector<VerificationCondition> conditions;
  for (const Call& call : trace_.calls)
    if (call.marker == &instruction) llvm::append_range(conditions, of(call));
  for (const SymbolicAccess& access : trace_.accesses) {
    if (access.instruction != &instruction) continue;
    if (access.region == nullptr && access.offset.constant())
      conditions.push_back({&instruction, access.path_condition, context_.terms.truth(false), access.offset, "",
                            [&] { return concat(verb(access.kind), " a null pointer"); }});
    if (access.region == nullptr) continue;
    if (access.region->layout) conditions.push_back(inside(access, as_signed(access.offset, 64)));
    conditions.push_back(aligned(access));
    if (auto condition = has_legal_size(access)) conditions.push_back(*condition);
    for (const auto& choices : access.fields) conditions.push_back(inside_field(access, choices));
    for (const std::size_t call : access.calls)
      if (auto condition =
              trace_.calls[call].callee->has_stated_contract ? inside_borrow(access, trace_.calls[call]) : std::nullopt)
        conditions.push_back(*condition);
  }
  return conditions;
}

Note BoundsConditions::declaration(const Region& region) const {
  if (!region.slot) return {};
  const Parameter& parameter = function_.contract.parameters[*region.slot];
  return {parameter.location, concat(quote(function_.contract.name), " has ", to_string(parameter))};
}

VerificationCondition BoundsConditions::aligned(const llvm::Instruction& instruction, Term path_condition,
                                                const Region& region, Term offset, std::uint64_t align,
                                                const std::string& what) {
  const Term place = region.align >= align ? offset : known_(region.base) + offset;
  const std::string name = describe(function_, region.object);
  return {
      &instruction,
      path_condition,
      is_zero(remainder(place, align)),
      offset,
      concat("whether ", what, " to ", name, " is aligned to ", align, " bytes",
             region.align < align ? concat("; ", name, " is aligned only to ", region.align) : ""),
      [=] { return concat("needs ", align, "-byte alignment for ", what, " at byte ", spell(offset), " of ", name); },
      declaration(region),
      offset.constant().has_value()};
}

void BoundsConditions::add_borrow(const Call& call, Scope& scope, std::size_t slot, const Pointer& target,
                                  std::vector<VerificationCondition>& conditions) {
  const Parameter& parameter = call.callee->contract.parameters[slot];
  const Layout borrowed = scope.layout(slot);
  Term is_empty = ~borrowed.is_present;
  Term holds = context_.terms.truth(true);
  for (std::size_t axis = 0; axis < parameter.array->extents.size(); ++axis) {
    holds &= implies(borrowed.is_present, non_negative(scope.extent(slot, axis)));
    is_empty |= is_zero(scope.extent(slot, axis));
  }
  Term span = borrowed.axes.back().extent;
  Term fits = context_.terms.truth(target.region != nullptr && target.region->layout);
  for (const Layout::Axis& axis : llvm::drop_end(borrowed.axes)) {
    span = span + (axis.extent - 1) * axis.stride;
    fits &= non_negative(axis.stride);
  }
  std::string given = "null";
  Term room;
  if (!fits.is_false()) {
    const Layout ours = target.region->layout->substituted(known_);
    Term inside = ours.contains(target.offset, span);
    if (ours.axes.size() == borrowed.axes.size() && !ours.is_dense()) inside |= is_part(borrowed, target.offset, ours);
    fits &= inside;
    room = ours.is_dense() ? ours.axes[0].extent - target.offset : Term();
    given = concat("from ", spell_element(context_, *target.region, target.offset.constant().value_or(0)));
    conditions.push_back(aligned(*call.marker, call.path_condition & target.condition & ~is_empty, *target.region,
                                 target.offset, parameter.alignment(),
                                 concat(quote(parameter.name), " of ", quote(call.callee->contract.name))));
  }
  const std::string callee = quote(call.callee->contract.name);
  if (target.region != nullptr && may_run_into_neighbour(target, span))
    conditions.push_back({call.marker,
                          call.path_condition,
                          context_.terms.truth(false),
                          span,
                          concat("whether ", callee, " runs past ", quote(parameter.name), " into another local array"),
                          {},
                          {},
                          false});
  const auto spell_fault = [=, &parameter] {
    return concat(
        "passes ", callee, ' ', spell(quotient(span, parameter.type.size)),
        span.constant() == parameter.type.size ? " element as " : " elements as ", quote(parameter.name), ", ", given,
        room && room.constant() ? concat(", where there are ", spell(quotient(room, parameter.type.size))) : "");
  };
  const bool is_known = target.region != nullptr ? room && target.region->is_stated && target.offset.constant()
                                                 : target.offset.constant() == 0;
  conditions.push_back({call.marker, call.path_condition & target.condition, holds & (is_empty | fits),
                        target.offset + span,
                        concat("whether ", callee, " gets enough elements as ", quote(parameter.name)), spell_fault,
                        takes(call, parameter), is_known});
}

/// PTX keeps a function's local arrays in one nameless object. Another address in it that is borrowed may start the
/// next.
bool BoundsConditions::may_run_into_neighbour(const Pointer& borrow, Term span) const {
  if (!llvm::isa_and_present<llvm::AllocaInst>(borrow.region->object) || borrow.region->object->hasName()) return false;
  for (const Call& call : trace_.calls)
    for (const auto& targets : call.borrows)
      for (const Pointer& other : targets)
        if (other.region == borrow.region &&
            !(less(borrow.offset, other.offset) & less(other.offset, borrow.offset + span)).is_false())
          return true;
  return false;
}

bool is_inside_on_each_axis(ProofContext& context, const SymbolicAccess& access, Term offset, Term path_condition) {
  const Layout layout = context.launch.declared_layout(*access.region);
  const auto [plain, fits] = without_wraps(offset);
  Term known = layout.contains(plain, access.bytes);
  if (!context.rules_out(~known, path_condition)) return false;
  // These follow for an access of at least one byte, and leave the solver no product to reason about.
  for (const auto& [axis, index] : llvm::zip(layout.axes, layout.indices(plain)))
    known &= implies(non_negative(axis.stride) & non_negative(access.bytes - 1),
                     non_negative(index * axis.stride) & at_most((index + 1) * axis.stride, axis.extent * axis.stride));
  return context.rules_out(~fits & known, path_condition);
}

std::string spell_element(ProofContext& context, const Region& region, Integer offset) {
  const std::string name = describe(context.function, region.object);
  if (region.element == 1 && !region.slot) return concat("byte ", to_string(offset), " of ", name);
  return concat("index ", to_string(floor_divide(offset, region.element)), " of ", name);
}

} // namespace ferrule::proof
