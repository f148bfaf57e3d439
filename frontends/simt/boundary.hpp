// A function that safe code defines for others, or imports: all that the lowering needs once the AST is gone.
#pragma once

#include "frontends/ir/unit.hpp"

namespace ferrule::simt {

/// How one C++ parameter is passed in the function's physical signature.
struct Passing {
  enum class Kind : std::uint8_t {
    /// As it is: a value, or a reference as its address.
    Direct,
    /// As its address, then `rank` extents, then `strides` strides.
    View,
    /// As a count.
    DynamicShared,
  };
  Kind kind = Kind::Direct;
  unsigned rank = 0;
  unsigned strides = 0;
  /// Of a DynamicShared.
  Type element;
  /// Of a Partition: its tiles' extents, with zero for a whole axis.
  std::vector<Integer> cell;

  unsigned physical_count() const { return 1 + rank + strides; }
};

inline std::uint64_t dynamic_shared_alignment(const Type& element) {
  return std::max<std::uint64_t>(element.align, 16);
}

struct Boundary {
  std::vector<Passing> parameters;
  /// Its recipe has a step for each physical parameter.
  Contract contract;
  Symbol symbol;
  /// Of a tile kernel: it has taken more shared memory than some GPUs have, and could do with less.
  bool needs_fallback = false;
  /// It is the second body of such a kernel, for those GPUs.
  bool is_fallback = false;

  /// The C++ parameter that a physical parameter belongs to.
  const Passing& passing_of(unsigned physical) const {
    auto passing = parameters.begin();
    for (; physical >= passing->physical_count(); ++passing) physical -= passing->physical_count();
    return *passing;
  }
};

/// By symbol.
using Boundaries = std::map<std::string, Boundary, std::less<>>;

} // namespace ferrule::simt
