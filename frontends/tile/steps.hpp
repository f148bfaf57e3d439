// The passes that turn an inlined tile program into the code of a thread block. frontend.cpp runs them.
#pragma once

#include "frontends/tile/markers.hpp"

namespace ferrule::tile {

using simt::Boundary;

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
  void plan(llvm::Function& function, Boundary& boundary, Architecture architecture, bool has_producer);
  bool has_staging_buffer() const { return staging_bytes_ != 0; }

  /// Gives the markers their memory. Returns the scratch area.
  llvm::Value* allocate(llvm::Function& function, Contract& contract);
  /// Initialises the mbarriers. One thread must run this before any other uses them.
  void emit_barrier_setup(llvm::IRBuilder<>& ir) const;

private:
  struct Ring {
    std::uint64_t stage_bytes;
    /// Another pipeline runs inside its loop, and so gains more from having many stages.
    bool is_outer = false;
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
  bool has_barriers_ = false;
  llvm::Constant* start_ = nullptr;
};

// programs.cpp
/// Completes the contract with what the partitions imply, and tells each program its index. In a persistent kernel a
/// block runs many of them.
void place_programs(llvm::Function& function, Boundary& boundary, bool is_persistent, bool shares_operands);

// producer.cpp
/// Whether a warpgroup without tiles could follow the program's control flow, and fetch all that its pipelines need.
bool can_have_producer(llvm::Function& kernel, const Boundary& boundary);
/// Returns the function that takes the kernel's place, with a parameter for each tensor map.
llvm::Function& add_tensor_maps(llvm::Function& kernel, Boundary& boundary, bool has_staging_buffer);
void add_producer(llvm::Function& kernel, Boundary& boundary, const SharedMemory& memory);

} // namespace ferrule::tile
