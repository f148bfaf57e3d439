#include "bindings/runtime/assumptions.hpp"

#include "abi/support/text.hpp"

#include <utility>

namespace ferrule {
namespace {

/// The environment of an `assume` clause: the launch's values, and the elements under test in the slots after them.
class WithElements : public Environment {
public:
  WithElements(const BoundArguments& bound, std::size_t slot, std::array<Integer, 2> elements)
      : bound_(bound), slot_(slot), elements_(elements) {}

  std::optional<Integer> value(std::size_t slot) const override {
    return slot >= slot_ ? elements_.at(slot - slot_) : bound_.value(slot);
  }
  std::optional<Integer> extent(std::size_t slot, std::size_t axis) const override { return bound_.extent(slot, axis); }
  std::optional<Integer> stride(std::size_t slot, std::size_t axis) const override { return bound_.stride(slot, axis); }
  std::optional<Integer> sm_count() const override { return bound_.sm_count(); }

private:
  const BoundArguments& bound_;
  std::size_t slot_;
  std::array<Integer, 2> elements_;
};

/// `index` counts the elements in row-major order, whatever the array's strides.
const char* element_at(const Argument& array, std::uint64_t index) {
  std::uint64_t offset = array.strides == nullptr ? index : 0;
  for (std::size_t axis = array.shape.size(); array.strides != nullptr && axis-- > 0; index /= array.shape[axis])
    offset += index % array.shape[axis] * array.strides[axis];
  return reinterpret_cast<const char*>(array.address + offset * array.size);
}

} // namespace

void check_assumptions(const LaunchPlan& plan, const BoundArguments& bound, std::span<const Argument> arguments) {
  for (const Assumption& assumption : plan.contract.assumptions) {
    const std::size_t slot = assumption.array.slot;
    const Argument& array = arguments[slot];
    if (array.kind != Argument::Kind::Array) continue;
    const Type& type = *plan.slots[slot].type;
    std::uint64_t count = 1;
    for (const std::int64_t extent : array.shape) count *= extent;
    const auto element = [&](std::uint64_t index) {
      return decode_integer({element_at(array, index), type.size}, type);
    };
    const auto spell = [&](std::uint64_t index) {
      return concat(assumption.array.name, '[', index, "] is ", to_string(element(index)));
    };
    const bool is_about_neighbours = assumption.elements.size() == 2;
    const auto meets_condition = [&](std::uint64_t index) {
      const WithElements values(bound, plan.slots.size(),
                                {element(index), is_about_neighbours ? element(index + 1) : 0});
      return !assumption.condition || evaluate(*assumption.condition, values) != 0;
    };
    const std::string condition = assumption.condition ? to_string(*assumption.condition) : "";
    if (assumption.kind == Assumption::Kind::All) {
      for (std::uint64_t index = 0; index + (is_about_neighbours ? 1 : 0) < count; ++index)
        if (!meets_condition(index))
          plan.refuse(is_about_neighbours ? concat("it assumes ", condition, " of any two neighbours, but ",
                                                   spell(index), " and ", spell(index + 1))
                                          : concat("it assumes ", condition, " of each element, but ", spell(index)),
                      slot);
      continue;
    }
    const bool is_distinct = assumption.kind == Assumption::Kind::Distinct;
    std::map<Integer, std::uint64_t> seen;
    std::optional<std::uint64_t> previous;
    for (std::uint64_t index = 0; index < count; ++index) {
      if (!meets_condition(index)) continue;
      const std::uint64_t other = is_distinct ? seen.try_emplace(element(index), index).first->second
                                              : std::exchange(previous, index).value_or(index);
      if (is_distinct ? other != index : element(other) > element(index))
        plan.refuse(concat("it assumes that ", quote(assumption.array.name), " is ",
                           is_distinct ? "distinct" : "ascending", condition.empty() ? "" : " where ", condition,
                           ", but ", spell(other), " and ", spell(index)),
                    slot);
    }
  }
}

} // namespace ferrule
