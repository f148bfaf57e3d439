// A function that safe code defines for others, or imports: all that the lowering needs once the AST is gone.
#pragma once

#include "frontends/unit.hpp"

namespace ferrule::simt {

/// How one C++ parameter crosses.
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
};

inline std::uint64_t dynamic_shared_alignment(const Type& element) {
  return std::max<std::uint64_t>(element.align, 16);
}

struct Boundary {
  std::vector<Passing> parameters;
  /// Its recipe has a step for each physical parameter.
  Contract contract;
  Symbol symbol;
};

/// By symbol.
using Boundaries = std::map<std::string, Boundary, std::less<>>;

} // namespace ferrule::simt
