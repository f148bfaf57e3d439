// PTX's floating-point rules, on the bits of one lane: rounding modes, flushing, saturation and NaNs.
#pragma once

#include "frontends/ptx/site.hpp"

#include <llvm/ADT/APFloat.h>

namespace ferrule::cpu {

/// A lane's type, with the modifiers of the instruction that works on it.
struct FloatRules {
  FloatRules(const ptx::Site& site, ptx::DataType type);

  static bool knows(ptx::DataType type);

  llvm::APFloat unpack(std::uint64_t lane) const;
  /// Applies the modifiers that act on a result.
  std::uint64_t pack(llvm::APFloat value) const;
  /// Rounds to this type first.
  std::uint64_t round_and_pack(llvm::APFloat value) const;

  const llvm::fltSemantics* format;
  unsigned bits;
  llvm::RoundingMode rounding = llvm::RoundingMode::NearestTiesToEven;
  /// The rounding is to a whole number.
  bool integral = false;
  bool flushes;
  bool saturates;
  bool stays_finite;
  bool rectifies;
};

} // namespace ferrule::cpu
