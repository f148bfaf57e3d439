// The global memory that a checked launch may access, and the names by which errors call it.
#pragma once

#include "bindings/runtime/backend.hpp"

namespace ferrule::cpu {

class LaunchMemory {
public:
  /// With `has_heap` the kernel may have pointers from `malloc`, so an address far from all arrays is let through.
  LaunchMemory(std::span<const NamedArray> arrays, bool has_heap);

  void add_variable(const std::string& name, std::uint64_t address, std::uint64_t size);
  /// Memory of the device that a stored pointer may lead to. If an argument is a part of it, only that part counts.
  void add_allocation(std::uint64_t address, std::uint64_t size);

  bool admits(std::uint64_t address, std::uint64_t bytes) const;
  /// "index 3 of 'x'"
  std::string spell_place(std::uint64_t address) const;
  /// For an access that is not admitted: "index 8 of 'x', which has 8 elements".
  std::string spell_stray(std::uint64_t address, std::uint64_t bytes) const;

private:
  struct Axis {
    std::uint64_t stride;
    std::uint64_t extent;
  };
  struct Region {
    /// A variable or an allocation has an element size of zero, and an allocation has no name.
    NamedArray array;
    /// From its first byte to its last, gaps included.
    std::uint64_t begin;
    std::uint64_t size;
    /// It consists of runs of this many bytes, which repeat along `axes`. Those count bytes, the largest stride first.
    std::uint64_t run;
    std::vector<Axis> axes;

    bool holds(std::uint64_t address, std::uint64_t bytes) const;
    std::uint64_t distance_to(std::uint64_t address) const;
  };

  static Region lay_out(const NamedArray& array);
  bool holds(std::uint64_t address, std::uint64_t bytes) const;
  const Region* nearest(std::uint64_t address) const;

  /// The arguments come first.
  std::vector<Region> regions_;
  std::size_t argument_count_;
  bool has_heap_;
};

} // namespace ferrule::cpu
