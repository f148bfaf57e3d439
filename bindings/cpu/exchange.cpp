#include "bindings/cpu/exchange.hpp"

#include "abi/support/text.hpp"

namespace ferrule::cpu {

bool exchange(ptx::Site& site, HostMachine& machine, llvm::ArrayRef<ptx::Operand> inputs,
              llvm::ArrayRef<ptx::Operand> outputs, unsigned bits, llvm::ArrayRef<llvm::Value*> others,
              RegisterFunction work) {
  llvm::IRBuilder<>& ir = site.ir();
  llvm::BasicBlock& entry = site.frame().function().getEntryBlock();
  llvm::Value* registers =
      llvm::IRBuilder<>(&entry, entry.begin())
          .CreateAlloca(llvm::ArrayType::get(ir.getInt64Ty(), std::max(inputs.size() + others.size(), outputs.size())));
  const auto place = [&](std::size_t index) { return ir.CreateConstGEP1_64(ir.getInt64Ty(), registers, index); };
  for (const auto& [index, input] : llvm::enumerate(inputs))
    ir.CreateStore(ir.CreateZExt(site.read(input, DataType::untyped(bits)), ir.getInt64Ty()), place(index));
  for (std::size_t index = 3; index < others.size(); ++index)
    ir.CreateStore(ir.CreateZExt(others[index], ir.getInt64Ty()), place(inputs.size() + index - 3));
  llvm::SmallVector<llvm::Value*, 4> operands(others);
  operands.resize(3, ir.getInt64(0));
  operands.push_back(registers);
  machine.call_waiting(
      ir,
      [work = std::move(work)](ThreadState& thread, const Operands& in) {
        work(thread, reinterpret_cast<std::uint64_t*>(in[3]), in);
        return 0;
      },
      operands);
  for (const auto& [index, output] : llvm::enumerate(outputs))
    site.write(output, ir.CreateTrunc(ir.CreateLoad(ir.getInt64Ty(), place(index)), ir.getIntNTy(bits)));
  return true;
}

RegisterFunction for_whole_warp(ptx::Site& site, HostMachine& machine, std::function<void(const WarpRegisters&)> work) {
  WaitPoint& point = machine.add_wait_point(site);
  // Each lane brings its registers and its point.
  point.result = [work = std::move(work)](const Meeting& meeting, unsigned own) -> std::uint64_t {
    if (meeting.mask != all_lanes || meeting.operands[own][1] != meeting.operands[0][1]) return 0;
    if (own != 0) return 1;
    WarpRegisters warp;
    for (auto&& [registers, operands] : llvm::zip(warp, meeting.operands)) {
      if (operands[1] != meeting.operands[0][1]) return 0;
      registers = reinterpret_cast<std::uint64_t*>(operands[0]);
    }
    work(warp);
    return 1;
  };
  return [&point](ThreadState& thread, std::uint64_t* registers, const Operands&) {
    if (thread.block->meet(point, all_lanes, {address_of(registers), address_of(&point)}) == 0)
      thread.block->fault(
          [&] { return Note{point.location, concat("ran ", quote(point.opcode), " in part of a warp")}; });
  };
}

WaitPoint& add_gathering_point(ptx::Site& site, HostMachine& machine) {
  WaitPoint& point = machine.add_wait_point(site);
  // Each lane brings its registers, its point, and where to list the others' registers.
  point.result = [](const Meeting& meeting, unsigned own) -> std::uint64_t {
    const Operands& mine = meeting.operands[own];
    if (meeting.mask != all_lanes || mine[1] != meeting.operands[0][1]) return 0;
    (*reinterpret_cast<WarpRegisters*>(meeting.operands[0][2]))[own] = reinterpret_cast<std::uint64_t*>(mine[0]);
    return 1;
  };
  return point;
}

bool gather_warp(ThreadState& thread, const WaitPoint& point, std::uint64_t* registers, WarpRegisters& warp) {
  warp = {};
  const bool is_first = thread.index % warp_size == 0;
  if (thread.block->meet(point, all_lanes, {address_of(registers), address_of(&point), address_of(&warp)}) == 0 ||
      (is_first && llvm::is_contained(warp, nullptr)))
    thread.block->fault(
        [&] { return Note{point.location, concat("ran ", quote(point.opcode), " in part of a warp")}; });
  return is_first;
}

} // namespace ferrule::cpu
