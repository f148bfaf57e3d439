// From one inlined tile program to the code of a block. frontend.cpp runs these in order.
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
  /// Tells the rings apart, which must come before a loop is unrolled.
  explicit SharedMemory(llvm::Function& function);

  bool has_rings() const { return !rings_.empty(); }
  /// Chooses the number of stages, and says in `boundary` if some GPUs need fewer. Throws if one stage is too much.
  void plan(llvm::Function& function, Boundary& boundary, Architecture architecture, bool has_producer);
  bool has_outbox() const { return outbox_bytes_ != 0; }

  /// Gives the markers their memory. Returns the scratch area.
  llvm::Value* allocate(llvm::Function& function, Contract& contract);
  /// For one thread to run, before all start.
  void emit_barrier_setup(llvm::IRBuilder<>& ir) const;

private:
  struct Ring {
    std::uint64_t stage_bytes;
    /// Another runs inside its loop, and so turns more often.
    bool is_outer = false;
    std::uint64_t stages = 1;
    std::uint64_t offset = 0;
    std::uint64_t barriers_offset = 0;
  };

  /// Places everything, as large as it is so far, and returns the total.
  std::uint64_t lay_out();
  llvm::Value* at(std::uint64_t offset) const;
  llvm::Constant* short_address(std::uint64_t offset) const;

  std::vector<Ring> rings_;
  std::uint64_t outbox_bytes_ = 0;
  std::uint64_t scratch_bytes_ = 0;
  std::uint64_t outbox_offset_ = 0;
  bool has_barriers_ = false;
  llvm::Constant* start_ = nullptr;
};

// programs.cpp
/// Completes the contract with what the partitions imply, and tells each program its index. In a persistent kernel a
/// block runs many of them.
void place_programs(llvm::Function& function, Boundary& boundary, bool is_persistent, bool shares_operands);

// producer.cpp
/// Whether a warpgroup without tiles could follow the program's course, and fetch all that its pipelines need.
bool can_have_producer(llvm::Function& kernel, const Boundary& boundary);
/// Returns the function that takes the kernel's place, with a parameter for each tensor map.
llvm::Function& add_tensor_maps(llvm::Function& kernel, Boundary& boundary, bool has_outbox);
void add_producer(llvm::Function& kernel, Boundary& boundary, const SharedMemory& memory);

} // namespace ferrule::tile
