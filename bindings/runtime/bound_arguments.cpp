#include "bindings/runtime/bound_arguments.hpp"

#include "abi/support/text.hpp"
#include "abi/type_match.hpp"
#include "bindings/runtime/device.hpp"
#include "bindings/runtime/gpus.hpp"
#include "bindings/runtime/overlap.hpp"

#include <algorithm>
#include <utility>

namespace ferrule {
namespace {

using Kind = Argument::Kind;

constexpr Argument not_given;

/// The unit of TMA's addresses, strides and stores, in bytes.
constexpr std::uint64_t granule = 16;

/// Nothing if the argument has the type. Otherwise a detail for the error, which already names both types.
std::optional<std::string> mismatch(const Type& needed, const Argument& given) {
  if (given.type != nullptr) return find_mismatch(needed, *given.type);
  return needed.size == given.size ? std::nullopt : std::optional<std::string>("");
}

std::string spell_element(const Argument& array) {
  return array.type != nullptr ? to_string(*array.type) : "elements of " + plural(array.size, "byte");
}

std::string spell_memory(Place place) { return place == on_host ? "in host memory" : "on " + spell_place(place); }

bool is_dense(const Argument& array) {
  Integer expected = 1;
  for (std::size_t axis = array.shape.size(); array.strides != nullptr && axis-- > 0; expected *= array.shape[axis])
    if (array.shape[axis] > 1 && array.strides[axis] != expected) return false;
  return true;
}

/// True unless each axis's stride exceeds the whole span of the axes with smaller strides.
bool may_overlap_itself(const std::int64_t* shape, const std::int64_t* strides, std::size_t rank) {
  const auto step = [&](std::size_t axis) { return strides[axis] < 0 ? -Integer{strides[axis]} : strides[axis]; };
  for (std::size_t axis = 0; axis < rank; ++axis) {
    Integer span = 1;
    for (std::size_t other = 0; other < rank; ++other)
      if (std::pair(step(other), other) < std::pair(step(axis), axis)) span += step(other) * (shape[other] - 1);
    if (shape[axis] > 1 && step(axis) < span) return true;
  }
  return false;
}

} // namespace

// NOLINTNEXTLINE(performance-unnecessary-value-param): a reference would keep the hot path's numbers in memory
template <class... Parts> void BoundArguments::refuse(std::size_t slot, Parts... parts) const {
  plan_->refuse(concat(quote(plan_->name_of(slot)), ' ', parts...), slot);
}

std::int64_t BoundArguments::Slot::stride(std::size_t axis) const {
  if (strides != nullptr) return strides[axis];
  // This wraps only in an empty array.
  std::uint64_t product = 1;
  while (++axis < rank) product *= shape[axis];
  return static_cast<std::int64_t>(product);
}

BoundArguments::BoundArguments(const LaunchPlan& plan, std::span<const Argument> arguments,
                               const DeviceProperties& device)
    : plan_(&plan), arguments_(arguments), device_(device), slots_(plan.slots.size()), flat_(plan.flat_words) {
  if (arguments.size() > slots_.size())
    plan.refuse(
        concat("it takes ", plural(plan.contract.parameters.size(), "argument"), ", but is given ", arguments.size()));
  for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
    const Argument& argument = slot < arguments.size() ? arguments[slot] : not_given;
    const ArraySpec* array = plan.slots[slot].array;
    Slot& bound = slots_[slot];
    bound.is_known = false;
    bound.bits = 0;
    bound.source = no_source;
    bound.array = nullptr;
    if (argument.kind == Kind::NotGiven) continue;
    if (array == nullptr) {
      accept_value(slot, argument);
    } else if (argument.kind == Kind::Array) {
      accept_array(slot, argument);
    } else if (argument.kind == Kind::None && array->optional) {
      bound.value = bound.bits = 0;
      bound.is_known = true;
    } else {
      refuse(slot, "must be an array, but is given ", describe(argument));
    }
  }
  derive_sizes();
}

void BoundArguments::accept_value(std::size_t slot, const Argument& given) {
  const Type& type = *plan_->slots[slot].type;
  Slot& bound = slots_[slot];
  if (const auto bits = encode_scalar(given, type)) {
    bound.bits = *bits;
    bound.value = given.integer;
    bound.is_known = given.kind == Kind::Integer;
    return;
  }
  const auto detail = given.kind == Kind::Bytes ? mismatch(type, given) : "";
  if (detail) {
    const Parameter* parameter = plan_->slots[slot].parameter;
    refuse(slot, "must fit ", to_string(parameter != nullptr ? parameter->type : type), ", but is given ",
           describe(given), bound.source != no_source ? " by the shape of " + quote(plan_->name_of(bound.source)) : "",
           detail->empty() ? "" : ": " + *detail);
  }
  bound.is_known = type.is_integer() || type.is(ScalarClass::Boolean);
  if (!bound.is_known) return;
  bound.value = decode_integer({reinterpret_cast<const char*>(given.address), type.size}, type);
  if (type.is(ScalarClass::Boolean)) accept_value(slot, Argument::of(bound.value));
}

void BoundArguments::accept_array(std::size_t slot, const Argument& given) {
  const LaunchPlan::Slot& needed = plan_->slots[slot];
  if (given.type != needed.type)
    if (const auto detail = mismatch(needed.parameter->type, given))
      refuse(slot, "must hold ", to_string(needed.parameter->type), ", but holds ", spell_element(given),
             detail->empty() ? "" : ": " + *detail);
  Slot& bound = slots_[slot];
  bound.value = bound.bits = given.address;
  bound.is_known = true;
  bound.array = &given;
  bound.shape = given.shape.data();
  bound.strides = given.strides;
  bound.rank = given.shape.size();
  bound.count = 1;
  bool is_too_large = false;
  for (const std::int64_t extent : given.shape) {
    if (static_cast<std::uint64_t>(extent) > max_extent)
      refuse(slot, "must have extents from 0 to 2^48, but has shape ", spell_shape(given.shape));
    is_too_large |= __builtin_mul_overflow(bound.count, extent, &bound.count);
  }
  if (is_too_large && std::ranges::find(given.shape, 0) == given.shape.end())
    refuse(slot, "must have fewer than 2^63 elements, but has shape ", spell_shape(given.shape));
  if (needed.takes_any_shape && bound.rank != 1 && (bound.count == 0 || is_dense(given))) {
    bound.shape = &bound.count;
    bound.strides = nullptr;
    bound.rank = 1;
  }
  const std::size_t least = needed.array->extents.size() - (needed.array->flattens ? 1 : 0);
  if (needed.array->flattens ? bound.rank < least : bound.rank != least)
    refuse(slot, "must have ", needed.array->flattens ? "at least " : "", plural(least, "dimension"),
           ", but has shape ", spell_shape(given.shape));
  if (needed.array->flattens) flatten(slot);
}

void BoundArguments::flatten(std::size_t slot) {
  Slot& bound = slots_[slot];
  const std::size_t rank = plan_->slots[slot].array->extents.size();
  const std::size_t leading = bound.rank + 1 - rank;
  std::int64_t* shape = flat_.data() + plan_->slots[slot].flat_offset;
  std::int64_t* strides = shape + rank;
  Integer count = 1;
  strides[0] = 0;
  for (std::size_t axis = leading; axis-- > 0; count = std::min<Integer>(count * bound.shape[axis], max_extent + 1)) {
    if (bound.strides == nullptr || bound.shape[axis] == 1 || bound.count == 0) continue;
    if (count == 1) strides[0] = bound.strides[axis];
    if (bound.strides[axis] != strides[0] * count)
      refuse(slot, "has shape ", spell_shape(bound.array->shape), " and strides ", spell_strides(slot),
             ", so its leading dimensions cannot be taken as one");
  }
  if (count > max_extent) refuse(slot, "must have at most 2^48 rows, but has shape ", spell_shape(bound.array->shape));
  shape[0] = static_cast<std::int64_t>(count);
  std::copy_n(bound.shape + leading, rank - 1, shape + 1);
  if (bound.strides != nullptr) std::copy_n(bound.strides + leading, rank - 1, strides + 1);
  bound.shape = shape;
  bound.strides = bound.strides != nullptr ? strides : nullptr;
  bound.rank = rank;
}

// The stride of an axis with one element is arbitrary, so it counts only if nothing else gives a value.
void BoundArguments::derive_sizes() {
  bool has_skipped = true;
  for (const bool takes_arbitrary : {false, true}) {
    if (!std::exchange(has_skipped, false)) return;
    for (const auto& [array_slot, axis, name_slot, is_stride] : plan_->sources) {
      const Slot& array = slots_[array_slot];
      Slot& name = slots_[name_slot];
      if (name.is_known || array.array == nullptr) continue;
      if (is_stride && !takes_arbitrary && (array.shape[axis] == 1 || array.count == 0)) {
        has_skipped = true;
        continue;
      }
      const std::int64_t value = is_stride ? array.stride(axis) : array.shape[axis];
      name.value = value;
      name.is_known = true;
      name.source = array_slot;
    }
  }
}

std::optional<Integer> BoundArguments::value(std::size_t slot) const {
  return slots_[slot].is_known ? std::optional(slots_[slot].value) : std::nullopt;
}

std::optional<Integer> BoundArguments::extent(std::size_t slot, std::size_t axis) const {
  return slots_[slot].array != nullptr ? slots_[slot].shape[axis] : value(slot);
}

std::optional<Integer> BoundArguments::stride(std::size_t slot, std::size_t axis) const {
  return slots_[slot].array != nullptr ? slots_[slot].stride(axis) : value(slot);
}

std::string BoundArguments::explain(const Expression& expression) const {
  std::vector<std::string> facts;
  for_each_name(expression, [&](const Expression& name) {
    const Slot& bound = slots_[name.slot];
    if (!bound.is_known) return;
    const std::string fact =
        bound.array != nullptr
            ? concat(name.name, " is at 0x", std::hex, bound.bits)
            : concat(name.name, " = ", to_string(bound.value),
                     bound.source != no_source ? " from " + quote(plan_->name_of(bound.source)) : "");
    if (std::ranges::find(facts, fact) == facts.end()) facts.push_back(fact);
  });
  return facts.empty() ? "" : concat(" (", join(facts, ", "), ')');
}

std::string BoundArguments::spell_strides(std::size_t slot) const {
  std::vector<std::int64_t> strides(slots_[slot].rank);
  for (std::size_t axis = 0; axis < strides.size(); ++axis) strides[axis] = slots_[slot].stride(axis);
  return spell_shape(strides);
}

Integer BoundArguments::compute(const Expression& expression) const {
  try {
    if (const auto result = evaluate(expression, *this)) return *result;
  } catch (const Error& error) {
    plan_->refuse(error.diagnostics().front().headline + explain(expression));
  }
  for_each_name(expression, [&](const Expression& name) {
    if (!slots_[name.slot].is_known) plan_->refuse(quote(name.name) + " is not given, and no given array tells it");
  });
  plan_->refuse(quote(to_string(expression)) + " has no value");
}

std::vector<std::int64_t> BoundArguments::required_shape(std::size_t slot) const {
  std::vector<std::int64_t> shape;
  Integer bytes = plan_->slots[slot].type->size;
  for (const Size& size : plan_->slots[slot].array->extents) {
    if (!size) refuse(slot, "must be given, because the contract does not say how large it is");
    const Integer count = require(*size);
    bytes *= std::max<Integer>(count, 1);
    if (count < 0 || bytes >> 62 != 0) refuse(slot, "cannot have an extent of ", to_string(count), explain(*size));
    shape.push_back(static_cast<std::int64_t>(count));
  }
  return shape;
}

void BoundArguments::check_layout(std::size_t slot) {
  const LaunchPlan::Slot& needed = plan_->slots[slot];
  const Slot& array = slots_[slot];
  for (std::size_t axis = 0; axis < array.rank; ++axis)
    if (const Size& size = needed.array->extents[axis]; size && require(*size) != array.shape[axis])
      refuse(slot, "must have extent ", to_string(require(*size)), " on axis ", axis, explain(*size),
             ", but has shape ", spell_shape(array.array->shape));
  if (needed.access != Access::Read && !array.array->is_writable)
    refuse(slot, "is written, but the array is read-only");
  if (array.count == 0) return;
  if (array.strides != nullptr || !needed.array->strides.empty()) check_strides(slot);
  if ((array.bits & (needed.alignment - 1)) != 0)
    refuse(slot, "must be aligned to ", needed.alignment, " bytes, but is at 0x", std::hex, array.bits);
  check_memory(slot);
}

void BoundArguments::check_strides(std::size_t slot) const {
  const LaunchPlan::Slot& needed = plan_->slots[slot];
  const Slot& array = slots_[slot];
  const auto wanted = [&](std::size_t axis) -> Integer {
    if (needed.array->strides.empty()) return Slot{.shape = array.shape, .rank = array.rank}.stride(axis);
    const Size& size = needed.array->strides[axis];
    return size ? require(*size) : array.stride(axis);
  };
  for (std::size_t axis = 0; axis < array.rank; ++axis) {
    if (array.shape[axis] == 1 || wanted(axis) == array.stride(axis)) continue;
    std::vector<std::string> strides(array.rank);
    for (std::size_t each = 0; each < array.rank; ++each) strides[each] = to_string(wanted(each));
    refuse(slot, "must have strides [", join(strides, ", "), "], but has ", spell_strides(slot));
  }
  if ((needed.access == Access::Write || needed.access == Access::Mut) && array.strides != nullptr &&
      !needed.array->strides.empty() && may_overlap_itself(array.shape, array.strides, array.rank))
    refuse(slot, "is written, but its strides ", spell_strides(slot), " make its elements overlap");
}

void BoundArguments::check_memory(std::size_t slot) {
  Slot& array = slots_[slot];
  // In elements, from the first.
  Integer lowest = 0;
  Integer highest = array.strides == nullptr ? array.count - 1 : 0;
  for (std::size_t axis = 0; array.strides != nullptr && axis < array.rank; ++axis)
    (array.strides[axis] < 0 ? lowest : highest) += Integer{array.strides[axis]} * (array.shape[axis] - 1);
  const bool is_vast = (highest - lowest) >> 63 != 0;
  const Integer begin = is_vast ? 0 : array.value + lowest * array.array->size;
  const Integer end = is_vast ? 0 : array.value + (highest + 1) * array.array->size;
  if (array.bits == 0) refuse(slot, "has shape ", spell_shape(array.array->shape), ", but its address is null");
  if (begin <= 0 || end > max_integer)
    refuse(slot, "must lie in the address space, but has shape ", spell_shape(array.array->shape), " and strides ",
           spell_strides(slot));
  array.begin = static_cast<std::uint64_t>(begin);
  array.end = static_cast<std::uint64_t>(end);

  const Allocation allocation = array.array->place == unknown_place
                                    ? find_allocation(array.begin, array.end - array.begin)
                                    : Allocation{array.array->place};
  if (allocation.place != device_.place && (!allocation.unified_gpu || device_.place == on_host))
    refuse(slot, "must be ", spell_memory(device_.place), ", where the launch is, but is ",
           spell_memory(allocation.place));
  if (array.end > allocation.end)
    refuse(slot, "spans ", array.end - array.begin, " bytes, but its allocation ends after ",
           allocation.end - array.begin);
}

void BoundArguments::check_overlap() const {
  for (const auto& [first, second] : plan_->exclusive) {
    const Slot& left = slots_[first];
    const Slot& right = slots_[second];
    if (left.array == nullptr || right.array == nullptr || left.count == 0 || right.count == 0 ||
        left.end <= right.begin || right.end <= left.begin)
      continue;
    bool is_same = left.bits == right.bits && left.rank == right.rank && left.array->size == right.array->size;
    for (std::size_t axis = 0; is_same && axis < left.rank; ++axis)
      is_same =
          left.shape[axis] == right.shape[axis] && (left.shape[axis] == 1 || left.stride(axis) == right.stride(axis));
    if (is_same && plan_->contract.allows_inplace(first, second)) continue;
    OverlapSearch search;
    for (const Slot* array : {&left, &right})
      for (std::size_t axis = 0; axis < array->rank; ++axis)
        search.add_axis(array->shape[axis], Integer{array->stride(axis)} * array->array->size);
    const std::optional<bool> meet = search.run(right.end - 1 - left.begin, left.array->size + right.array->size);
    if (meet == false) continue;
    const std::size_t written = plan_->slots[first].access == Access::Read ? second : first;
    plan_->refuse(concat(quote(plan_->name_of(first)), " and ", quote(plan_->name_of(second)),
                         meet ? " overlap, and " : " cannot be shown not to overlap, and ",
                         quote(plan_->name_of(written)), " is written"),
                  written);
  }
}

inline std::array<std::uint32_t, 3> BoundArguments::launch_sizes(std::string_view clause,
                                                                 std::span<const Expression> sizes,
                                                                 const std::optional<std::int64_t>& given,
                                                                 Integer lowest,
                                                                 const std::array<Integer, 3>& highest) const {
  if (sizes.empty() && !given)
    plan_->refuse(concat("its contract has no ", quote(clause), " clause, so the caller must give that size"));
  std::array<std::uint32_t, 3> result = {1, 1, 1};
  for (std::size_t axis = 0; axis < std::max<std::size_t>(sizes.size(), 1); ++axis) {
    const Integer value = sizes.empty() ? *given : require(sizes[axis]);
    if (given && (*given != value || axis != 0))
      plan_->refuse(concat("its contract has a ", quote(clause), " clause, and the caller gives another size"));
    if (value < lowest || value > highest[axis])
      plan_->refuse(concat("the ", clause, " size must be from ", to_string(lowest), " to ", to_string(highest[axis]),
                           ", but is ", to_string(value), sizes.empty() ? "" : explain(sizes[axis])));
    result[axis] = static_cast<std::uint32_t>(value);
  }
  return result;
}

/// Most conditions compare one size with a limit, which is decided here without the general evaluator.
inline bool BoundArguments::is_false(const Expression& condition) const {
  if (condition.op == Operator::LessEqual && condition.operands[0].op == Operator::Name &&
      condition.operands[1].op == Operator::Constant) {
    const Slot& size = slots_[condition.operands[0].slot];
    return size.is_known && size.value > condition.operands[1].value;
  }
  return evaluate(condition, *this) == 0;
}

bool BoundArguments::may_suit(const LaunchPlan& sibling) const {
  if (const auto& shared = sibling.contract.shared;
      shared && shared->op == Operator::Constant && shared->value > device_.max_shared)
    return false;
  for (const auto* clauses : {&sibling.contract.conditions, &sibling.contract.requirements})
    for (const Expression& condition : *clauses)
      if (is_false(condition)) return false;
  for (const std::uint32_t slot : sibling.arrays) {
    const Slot& array = slots_[slot];
    if (array.array == nullptr || array.count == 0) continue;
    const ArraySpec& needed = *sibling.slots[slot].array;
    if ((array.bits & (sibling.slots[slot].alignment - 1)) != 0) return false;
    const auto differs = [](const Size& size, std::int64_t given) {
      return size && size->op == Operator::Constant && size->value != given;
    };
    for (std::size_t axis = 0; axis < array.rank; ++axis)
      if (differs(needed.extents[axis], array.shape[axis]) ||
          (!needed.strides.empty() && array.shape[axis] != 1 && differs(needed.strides[axis], array.stride(axis))))
        return false;
  }
  return true;
}

void BoundArguments::check_cluster(const LaunchShape& shape) const {
  if (device_.place != on_host && device_.architecture.number < 90)
    plan_->refuse(concat("it runs in clusters, which ", device_.name, " does not have"));
  for (std::size_t axis = 0; axis < shape.grid.size(); ++axis)
    if (shape.grid[axis] % shape.cluster[axis] != 0)
      plan_->refuse(concat("its grid of ", join(shape.grid, " x "), " is not made of whole clusters of ",
                           join(shape.cluster, " x ")));
}

LaunchShape BoundArguments::check(const LaunchOptions& options) {
  const Contract& contract = plan_->contract;
  for (std::size_t slot = 0; slot < contract.parameters.size(); ++slot) {
    if (slots_[slot].source != no_source) {
      accept_value(slot, Argument::of(slots_[slot].value));
    } else if (slot >= arguments_.size() || arguments_[slot].kind == Kind::NotGiven) {
      // A struct without fields, such as a functor, has nothing to give.
      const Parameter& parameter = contract.parameters[slot];
      if (parameter.array || !parameter.type.is(Type::Kind::Struct) || !parameter.type.fields.empty() ||
          parameter.type.size != 1)
        refuse(slot, "is not given");
      accept_value(slot, Argument::bytes(parameter.type, ""));
    }
  }
  for (const Expression& condition : contract.conditions)
    if (require(condition) == 0) plan_->refuse(concat("it is for when ", to_string(condition), explain(condition)));
  for (const std::uint32_t slot : plan_->arrays)
    if (slots_[slot].array != nullptr) check_layout(slot);
  check_overlap();
  for (const Expression& requirement : contract.requirements)
    if (require(requirement) == 0) plan_->refuse(concat("it requires ", to_string(requirement), explain(requirement)));

  std::optional<std::int64_t> grid = options.grid;
  if (grid && *grid > 0 && *grid <= max_grid_shape[0]) *grid *= plan_->blocks_per_program;
  LaunchShape shape{launch_sizes("grid", contract.grid, grid, 0, max_grid_shape),
                    launch_sizes("block", contract.block, options.block, 1, max_block_shape)};
  if (shape.threads_per_block() > max_block_threads)
    plan_->refuse(concat("a block has at most ", max_block_threads, " threads, but this one would have ",
                         shape.threads_per_block()));
  if (shape.blocks() > max_grid_blocks)
    plan_->refuse(concat("a grid has at most 2^48 blocks, but this one would have ", shape.blocks()));
  if (contract.shared || options.shared || plan_->body.uses_dynamic_shared)
    shape.shared =
        launch_sizes("shared", contract.shared ? std::span(&*contract.shared, 1) : std::span<const Expression>(),
                     options.shared, 0, {device_.max_shared})[0];
  shape.cluster = plan_->cluster;
  shape.is_cooperative = contract.is_cooperative;
  shape.overlaps_launches = plan_->body.overlaps_launches;
  if (shape.cluster[0] != 0) check_cluster(shape);
  return shape;
}

const void* BoundArguments::physical_value(const RecipeStep& step, std::uint64_t& word) const {
  if (step.kind == RecipeStep::Kind::Argument || step.kind == RecipeStep::Kind::Field) {
    const std::size_t slot = step.value.slot;
    const bool has_bytes = slot < arguments_.size() && arguments_[slot].kind == Kind::Bytes;
    return reinterpret_cast<const char*>(has_bytes ? arguments_[slot].address : address_of(&slots_[slot].bits)) +
           step.offset;
  }
  if (step.is_map()) return nullptr;
  const Integer number = require(step.value);
  const auto bits = encode_scalar(Argument::of(number), step.type);
  if (!bits)
    plan_->refuse(concat(quote(to_string(step.value)), " must fit ", to_string(step.type), ", but is ",
                         to_string(number), explain(step.value)));
  word = *bits;
  return &word;
}

std::optional<std::uint64_t> BoundArguments::ragged_output_row(std::size_t slot) const {
  const auto mapped = plan_->slots[slot].access != Access::Read ? map_for_loads(slot) : std::nullopt;
  const std::uint64_t bytes = mapped ? mapped->extents[0] * mapped->element->size : 0;
  return bytes % granule != 0 ? std::optional(bytes) : std::nullopt;
}

std::optional<MappedArray> BoundArguments::map_array(std::size_t slot) const {
  return ragged_output_row(slot) ? std::nullopt : map_for_loads(slot);
}

std::optional<MappedArray> BoundArguments::map_for_loads(std::size_t slot) const {
  constexpr Integer stride_limit = Integer{1} << 40;
  const Slot& array = slots_[slot];
  if (array.array == nullptr || array.count == 0 || array.bits % granule != 0 || array.rank > max_tensor_map_rank)
    return std::nullopt;
  MappedArray mapped{array.bits, plan_->slots[slot].type, static_cast<std::uint32_t>(array.rank)};
  for (std::size_t place = 0; place < array.rank; ++place) {
    const std::size_t axis = array.rank - 1 - place;
    const bool is_single = array.shape[axis] == 1;
    const Integer bytes = is_single ? Integer{granule} : Integer{array.stride(axis)} * array.array->size;
    const bool fits =
        place == 0 ? is_single || array.stride(axis) == 1 : bytes >= 0 && bytes < stride_limit && bytes % granule == 0;
    if (!fits || array.shape[axis] > max_tensor_map_extent) return std::nullopt;
    mapped.extents[place] = array.shape[axis];
    mapped.strides[place] = static_cast<std::uint64_t>(bytes);
  }
  return mapped;
}

MemoryUse* BoundArguments::list_uses(MemoryUse* uses) const {
  for (const std::uint32_t slot : plan_->arrays)
    if (const Slot& array = slots_[slot]; array.array != nullptr && array.count != 0)
      *uses++ = {array.begin, array.end, plan_->slots[slot].access != Access::Read};
  return uses;
}

} // namespace ferrule
