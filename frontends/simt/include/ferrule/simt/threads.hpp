// Where a thread stands in the launch, and the barriers.
#pragma once

#include "core.hpp"

namespace ferrule::simt {

namespace detail {
// frontends/simt/clusters.cpp gives these their meaning.
int count_cluster() asm("ferrule.cluster_size");
__attribute__((const)) Index number_cluster() asm("ferrule.cluster_index");
void meet_cluster() asm("ferrule.sync_cluster");
} // namespace detail

namespace types {

#define FERRULE_REGISTER(Name, name)                                                                                   \
  struct Name {                                                                                                        \
    __declspec(property(get = read_x)) unsigned x;                                                                     \
    __declspec(property(get = read_y)) unsigned y;                                                                     \
    __declspec(property(get = read_z)) unsigned z;                                                                     \
    static unsigned read_x() { return __nvvm_read_ptx_sreg_##name##_x(); }                                             \
    static unsigned read_y() { return __nvvm_read_ptx_sreg_##name##_y(); }                                             \
    static unsigned read_z() { return __nvvm_read_ptx_sreg_##name##_z(); }                                             \
  }
FERRULE_REGISTER(ThreadIndex, tid);
FERRULE_REGISTER(BlockIndex, ctaid);
FERRULE_REGISTER(BlockShape, ntid);
FERRULE_REGISTER(GridShape, nctaid);
#undef FERRULE_REGISTER

} // namespace types

// NOLINTBEGIN(readability-identifier-naming): CUDA's names
constexpr types::ThreadIndex threadIdx;
constexpr types::BlockIndex blockIdx;
constexpr types::BlockShape blockDim;
constexpr types::GridShape gridDim;
constexpr int warpSize = 32;
// NOLINTEND(readability-identifier-naming)

// Each of these counts over all three dimensions, so it is unique under any launch shape.

/// In the block.
inline int thread_index() { return threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z); }
inline int block_size() { return blockDim.x * blockDim.y * blockDim.z; }
inline int lane_index() { return thread_index() & 31; }
/// In the block.
inline int warp_index() { return unsigned(thread_index()) / 32; }
inline int warp_count() { return unsigned(block_size() + 31) / 32; }
inline Index block_index() { return blockIdx.x + Index{gridDim.x} * (blockIdx.y + Index{gridDim.y} * blockIdx.z); }
inline Index block_count() { return Index{gridDim.x} * gridDim.y * gridDim.z; }
/// In the grid.
inline Index global_index() { return block_index() * block_size() + thread_index(); }
inline Index global_size() { return block_count() * block_size(); }
/// In blocks, which are neighbours along x.
inline int cluster_size() { return detail::count_cluster(); }
/// Of the block in its cluster.
inline int cluster_rank() { return int(blockIdx.x % unsigned(cluster_size())); }
inline Index cluster_index() { return detail::number_cluster(); }
inline Index cluster_count() { return Index(uint64_t(block_count()) / unsigned(cluster_size())); }

/// Waits for all threads of the block, which the linker shows to get here together.
inline void sync_block() { __syncthreads(); }
/// The block's barrier is what the linker's checks of the block go by.
inline void sync_cluster() { detail::meet_cluster(), sync_block(); }
inline void sync_warp() { __nvvm_bar_warp_sync(~0U); }

} // namespace ferrule::simt
