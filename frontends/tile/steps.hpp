// The passes that turn an inlined tile program into the code of a thread block. frontend.cpp runs them.
#pragma once

#include "frontends/tile/markers.hpp"

#include <llvm/ADT/DenseSet.h>
#include <llvm/ADT/SetVector.h>

namespace ferrule::tile {

using simt::Boundary;

/// By their numbers.
using RingSet = llvm::SmallDenseSet<std::uint64_t>;

/// How a kernel's programs are put on the GPU.
struct Schedule {
  /// A warpgroup of its own fetches for the pipelines.
  bool has_producer = false;
  /// Two of its blocks fit an SM.
  bool is_light = false;
  /// The producer gives some of its registers to the other warpgroups.
  bool moves_registers = true;
  /// How many blocks run each program, and whether its warps go on in different ones after the split.
  unsigned parts = 1;
  bool spreads_warps = false;
  /// How many programs a split's cluster has. With two, their blocks alternate, so those of one part are neighbours.
  unsigned programs_in_cluster = 1;
  /// Its blocks form clusters of two, which work as pairs in launches that have an even number of rows of tiles.
  bool is_paired = false;
  bool overlaps_launches = false;

  /// Whether each block loops over programs.
  bool is_persistent() const { return has_producer && parts == 1; }
};

// wgmma.cpp
/// Before anything is optimised, while the operands are still arrays.
void generate_wgmma(llvm::Function& function);

// uniformity.cpp
/// Refuses a tile operation that only some threads may get to, and lets one thread do what need be done only once.
void settle_uniformity(llvm::Function& function, const Boundary& boundary);
/// Skips a tile function, with a fault, unless all threads give it the same arguments. They are compared in `memory`.
void guard_arguments(llvm::Function& function, const Boundary& boundary, llvm::Value* memory);
std::uint64_t bytes_to_guard_arguments(const llvm::Function& function);

// shared_memory.cpp
class SharedMemory {
public:
  /// Numbers the rings. That must come before loops are unrolled, so that the copies of a pipeline share one.
  explicit SharedMemory(llvm::Function& function);

  bool has_rings() const { return !rings_.empty(); }
  /// Chooses the number of stages, and says in `boundary` if some GPUs need fewer. Throws if one stage is too much.
  void plan(llvm::Function& function, Boundary& boundary, Architecture architecture, Schedule& schedule);
  std::uint64_t stages_of(std::uint64_t ring) const { return rings_[ring].stages; }
  bool has_staging_buffer() const { return staging_bytes_ != 0; }

  /// Marks the rings that fetch any of these strips. Returns whether there are any.
  bool pair_rings(llvm::Function& function, const llvm::SmallDenseSet<const llvm::CallInst*>& common);

  /// Gives the markers their memory. Returns the scratch area.
  llvm::Value* allocate(llvm::Function& function, Contract& contract);
  /// Initialises the mbarriers. One thread must run this before any other uses them.
  void emit_barrier_setup(llvm::IRBuilder<>& ir) const;

private:
  struct Ring {
    std::uint64_t stage_bytes;
    /// Another pipeline runs inside its loop, and so gains more from having many stages.
    bool is_outer = false;
    bool is_paired = false;
    std::uint64_t stages = 1;
    std::uint64_t offset = 0;
    std::uint64_t barriers_offset = 0;
  };

  /// Gives each part an offset, for the sizes chosen so far. Returns the total in bytes.
  std::uint64_t lay_out();
  llvm::Value* at(std::uint64_t offset) const;
  llvm::Constant* short_address(std::uint64_t offset) const;

  std::vector<Ring> rings_;
  std::uint64_t staging_bytes_ = 0;
  std::uint64_t scratch_bytes_ = 0;
  std::uint64_t staging_offset_ = 0;
  std::uint64_t exchange_bytes_ = 0;
  std::uint64_t exchange_offset_ = 0;
  bool has_ring_before_split_ = false;
  bool has_barriers_ = false;
  llvm::Constant* start_ = nullptr;
};

// clusters.cpp
/// Decides whether the function's split is spread over a cluster. Returns that cluster's size, or else one.
unsigned settle_split(llvm::Function& function, const Boundary& boundary, Architecture architecture);
/// How many programs the split's cluster is to have.
unsigned count_programs_in_cluster(llvm::Function& kernel, const Boundary& boundary, const Schedule& schedule);
/// Which part is the block's own, or which of a pair it is.
llvm::Value* emit_rank(llvm::IRBuilder<>& ir, const Schedule& schedule);
bool are_warps_independent_after_split(llvm::Function& kernel);
void send_warps_home(llvm::Function& kernel, const Schedule& schedule);
/// The `is_common` markers of the strips that two programs fetch alike, if they differ only in their row. Empty unless
/// pairs would pay.
llvm::SmallDenseSet<const llvm::CallInst*> find_common_strips(llvm::Function& kernel, const Boundary& boundary,
                                                              const Schedule& schedule, RingSet lagging);

// lagging.cpp
/// In each pipeline whose products only accumulate, lets them run on into the next iteration. Returns those rings.
RingSet let_rings_lag(llvm::Function& kernel, const SharedMemory& memory, const Schedule& schedule);

// overlap.cpp
bool can_overlap_launches(llvm::Function& function, const Boundary& boundary, Architecture architecture);
void emit_wait_for_previous_kernel(llvm::IRBuilder<>& ir, const Schedule& schedule);
/// Decides where the producer waits, and starts what it can do before.
void overlap_producer(llvm::Function& producer, const Schedule& schedule);

// programs.cpp
/// The axis of the first partition's rows, if it can have more than one row of tiles.
std::optional<unsigned> find_row_axis(const Boundary& boundary);
/// Completes the contract with what the partitions imply, and tells each program its index. In a persistent kernel a
/// block runs many of them.
void place_programs(llvm::Function& function, Boundary& boundary, const Schedule& schedule, bool shares_operands);
/// Tells a kernel whether its launch has pairs.
void settle_pairs(llvm::Function& function, const Boundary& boundary);

// producer.cpp
/// Splits blocks at the markers `produce` and `produced`, and returns the blocks between them.
llvm::SetVector<llvm::BasicBlock*> isolate_producer_code(llvm::Function& kernel);
/// Whether a warpgroup without tiles could follow the program's control flow, and fetch all that its pipelines need.
bool can_have_producer(llvm::Function& kernel, const Boundary& boundary);
/// Returns the function that takes the kernel's place, with a parameter for each tensor map.
llvm::Function& add_tensor_maps(llvm::Function& kernel, Boundary& boundary, bool has_staging_buffer);
void add_producer(llvm::Function& kernel, Boundary& boundary, const SharedMemory& memory, const Schedule& schedule);

} // namespace ferrule::tile
