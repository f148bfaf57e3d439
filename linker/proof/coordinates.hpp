// An offset as coordinates that it determines, so that two offsets are equal only if each of their coordinates is.
#pragma once

#include "linker/proof/context.hpp"
#include "linker/proof/trace.hpp"

namespace ferrule::proof {

struct Coordinates {
  /// How the offset was taken apart: a radix, then the same of the remainder and of the quotient. Null for a
  /// coordinate.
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

/// Whether `offset`, in the access's dense array, is shown to have each index under the extent that is declared for it.
bool has_indices_in_range(ProofContext& context, const SymbolicAccess& access, Term offset);

/// Of two accesses that are in bounds, taken apart in the same way. The context keeps the positions.
struct PositionPair {
  const Position& ours;
  const Position& theirs;
};
std::optional<PositionPair> find_positions(ProofContext& context, const SymbolicAccess& a, const SymbolicAccess& b);

} // namespace ferrule::proof
