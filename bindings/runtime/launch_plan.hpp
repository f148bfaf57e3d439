// What every launch of one body needs from its contract, worked out once.
#pragma once

#include "bindings/runtime/arguments.hpp"

namespace ferrule {

struct LaunchPlan {
  /// `ptx` is that of the body's image.
  explicit LaunchPlan(const Body& body, std::string_view ptx = {});

  /// A parameter, or a name that the contract binds.
  struct Slot {
    /// Null for a bound name.
    const Parameter* parameter;
    const ArraySpec* array;
    /// The scalar inside any wrappers, as `scalar_type` has it, or else the parameter's own.
    const Type* type;
    std::uint64_t alignment;
    Access access;
    /// `[?]` says nothing of the shape, so any dense array will do.
    bool takes_any_shape;
    /// The bits of its value or address that the contract depends on: the low four for an array with `align 16`.
    std::uint64_t significant_bits;
    /// Where `BoundArguments` keeps its extents and strides, if it flattens them.
    std::uint32_t flat_offset;
  };

  /// An extent or a stride that is a plain name, and so gives that name its value.
  struct Source {
    std::uint32_t array;
    std::uint32_t axis;
    std::uint32_t name;
    bool is_stride;

    bool operator==(const Source&) const = default;
  };

  const std::string& name_of(std::size_t slot) const;

  /// "cannot launch 'k': CAUSE", with what the contract says about the slot.
  [[noreturn]] void refuse(const std::string& cause, std::optional<std::size_t> slot = std::nullopt) const;

  const Body& body;
  const Contract& contract;
  Recipe recipe;
  std::vector<Slot> slots;
  std::vector<Source> sources;
  /// The arrays, and the pairs of them that must not overlap.
  std::vector<std::uint32_t> arrays;
  std::vector<std::array<std::uint32_t, 2>> exclusive;
  /// The arrays that it may write through a `descriptor`, or through one that it makes itself.
  std::vector<std::uint32_t> descriptor_outputs;
  std::size_t scratch_count = 0;
  std::size_t tensor_map_count = 0;
  std::size_t flat_words = 0;
  /// Zeros without the clause.
  std::array<std::uint32_t, 3> cluster = {};
  /// Triton's `num_ctas`. The contract's grid counts blocks, but a caller's counts programs.
  std::uint32_t blocks_per_program = 1;
  /// Bodies of one family have parameters of the same types and ranks, and derive the same sizes from them. So they
  /// can share one `BoundArguments`.
  std::size_t family = 0;
  /// Some of its `when` conditions are limits, past which the next body takes the launch.
  bool has_limits = false;
  /// One of its kernel's bodies has a `cost` or a `prefer` clause, so they are not tried in their own order.
  bool is_ranked = false;

private:
  void find_descriptor_outputs(std::string_view ptx);
  void note_significant_bits(const Expression& expression);
};

/// Sets `family` and `is_ranked` in a kernel's bodies, and gives each the significant bits of all, since those select
/// the body.
void group_into_families(std::span<LaunchPlan> bodies);

} // namespace ferrule
