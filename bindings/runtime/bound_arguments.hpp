// Checks one launch's arguments against a kernel's contract. C++, Python and the command line all come through here.
#pragma once

#include "bindings/runtime/launch_plan.hpp"
#include "bindings/runtime/small_array.hpp"

namespace ferrule {

/// Every refusal names the kernel, the argument, what was needed and what was given. Only a refusal allocates.
class BoundArguments final : public Environment {
public:
  /// `arguments` are indexed by slot, and missing ones count as not given. This derives the sizes that the given arrays
  /// imply. The arguments must outlive it.
  BoundArguments(const LaunchPlan& plan, std::span<const Argument> arguments, const DeviceProperties& device);

  /// The shape that an array which was not given must have.
  std::vector<std::int64_t> required_shape(std::size_t slot) const;

  /// A quick filter: false if this other body of the same family is sure to refuse the arguments.
  bool may_suit(const LaunchPlan& sibling) const;
  /// Switches to that body, and keeps the sizes that were derived.
  void adopt(const LaunchPlan& sibling) { plan_ = &sibling; }

  /// Checks everything, and computes the launch's shape.
  LaunchShape check(const LaunchOptions& options);

  // After the check:

  /// Where a physical parameter's bytes are, which may be in `word`. For Scratch: its size for one block.
  /// Null for a TensorMap.
  const void* physical_value(const RecipeStep& step, std::uint64_t& word) const;
  /// A scalar as the kernel gets it, or an array's address.
  std::uint64_t bits(std::size_t slot) const { return slots_[slot].bits; }
  /// A TMA store writes whole 16-byte units, so it overruns a row whose length is not a multiple of 16 bytes. This is
  /// that length, if the array has such rows, could have a tensor map, and may be written by the kernel.
  std::optional<std::uint64_t> ragged_output_row(std::size_t slot) const;
  /// Nothing if the array can have no tensor map, or if a TMA store could overrun its rows.
  std::optional<MappedArray> map_array(std::size_t slot) const;
  /// Fills in one for each array that is not empty, and returns the end.
  MemoryUse* list_uses(MemoryUse* uses) const;

  std::optional<Integer> value(std::size_t slot) const override;
  std::optional<Integer> extent(std::size_t slot, std::size_t axis) const override;
  std::optional<Integer> stride(std::size_t slot, std::size_t axis) const override;
  std::optional<Integer> sm_count() const override { return device_.sm_count; }

private:
  static constexpr std::uint32_t no_source = ~0U;

  struct Slot {
    /// An integer's value, or an array's address.
    Integer value;
    bool is_known;
    /// The array that the value was derived from.
    std::uint32_t source;
    /// Of a scalar, as the kernel gets it.
    std::uint64_t bits;

    /// Null unless an array is given.
    const Argument* array;
    /// The argument's own, unless it is flattened.
    const std::int64_t* shape;
    const std::int64_t* strides;
    std::size_t rank;
    std::int64_t count;
    /// The first byte that the array touches, and the one after its last.
    std::uint64_t begin;
    std::uint64_t end;

    std::int64_t stride(std::size_t axis) const;
  };

  void accept_value(std::size_t slot, const Argument& given);
  void accept_array(std::size_t slot, const Argument& given);
  void flatten(std::size_t slot);
  void derive_sizes();
  void check_layout(std::size_t slot);
  void check_strides(std::size_t slot) const;
  void check_memory(std::size_t slot);
  void check_overlap() const;
  std::optional<MappedArray> map_for_loads(std::size_t slot) const;
  void check_cluster(const LaunchShape& shape) const;
  [[gnu::always_inline]] std::array<std::uint32_t, 3>
  launch_sizes(std::string_view clause, std::span<const Expression> sizes, const std::optional<std::int64_t>& given,
               Integer lowest, const std::array<Integer, 3>& highest) const;

  Integer require(const Expression& expression) const {
    if (expression.op == Operator::Name && slots_[expression.slot].is_known) return slots_[expression.slot].value;
    return expression.op == Operator::Constant ? expression.value : compute(expression);
  }
  Integer compute(const Expression& expression) const;
  bool is_false(const Expression& condition) const;

  /// "cannot launch 'k': 'x' PARTS"
  template <class... Parts> [[noreturn, gnu::cold, gnu::noinline]] void refuse(std::size_t slot, Parts... parts) const;
  /// " (n = 3, from 'x')"
  std::string explain(const Expression& expression) const;
  std::string spell_strides(std::size_t slot) const;

  const LaunchPlan* plan_;
  std::span<const Argument> arguments_;
  const DeviceProperties& device_;
  SmallArray<Slot> slots_;
  SmallArray<std::int64_t> flat_;
};

} // namespace ferrule
