// Whether PTX that goes to ptxas unchanged means there what its lifted form meant to the checks.
#pragma once

#include "linker/analysis/behaviour.hpp"

namespace ferrule {

/// How far the two may differ. If that matters, the unit must be compiled from the lifted form instead.
enum class PtxDifference : std::uint8_t {
  None,
  /// Only in what a proof takes for granted.
  UnderProof,
  InResults,
};

PtxDifference compare_with_original(const CheckedFunction& function, const Behaviour& behaviour,
                                    const OriginalPtx& ptx);

} // namespace ferrule
