#include "bindings/cpu/tensor_map.hpp"

#include "frontends/ir/data_type.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace ferrule::cpu {
namespace {

/// The copy engine moves pieces of this many bytes.
constexpr std::int64_t piece = 16;
constexpr std::uint32_t max_box = 256;
/// A NaN of every float type, when it is repeated.
constexpr std::uint16_t nan_filler = 0x7ff7;

std::uint32_t number_of(const Type& element) {
  using enum Scalar;
  constexpr auto types = std::to_array({U8, U16, U32, I32, U64, I64, F16, F32, F32, F64, BF16});
  const auto* found = std::ranges::find_if(
      types, [&](Scalar type) { return element.is(Type::Kind::Scalar) && element.scalar == type; });
  return found != types.end() ? static_cast<std::uint32_t>(found - types.begin())
                              : std::array{0, 1, 2, 4}[std::countr_zero(element.size)];
}

std::uint64_t row_bytes(const HostTensorMap& map) { return std::uint64_t{map.box_dim[0]} * map.element_size(); }
std::uint64_t swizzle_width(const HostTensorMap& map) { return piece << map.swizzle_mode; }
std::uint64_t pitch(const HostTensorMap& map) { return std::max(row_bytes(map), swizzle_width(map)); }

std::uint64_t row_count(const HostTensorMap& map) {
  std::uint64_t rows = 1;
  for (std::uint32_t axis = 1; axis <= map.last_axis; ++axis) rows *= map.box_dim[axis];
  return rows;
}

/// Where the tensor's row starts that has the box's. Zero if that lies outside the tensor.
std::uint64_t find_row(const HostTensorMap& map, const HostTensorMap::Coordinates& corner, std::uint64_t row) {
  std::uint64_t address = map.global_address;
  for (std::uint32_t axis = 1; axis <= map.last_axis; row /= map.box_dim[axis++]) {
    const std::uint64_t index = corner[axis] + row % map.box_dim[axis];
    if (index >= map.global_dim[axis]) return 0;
    address += index * map.global_stride[axis - 1];
  }
  return address;
}

} // namespace

TensorMap HostTensorMap::encode(const MappedArray& array, const RecipeStep& step) {
  HostTensorMap map{.global_address = array.address,
                    .last_axis = array.rank - 1,
                    .elemtype = number_of(*array.element),
                    .swizzle_mode = step.swizzle == 0 ? 0U : std::countr_zero(step.swizzle) - 4U};
  std::copy(array.strides.begin() + 1, array.strides.end(), map.global_stride.begin());
  std::ranges::copy(array.extents, map.global_dim.begin());
  map.element_stride.fill(1);
  map.box_dim.fill(1);
  std::copy(step.box.rbegin(), step.box.rend(), map.box_dim.begin());
  TensorMap encoded{.is_usable = map.is_valid() ? 1U : 0U};
  std::memcpy(encoded.descriptor.data(), &map, sizeof(map));
  return encoded;
}

bool HostTensorMap::is_valid() const {
  if (last_axis >= max_tensor_map_rank || elemtype >= tensor_elements.size() || tensor_elements[elemtype].empty() ||
      interleave_layout != 0 || swizzle_mode > 3 || global_address % piece != 0)
    return false;
  for (std::uint32_t axis = 0; axis <= last_axis; ++axis)
    if (box_dim[axis] == 0 || box_dim[axis] > max_box || element_stride[axis] != 1 ||
        (axis != 0 && global_stride[axis - 1] % piece != 0))
      return false;
  return row_bytes(*this) % piece == 0 && (swizzle_mode == 0 || row_bytes(*this) <= swizzle_width(*this));
}

unsigned HostTensorMap::element_size() const {
  return DataType::named(tensor_elements[elemtype]).value_or(DataType()).bits / 8;
}

std::uint64_t HostTensorMap::box_bytes() const { return row_count(*this) * row_bytes(*this); }
std::uint64_t HostTensorMap::tile_bytes() const { return row_count(*this) * pitch(*this); }

void HostTensorMap::describe_copy(BulkCopy& copy, bool is_load, const Coordinates& corner, std::uint64_t shared,
                                  std::uint64_t tile) const {
  copy.filler = fill_mode != 0 ? nan_filler : 0;
  const std::int64_t first = corner[0] * element_size();
  const std::int64_t end = std::int64_t{global_dim[0]} * element_size();
  const auto length = static_cast<std::int64_t>(row_bytes(*this));
  const std::uint64_t step = pitch(*this);
  for (std::uint64_t row = 0, rows = row_count(*this); row < rows; ++row) {
    const std::uint64_t start = find_row(*this, corner, row);
    for (std::int64_t done = 0; done < length; done += piece) {
      const std::uint64_t near = shared + swizzled(tile + row * step + done, swizzle_width(*this));
      const std::int64_t column = first + done;
      const auto inside =
          static_cast<std::uint32_t>(start != 0 && column >= 0 ? std::clamp<std::int64_t>(end - column, 0, piece) : 0);
      // A store does not stop at the end of a row, but at the end of that piece.
      if (inside != 0)
        copy.runs.push_back(is_load ? BulkCopy::Run{near, start + column, inside}
                                    : BulkCopy::Run{start + column, near, piece});
      if (is_load && inside != piece)
        copy.runs.push_back({near + inside, 0, static_cast<std::uint32_t>(piece - inside)});
    }
  }
}

} // namespace ferrule::cpu
