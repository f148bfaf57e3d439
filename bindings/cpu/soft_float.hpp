// PTX's floating-point rules, on the bits of one lane: rounding modes, flushing, saturation and NaNs.
#pragma once

#include "frontends/ptx/site.hpp"

#include <llvm/ADT/APFloat.h>

namespace ferrule::cpu {

/// A lane's type, with the modifiers of the instruction that works on it.
struct FloatRules {
  FloatRules(const ptx::Site& site, DataType type);

  static bool knows(DataType type);

  llvm::APFloat unpack(std::uint64_t lane) const;
  /// Applies the modifiers that act on a result.
  std::uint64_t pack(llvm::APFloat value) const;
  /// Rounds to this type first.
  std::uint64_t round_and_pack(llvm::APFloat value) const;
  /// A GPU decides what to flush after rounding to full precision, so it flushes some values that IEEE 754 rounds up
  /// to the smallest normal number. `doubled` rounds twice the exact value, which has that precision.
  llvm::APFloat flush_if_tiny(const llvm::APFloat& result, llvm::function_ref<llvm::APFloat()> doubled) const;
  std::uint64_t canonical_nan() const { return llvm::maskTrailingOnes<std::uint64_t>(bits - 1); }

  const llvm::fltSemantics* format;
  unsigned bits;
  llvm::RoundingMode rounding = llvm::RoundingMode::NearestTiesToEven;
  /// The rounding is to a whole number.
  bool integral = false;
  bool flushes;
  bool saturates;
  bool stays_finite;
  bool rectifies;
  /// An instruction that involves f64 does. The others give the canonical NaN.
  bool keeps_payloads;
};

/// The NaN that an operation on these gives: the first among them, or else that of an invalid operation.
llvm::APFloat nan_from(std::initializer_list<llvm::APFloat> operands);

} // namespace ferrule::cpu
