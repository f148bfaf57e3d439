// The macros that both safe frontends have.
#pragma once

// NOLINTBEGIN(bugprone-reserved-identifier): CUDA's names
#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __forceinline__ inline
// NOLINTEND(bugprone-reserved-identifier)

/// Marks a function that other inputs may call, or one that they define. A helper needs no mark.
#define FERRULE_DEVICE __attribute__((annotate("ferrule.device")))

/// At the start of a kernel: a condition on its parameters, which each launch checks and the optimiser may rely on.
#define FERRULE_REQUIRES(...) ::ferrule::simt::clauses::require(static_cast<bool>(__VA_ARGS__), #__VA_ARGS__)

/// At the start of a kernel: its grid, in terms of its parameters. By default the grid covers the first output.
#define FERRULE_GRID(...) ::ferrule::simt::clauses::grid(__VA_ARGS__)

/// At the start of a kernel template: an estimate of its time. A launch takes the instantiation with the least.
#define FERRULE_COST(...) ::ferrule::simt::clauses::cost(__VA_ARGS__)

/// FERRULE_UNSAFE { ... } admits pointers, raw CUDA and inline PTX, and makes the verdicts `trusted`.
#define FERRULE_UNSAFE                                                                                                 \
  if (::ferrule::simt::clauses::unsafe_block(); false) {                                                               \
  } else

#define FERRULE_RAW __attribute__((annotate("ferrule.raw")))
#define FERRULE_SHARES __attribute__((annotate("ferrule.shares")))
