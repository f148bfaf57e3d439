// For the models of instructions that have more registers than a call to the host takes.
#pragma once

#include "bindings/cpu/host_machine.hpp"

namespace ferrule::cpu {

constexpr std::uint32_t all_lanes = ~0U;

using RegisterFunction = std::function<void(ThreadState&, std::uint64_t* registers, const Operands& others)>;

/// Hands `work` the registers `inputs`, of `bits` each and widened to 64, and the first three `others`. Any further
/// ones follow the inputs. Then it takes `outputs` from the same places. `work` may wait for other threads. Returns
/// true, for models to pass on.
bool exchange(ptx::Site& site, HostMachine& machine, llvm::ArrayRef<ptx::Operand> inputs,
              llvm::ArrayRef<ptx::Operand> outputs, unsigned bits, llvm::ArrayRef<llvm::Value*> others,
              RegisterFunction work);

inline llvm::ArrayRef<ptx::Operand> registers_of(const ptx::Operand& operand) {
  return operand.kind == ptx::Operand::Kind::Vector ? llvm::ArrayRef(operand.parts) : llvm::ArrayRef(operand);
}

/// What a lane has brought to a meeting, by address.
template <class T> T& brought(const Meeting& meeting, unsigned lane, unsigned own) {
  return *reinterpret_cast<T*>(meeting.operands[meeting.has(lane) ? lane : own][0]);
}

/// The registers of each lane of a warp.
using WarpRegisters = std::array<std::uint64_t*, warp_size>;
/// Calls `work` once, when all lanes have come. It is a fault if some never do.
RegisterFunction for_whole_warp(ptx::Site& site, HostMachine& machine, std::function<void(const WarpRegisters&)> work);
/// A point for `gather_warp`.
WaitPoint& add_gathering_point(ptx::Site& site, HostMachine& machine);
/// Returns true in lane 0, which finds the registers of all lanes in `warp`. It may use them until the lanes next meet.
bool gather_warp(ThreadState& thread, const WaitPoint& point, std::uint64_t* registers, WarpRegisters& warp);

} // namespace ferrule::cpu
