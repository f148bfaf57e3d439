#include "bindings/cpu/checker/launch_memory.hpp"

#include "abi/support/text.hpp"
#include "bindings/cpu/heap.hpp"

#include <algorithm>

namespace ferrule::cpu {
namespace {

std::int64_t floor_divide(std::int64_t offset, std::uint64_t size) {
  const auto divisor = static_cast<std::int64_t>(size);
  return (offset < 0 ? offset - divisor + 1 : offset) / divisor;
}

} // namespace

LaunchMemory::LaunchMemory(std::span<const NamedArray> arrays, bool has_heap)
    : argument_count_(arrays.size()), has_heap_(has_heap) {
  for (const NamedArray& array : arrays) regions_.push_back(lay_out(array));
}

LaunchMemory::Region LaunchMemory::lay_out(const NamedArray& array) {
  Region region{array, array.address, array.element_size, array.element_size};
  if (array.strides.empty() || std::ranges::count(array.shape, 0) != 0) {
    for (const std::int64_t extent : array.shape) region.run = region.size *= extent;
    region.array.strides.clear();
    return region;
  }
  std::vector<Axis> axes;
  for (std::size_t axis = 0; axis < array.shape.size(); ++axis) {
    if (array.shape[axis] == 1 || array.strides[axis] == 0) continue;
    axes.push_back({std::abs(array.strides[axis]) * array.element_size, static_cast<std::uint64_t>(array.shape[axis])});
    if (array.strides[axis] < 0) region.begin -= axes.back().stride * (axes.back().extent - 1);
  }
  std::ranges::sort(axes, {}, &Axis::stride);
  for (const Axis& axis : axes) {
    // Where an axis interleaves with the smaller ones, as that of a sliding window does, their gaps are given up.
    const bool extends_run = axis.stride < region.size || (axis.stride == region.size && region.axes.empty());
    region.size += axis.stride * (axis.extent - 1);
    if (extends_run) {
      region.run = region.size;
      region.axes.clear();
    } else {
      region.axes.insert(region.axes.begin(), axis);
    }
  }
  std::uint64_t dense_size = array.element_size;
  for (const std::int64_t extent : array.shape) dense_size *= extent;
  if (region.axes.empty() && region.begin == array.address && region.size == dense_size) region.array.strides.clear();
  return region;
}

void LaunchMemory::add_variable(const std::string& name, std::uint64_t address, std::uint64_t size) {
  regions_.push_back({{name, address, 0}, address, size, size});
}

void LaunchMemory::add_allocation(std::uint64_t address, std::uint64_t size) {
  const auto is_part = [&](const Region& argument) { return argument.begin - address < size; };
  if (std::ranges::none_of(std::span(regions_).first(argument_count_), is_part)) add_variable("", address, size);
}

bool LaunchMemory::Region::holds(std::uint64_t address, std::uint64_t bytes) const {
  std::uint64_t offset = address - begin;
  if (offset >= size) return false;
  for (const Axis& axis : axes) offset -= std::min(offset / axis.stride, axis.extent - 1) * axis.stride;
  return offset + bytes <= run;
}

std::uint64_t LaunchMemory::Region::distance_to(std::uint64_t address) const {
  if (address < begin) return begin - address;
  return address - begin < size ? 0 : address - begin - size + 1;
}

bool LaunchMemory::holds(std::uint64_t address, std::uint64_t bytes) const {
  return std::ranges::any_of(regions_, [&](const Region& region) { return region.holds(address, bytes); });
}

bool LaunchMemory::admits(std::uint64_t address, std::uint64_t bytes) const {
  if (holds(address, bytes)) return true;
  const Region* region = nearest(address);
  return has_heap_ && (region == nullptr || region->distance_to(address) > heap_margin);
}

const LaunchMemory::Region* LaunchMemory::nearest(std::uint64_t address) const {
  // Two strided arrays may each lie in the other's gaps.
  const auto found = std::ranges::min_element(regions_, {}, [&](const Region& region) {
    return std::pair(region.distance_to(address), !region.holds(address, 1));
  });
  return found != regions_.end() && found->distance_to(address) >> 40 == 0 ? &*found : nullptr;
}

std::string LaunchMemory::spell_place(std::uint64_t address) const {
  const Region* region = nearest(address);
  if (region == nullptr || region->array.name.empty()) return concat("address 0x", std::hex, address);
  const NamedArray& array = region->array;
  const auto offset = static_cast<std::int64_t>(address - array.address);
  if (array.element_size == 0) return concat("byte ", offset, " of ", quote(array.name));
  return concat(array.strides.empty() ? "index " : "offset ", floor_divide(offset, array.element_size), " of ",
                quote(array.name));
}

std::string LaunchMemory::spell_stray(std::uint64_t address, std::uint64_t bytes) const {
  // A wide access may start inside an array.
  for (; bytes > 1 && holds(address, 1); --bytes) ++address;
  const Region* region = nearest(address);
  const std::string place = spell_place(address);
  if (region == nullptr || region->array.element_size == 0) return place + ", which is out of bounds";
  const NamedArray& array = region->array;
  if (array.strides.empty()) return concat(place, ", which has ", plural(region->size / array.element_size, "element"));
  return concat(place, ", where it has no element: its shape is [", join(array.shape, ", "), "] and its strides are [",
                join(array.strides, ", "), ']');
}

} // namespace ferrule::cpu
