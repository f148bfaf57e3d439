#include "bindings/runtime/launch_plan.hpp"

#include "abi/support/text.hpp"
#include "abi/type_match.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace ferrule {
namespace {

/// A proof that a counter's tickets differ counts on no float atomic's changing it.
bool may_overlap(const Parameter& a, const Parameter& b) {
  return may_share(a.access(), b.access()) && (a.access() != Access::Atomic || to_string(a.type) == to_string(b.type));
}

} // namespace

LaunchPlan::LaunchPlan(const Body& body, std::string_view ptx)
    : body(body), contract(body.contract), recipe(contract.effective_recipe()) {
  for (const Parameter& parameter : contract.parameters) {
    const auto slot = static_cast<std::uint32_t>(slots.size());
    const Type& inner = unwrap(parameter.type);
    const ArraySpec* array = parameter.array ? &*parameter.array : nullptr;
    slots.push_back({&parameter, array, inner.is(Type::Kind::Scalar) ? &scalar_type(inner.scalar) : &inner,
                     parameter.alignment(), parameter.access(),
                     array != nullptr && array->extents.size() == 1 && !array->extents[0] && array->strides.empty(),
                     array != nullptr ? parameter.alignment() - 1 : 0, static_cast<std::uint32_t>(flat_words)});
    if (array == nullptr) continue;
    if (array->flattens) flat_words += 2 * array->extents.size();
    for (const bool is_stride : {false, true})
      for (std::uint32_t axis = 0; const Size& size : is_stride ? array->strides : array->extents) {
        if (size && size->op == Operator::Name)
          sources.push_back({slot, axis, static_cast<std::uint32_t>(size->slot), is_stride});
        ++axis;
      }
    for (const std::uint32_t other : arrays)
      if (!may_overlap(contract.parameters[other], parameter)) exclusive.push_back({other, slot});
    arrays.push_back(slot);
  }
  slots.resize(slots.size() + contract.bound_names.size(), {.type = &scalar_type(Scalar::I64)});
  if (std::ranges::count(recipe, RecipeStep::Kind::Struct, &RecipeStep::kind) != 0)
    throw Error("the module is damaged: a recipe fills a struct");
  scratch_count = std::ranges::count(recipe, RecipeStep::Kind::Scratch, &RecipeStep::kind);
  tensor_map_count = std::ranges::count_if(recipe, &RecipeStep::is_map);
  find_descriptor_outputs(ptx);
  if (const auto sizes = constant_shape(contract.cluster))
    std::ranges::transform(*sizes, cluster.begin(), [](Integer size) { return static_cast<std::uint32_t>(size); });
  if (const Constant* blocks = contract.find_option("num_ctas");
      blocks != nullptr && evaluate(blocks->value) == cluster[0])
    blocks_per_program = std::max(cluster[0], 1U);

  for (const std::uint32_t slot : arrays)
    for (const auto* sizes : {&slots[slot].array->extents, &slots[slot].array->strides})
      for (const Size& size : *sizes)
        if (size) note_significant_bits(*size);
  for (const auto* clause :
       {&contract.block, &contract.grid, &contract.requirements, &contract.conditions, &contract.preferences})
    for (const Expression& expression : *clause) note_significant_bits(expression);
  if (contract.cost) note_significant_bits(*contract.cost);
  if (contract.shared) note_significant_bits(*contract.shared);
  for (const RecipeStep& step : recipe)
    if (step.kind != RecipeStep::Kind::Argument && step.kind != RecipeStep::Kind::Field)
      note_significant_bits(step.value);
}

void LaunchPlan::find_descriptor_outputs(std::string_view ptx) {
  // Triton makes a descriptor in scratch memory. Its code does not say for which array, so any output that has the
  // rank of one of its stores, as far as vectors and the rest differ, is taken to be that one.
  std::string_view code;
  if (const std::size_t start = scratch_count != 0 ? ptx.find(concat(".entry ", body.entry, '(')) : std::string::npos;
      start != std::string::npos)
    code = ptx.substr(start, ptx.find(".entry ", start + 1) - start);
  const auto has = [&](const std::string& text) { return code.find(text) != std::string::npos; };
  const auto stores = [&](int rank) { return has(concat(".bulk.tensor.", rank, "d.global.")); };
  const bool makes_descriptors = has("tensormap.replace");
  const bool stores_vectors = makes_descriptors && stores(1);
  const bool stores_matrices = makes_descriptors && std::ranges::any_of(std::array{2, 3, 4, 5}, stores);
  for (const std::uint32_t slot : arrays) {
    const bool is_described = std::ranges::any_of(recipe, [&](const RecipeStep& step) {
      return step.kind == RecipeStep::Kind::Descriptor && std::cmp_equal(step.value.slot, slot);
    });
    if (slots[slot].access != Access::Read &&
        (is_described || (slots[slot].array->extents.size() == 1 ? stores_vectors : stores_matrices))) {
      descriptor_outputs.push_back(slot);
      // A misaligned array has no descriptor, so these bits decide which body runs.
      slots[slot].significant_bits |= 15;
    }
  }
}

void LaunchPlan::note_significant_bits(const Expression& expression) {
  const Operator op = expression.op;
  std::span operands = expression.operands;
  if (op == Operator::Name) {
    slots[expression.slot].significant_bits = ~std::uint64_t{0};
  } else if (op == Operator::Present || op == Operator::Extent || op == Operator::Stride) {
    operands = operands.subspan(1);
  } else if (op == Operator::Aligned && operands[1].op == Operator::Constant &&
             std::has_single_bit(static_cast<std::uint64_t>(operands[1].value))) {
    slots[operands[0].slot].significant_bits |= static_cast<std::uint64_t>(operands[1].value) - 1;
    return;
  }
  for (const Expression& operand : operands) note_significant_bits(operand);
}

void group_into_families(std::span<LaunchPlan> bodies) {
  const auto are_alike = [](const LaunchPlan::Slot& left, const LaunchPlan::Slot& right) {
    const auto form = [](const ArraySpec* array) {
      return array != nullptr ? std::tuple(array->extents.size(), array->flattens, array->optional)
                              : std::tuple<std::size_t, bool, bool>();
    };
    return left.type == right.type && left.takes_any_shape == right.takes_any_shape &&
           form(left.array) == form(right.array);
  };
  std::vector<std::uint64_t> significant;
  for (LaunchPlan& body : bodies) {
    const auto first = std::ranges::find_if(bodies, [&](const LaunchPlan& other) {
      return other.sources == body.sources && std::ranges::equal(other.slots, body.slots, are_alike);
    });
    body.family = first - bodies.begin();
    significant.resize(std::max(significant.size(), body.slots.size()));
    for (std::size_t slot = 0; slot < body.slots.size(); ++slot) significant[slot] |= body.slots[slot].significant_bits;
  }
  const bool is_ranked = std::ranges::any_of(
      bodies, [](const LaunchPlan& body) { return body.contract.cost || !body.contract.preferences.empty(); });
  for (LaunchPlan& body : bodies) {
    body.is_ranked = is_ranked;
    for (std::size_t slot = 0; slot < body.slots.size(); ++slot) body.slots[slot].significant_bits = significant[slot];
  }
}

const std::string& LaunchPlan::name_of(std::size_t slot) const {
  const std::size_t count = contract.parameters.size();
  return slot < count ? contract.parameters[slot].name : contract.bound_names[slot - count];
}

void LaunchPlan::refuse(const std::string& cause, std::optional<std::size_t> slot) const {
  std::vector<Note> notes;
  if (slot && slots[*slot].parameter != nullptr)
    notes.push_back({{}, "the contract says " + to_string(*slots[*slot].parameter)});
  throw Error(concat("cannot launch ", quote(readable_name(contract.name)), ": ", cause), std::move(notes));
}

} // namespace ferrule
