// What the CPU device keeps in the 128 bytes of a CUtensorMap, and which bytes a copy through it moves.
//
// A GPU's own format is not documented, and kernels reach it only through `tensormap.replace`. So here each field of
// that instruction is a member, with the values that the instruction gives it.
#pragma once

#include "bindings/cpu/bulk_copy.hpp"
#include "bindings/runtime/backend.hpp"

namespace ferrule::cpu {

/// By their number in a map. Those that round or flush what they copy have no model, and no name here.
constexpr auto tensor_elements =
    std::to_array<std::string_view>({"u8", "u16", "u32", "s32", "u64", "s64", "f16", "f32", "", "f64", "bf16"});

/// Moves the 16-byte pieces of shared memory within spans of `width` bytes, by bits 7 to 9 of their `offset`. The
/// pattern starts at row `phase`. A width of 16 changes nothing.
constexpr std::uint64_t swizzled(std::uint64_t offset, std::uint64_t width, std::uint64_t phase = 0) {
  return offset ^ ((offset / 128 - phase) * 16 & (width - 16));
}

/// The innermost axis comes first.
struct HostTensorMap {
  using Sizes = std::array<std::uint32_t, max_tensor_map_rank>;
  using Coordinates = std::array<std::int64_t, max_tensor_map_rank>;

  static TensorMap encode(const MappedArray& array, const RecipeStep& step);

  /// Whether a GPU would take it, and the CPU device has a model of it.
  bool is_valid() const;
  unsigned element_size() const;
  /// What a load adds to its mbarrier's count of bytes.
  std::uint64_t box_bytes() const;
  /// What the box takes in shared memory, where a row that is narrower than the swizzle is padded.
  std::uint64_t tile_bytes() const;
  /// For the box that starts at `corner`, and lies at byte `tile` of `shared`.
  void describe_copy(BulkCopy& copy, bool is_load, const Coordinates& corner, std::uint64_t shared,
                     std::uint64_t tile) const;

  std::uint64_t global_address;
  /// In bytes, from the second axis on.
  std::array<std::uint64_t, max_tensor_map_rank - 1> global_stride;
  Sizes global_dim;
  Sizes box_dim;
  Sizes element_stride;
  /// One less than the rank.
  std::uint32_t last_axis;
  std::uint32_t elemtype;
  std::uint32_t interleave_layout;
  /// The width is 16 bytes shifted left by this.
  std::uint32_t swizzle_mode;
  /// Not zero if what lies outside the tensor is NaN.
  std::uint32_t fill_mode;
};
static_assert(sizeof(HostTensorMap) <= sizeof(TensorMap::descriptor));

} // namespace ferrule::cpu
