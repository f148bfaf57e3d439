// The checks read an argument's kind, type, shape and strides, and those bits of its value or address that the contract
// depends on (`LaunchPlan::Slot::significant_bits`). If all of these equal an entry's, only the arrays' positions are
// left to check: none may wrap around the address space, and two that must not overlap either have disjoint ranges or
// are exactly as far apart as when the entry was recorded.
#include "bindings/runtime/launch_cache.hpp"

#include "bindings/runtime/bound_arguments.hpp"

#include <algorithm>
#include <cstring>

namespace ferrule {
namespace {

using Kind = Argument::Kind;

bool can_be_cached(const Argument& given, const LaunchPlan::Slot& needed) {
  // Types are compared by address, and only the plan's own are sure to live until the next launch.
  const bool has_lasting_type = given.type == nullptr || given.type == needed.type;
  if (given.kind == Kind::Bytes)
    return has_lasting_type && (needed.type->is_aggregate() || needed.type->is(ScalarClass::Float));
  if (given.kind != Kind::Array) return true;
  return has_lasting_type && given.place != unknown_place && std::ranges::count(given.shape, 0) == 0;
}

} // namespace

inline bool LaunchCacheEntry::Slot::matches_array(const Argument& other, const LaunchPlan::Slot& needed) {
  if (other.type != given.type || other.size != given.size || other.place != given.place ||
      other.is_writable != given.is_writable || other.shape.size() != given.shape.size() ||
      (other.strides == nullptr) != (given.strides == nullptr) ||
      ((other.address ^ given.address) & needed.significant_bits) != 0)
    return false;
  for (std::size_t axis = 0; axis < given.shape.size(); ++axis)
    if (other.shape[axis] != given.shape[axis] ||
        (given.strides != nullptr && other.strides[axis] != given.strides[axis]))
      return false;
  bits = other.address;
  use->begin = recorded_use.begin + (bits - given.address);
  use->end = recorded_use.end + (bits - given.address);
  return use->begin != 0 && use->begin <= bits && bits < use->end;
}

bool LaunchCacheEntry::matches(std::span<const Argument> arguments, const LaunchOptions& options) {
  if (arguments.size() != count_ || options != options_) return false;
  const LaunchPlan& plan = *plan_;
  for (std::size_t index = 0; index < count_; ++index) {
    const Argument& other = arguments[index];
    const LaunchPlan::Slot& needed = plan.slots[index];
    Slot& slot = slots_[index];
    if (other.kind != slot.given.kind) return false;
    if (other.kind == Kind::Array) {
      if (!slot.matches_array(other, needed)) return false;
    } else if (other.kind == Kind::Bytes) {
      if (other.type != slot.given.type || other.size != slot.given.size) return false;
      std::memcpy(slot.bytes.data(), reinterpret_cast<const void*>(other.address), slot.bytes.size());
    } else if (other.kind == Kind::Integer || other.kind == Kind::Real) {
      const auto bits = encode_scalar(other, *needed.type);
      if (!bits || (needed.significant_bits != 0 && other.integer != slot.given.integer)) return false;
      slot.bits = *bits;
    }
  }
  for (const auto& [first, second] : plan.exclusive) {
    const Slot& left = slots_[first];
    const Slot& right = slots_[second];
    if (left.use != nullptr && right.use != nullptr && left.use->begin < right.use->end &&
        right.use->begin < left.use->end && left.bits - right.bits != left.given.address - right.given.address)
      return false;
  }
  return true;
}

bool LaunchCacheEntry::record(const LaunchPlan& plan, std::span<const Argument> arguments, const LaunchOptions& options,
                              const BoundArguments& bound, const LaunchShape& shape) {
  if (plan.scratch_count != 0 || plan.tensor_map_count != 0) return false;
  for (std::size_t index = 0; index < arguments.size(); ++index)
    if (!can_be_cached(arguments[index], plan.slots[index])) return false;

  count_ = ~std::size_t{0};
  uses_.resize(plan.arrays.size());
  uses_.resize(bound.list_uses(uses_.data()) - uses_.data());
  slots_.resize(plan.slots.size());
  MemoryUse* next_use = uses_.data();
  for (std::size_t index = 0; index < slots_.size(); ++index) {
    Slot& slot = slots_[index];
    const Argument given = index < arguments.size() ? arguments[index] : Argument();
    slot.given = given;
    slot.bits = bound.bits(index);
    slot.bytes.resize(given.kind == Kind::Bytes ? plan.slots[index].type->size : 0);
    slot.use = given.kind == Kind::Array ? next_use++ : nullptr;
    if (slot.use == nullptr) continue;
    slot.recorded_use = *slot.use;
    slot.sizes.assign(given.shape.begin(), given.shape.end());
    if (given.strides != nullptr) {
      slot.sizes.insert(slot.sizes.end(), given.strides, given.strides + given.shape.size());
      slot.given.strides = slot.sizes.data() + given.shape.size();
    }
    slot.given.shape = {slot.sizes.data(), given.shape.size()};
  }

  words_.resize(plan.recipe.size());
  parameters_.resize(plan.recipe.size());
  for (std::size_t index = 0; const RecipeStep& step : plan.recipe) {
    void*& parameter = parameters_[index];
    parameter = const_cast<void*>(bound.physical_value(step, words_[index++]));
    if (step.kind != RecipeStep::Kind::Argument && step.kind != RecipeStep::Kind::Field) continue;
    Slot& slot = slots_[step.value.slot];
    parameter = (slot.bytes.empty() ? reinterpret_cast<char*>(&slot.bits) : slot.bytes.data()) + step.offset;
  }
  plan_ = &plan;
  options_ = options;
  shape_ = shape;
  count_ = arguments.size();
  return true;
}

LaunchCacheEntry* LaunchCache::find(std::span<const Argument> arguments, const LaunchOptions& options) {
  for (std::size_t tried = 0; tried < entries_.size(); ++tried, last_found_ = (last_found_ + 1) % entries_.size())
    if (entries_[last_found_].matches(arguments, options)) return &entries_[last_found_];
  return nullptr;
}

LaunchCacheEntry* LaunchCache::add(const LaunchPlan& plan, std::span<const Argument> arguments,
                                   const LaunchOptions& options, const BoundArguments& bound,
                                   const LaunchShape& shape) {
  if (!entries_[oldest_].record(plan, arguments, options, bound, shape)) return nullptr;
  last_found_ = oldest_;
  oldest_ = (oldest_ + 1) % entries_.size();
  return &entries_[last_found_];
}

} // namespace ferrule
