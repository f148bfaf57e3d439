// An offset as coordinates that it determines, so that two offsets are equal only if each of their coordinates is.
#pragma once

#include "linker/proof/context.hpp"
#include "linker/proof/trace.hpp"

namespace ferrule::proof {

struct Coordinates {
  /// Two offsets have been taken apart in the same way if these are the same.
  Lanes radices;
  /// The first counts bytes, and all bytes of the access have the same values of the others.
  Lanes values;
};

/// A quotient and a remainder in the coordinates. With the divisor they determine the dividend.
struct DividedIndex {
  Term divisor;
  Term quotient;
  Term remainder;
  Term dividend;
  Coordinates of_dividend;
};

/// A coordinate as `high * step + low`, where the thread alone decides `low`, which is too small to carry.
struct ThreadPart {
  Term high;
  /// Zero if there is no high part.
  Integer step;
  Term low;
};

/// It is right wherever the access is made.
struct Position {
  Coordinates coordinates;
  /// For each coordinate.
  std::vector<std::optional<ThreadPart>> thread_parts;
  std::vector<DividedIndex> divisions;
  /// The bounds of the digits.
  Term facts;
  /// As ThreadTables gives them.
  llvm::BitVector admitted;
};

/// Of an access that is in bounds. The context keeps the result.
const Position& position_of(ProofContext& context, const SymbolicAccess& access);

} // namespace ferrule::proof
