#include "linker/guard/check_emitter.hpp"

#include "frontends/ir/assembly.hpp"
#include "frontends/ir/safe_code.hpp"
#include "linker/report/wording.hpp"

#include <llvm/Analysis/LoopInfo.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

namespace ferrule {
namespace {

using llvm::Instruction;
using llvm::Value;

/// A thread whose loop tests have failed their checks so often is taken to be stuck.
constexpr std::uint32_t max_failed_loop_tests = 1 << 16;

llvm::DenseSet<const Instruction*> find_loop_tests(const CheckedFunction& kernel) {
  llvm::DenseSet<const Instruction*> loads;
  for (const llvm::Loop* loop : kernel.analyses.getResult<llvm::LoopAnalysis>(kernel.ir).getLoopsInPreorder()) {
    llvm::SmallVector<llvm::BasicBlock*> exits;
    loop->getExitingBlocks(exits);
    llvm::SetVector<const Instruction*> slice;
    for (const llvm::BasicBlock* exit : exits) slice.insert(exit->getTerminator());
    for (std::size_t next = 0; next < slice.size(); ++next) {
      const Instruction& instruction = *slice[next];
      if (!effects_of(instruction).accesses.empty()) loads.insert(&instruction);
      const auto add = [&](const Value* value) {
        if (const auto* source = llvm::dyn_cast<Instruction>(value); source != nullptr && loop->contains(source))
          slice.insert(source);
      };
      llvm::for_each(instruction.operand_values(), add);
      // A branch decides whether it runs, or which value a phi has.
      for (const llvm::BasicBlock* before : llvm::predecessors(instruction.getParent())) add(before->getTerminator());
    }
  }
  return loads;
}

} // namespace

CheckEmitter::CheckEmitter(const CheckedFunction& kernel, HiddenParameters& hidden)
    : ir(kernel.ir.getContext()), kernel_(kernel), hidden_(hidden), loop_tests_(find_loop_tests(kernel)) {
  for (const Instruction& instruction : llvm::instructions(kernel.ir)) {
    const Effects effects = kernel.effects(instruction);
    may_threads_leave_ &= effects.convergence == Convergence::None && !effects.is_volatile &&
                          !effects.is_compare_and_swap &&
                          !(effects.unmodelled && effects.unmodelled->may_synchronise());
  }
}

AllowedMemory CheckEmitter::memory_of(Value& object) {
  AllowedMemory memory{describe(kernel_, &object), &object};
  const std::optional<std::size_t> slot = kernel_.slot_of(&object);
  if (!slot) {
    llvm::Type* type = ir.getInt8Ty();
    if (const auto* global = llvm::dyn_cast<llvm::GlobalVariable>(&object)) type = global->getValueType();
    if (const auto* local = llvm::dyn_cast<llvm::AllocaInst>(&object)) type = local->getAllocatedType();
    while (type->isArrayTy()) type = type->getArrayElementType();
    memory.element = std::max<std::uint64_t>(kernel_.ir.getDataLayout().getTypeAllocSize(type), 1);
    const std::optional<std::uint64_t> size = kernel_.size_of(&object);
    memory.run = size ? ir.getInt64(*size)
                      : ir.CreateZExt(ir.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_dynamic_smem_size, {}),
                                      ir.getInt64Ty());
    return memory;
  }

  const Parameter& parameter = kernel_.contract.parameters[*slot];
  const std::vector<Size>& strides = parameter.array->strides;
  memory.element = parameter.type.size;
  std::string run = std::to_string(memory.element);
  bool has_run = false;
  for (std::size_t axis = parameter.array->extents.size(); axis-- > 0;) {
    const std::string extent = concat("extent(", parameter.name, ", ", axis, ')');
    if (strides.empty() || (strides[axis] && try_evaluate(*strides[axis], {}) == 1 && !std::exchange(has_run, true))) {
      run += " * " + extent;
      continue;
    }
    // The stride of an axis with one element is arbitrary.
    const std::string stride =
        concat(extent, " > 1 ? ", memory.element, " * stride(", parameter.name, ", ", axis, ") : 0");
    const std::string step = concat(memory.element, " * max(stride(", parameter.name, ", ", axis, "), -stride(",
                                    parameter.name, ", ", axis, "))");
    memory.axes.push_back(
        {hidden_.get(extent), hidden_.get(stride),
         hidden_.get(concat(extent, " > 1 ? 0xffffffffffffffff / max(", step, ", 1) : 0"), Scalar::U64)});
  }
  memory.run = hidden_.get(run);
  return memory;
}

AddressTest CheckEmitter::test(llvm::ArrayRef<AllowedMemory> memories, Value* address, Value* bytes) {
  AddressTest whole{};
  for (const AllowedMemory& memory : memories) {
    const auto number = [&](Value* pointer) {
      const bool is_one_space = address->getType() == memory.base->getType();
      return ir.CreatePtrToInt(is_one_space ? pointer : ir.CreateAddrSpaceCast(pointer, ir.getPtrTy()),
                               ir.getInt64Ty());
    };
    Value* end = number(address);
    const AddressTest own = test_address(ir, memory, ir.CreateSub(end, number(memory.base)), bytes);
    whole = whole.is_inside == nullptr
                ? own
                : AddressTest{ir.CreateOr(whole.is_inside, own.is_inside), whole.index, whole.extent};
  }
  return whole;
}

Value* CheckEmitter::is_aligned(Value* address, std::uint64_t align) {
  return ir.CreateIsNull(ir.CreateAnd(ir.CreatePtrToInt(address, ir.getInt64Ty()), align - 1));
}

Value* CheckEmitter::size_of(const MemoryAccess& access) {
  if (access.length != nullptr) return ir.CreateZExt(access.length, ir.getInt64Ty());
  if (access.is_skipped == nullptr) return ir.getInt64(access.bytes);
  return ir.CreateSelect(access.is_skipped, ir.getInt64(0), ir.getInt64(access.bytes));
}

/// The same 64 bits, from an instruction that LLVM neither looks into nor moves.
Value* CheckEmitter::pin(Value* value) {
  if (llvm::isa<llvm::ConstantInt>(value)) return value;
  llvm::Type* type = value->getType();
  llvm::CallInst* copy =
      ir.CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(type, type, false), "", "=l,0", true), value);
  copy->setOnlyAccessesInaccessibleMemory();
  copy->setDoesNotThrow();
  return copy;
}

/// Eight lanes give the rows of each matrix, and the addresses of any others are not looked at.
Value* CheckEmitter::is_lane_unused(const Instruction& matrix_access) {
  const std::optional<Assembly> assembly = Assembly::of(llvm::cast<llvm::CallBase>(matrix_access));
  if (!assembly || !assembly->has("m8n8") || assembly->has("x4")) return ir.getFalse();
  return ir.CreateICmpUGE(ir.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_laneid, {}),
                          ir.getInt32(assembly->has("x2") ? 16 : 8));
}

void CheckEmitter::protect(Instruction& instruction, unsigned part, std::vector<AllowedMemory> memories, Place place,
                           Value* also) {
  // An earlier check may have replaced its operands.
  const Effects effects = kernel_.effects(instruction);
  const MemoryAccess& access = effects.accesses[part];
  ir.SetInsertPoint(&instruction);
  Value* address = access.address;
  Value* bytes = size_of(access);
  if (place == Place::Cold) {
    address = pin(address);
    for (AllowedMemory& memory : memories) {
      memory.run = pin(memory.run);
      for (AllowedMemory::Axis& axis : memory.axes) axis = {pin(axis.extent), pin(axis.stride), pin(axis.reciprocal)};
    }
  }
  AddressTest found = test(memories, address, bytes);
  if (also != nullptr) found.is_inside = ir.CreateAnd(found.is_inside, also);
  Value* holds = ir.CreateOr(ir.CreateAnd(found.is_inside, is_aligned(address, access.align)), ir.CreateIsNull(bytes));

  const llvm::DebugLoc line = instruction.getDebugLoc();
  if (effects.convergence == Convergence::None) {
    ir.SetInsertPoint(predicate({&instruction}, holds));
    hide_zero(instruction);
  } else {
    // A lane cannot skip what its warp does together, so all of them do.
    holds = ir.CreateOr(holds, is_lane_unused(instruction));
    ir.SetInsertPoint(predicate({&instruction}, emit_vote(ir, holds, /*of_block=*/false)));
    ir.SetInsertPoint(emit_unless(ir, holds));
  }
  ir.SetCurrentDebugLocation(line);
  const AllowedMemory& memory = memories.front();
  const auto kind = [&](FaultKind which) { return ir.getInt32(static_cast<unsigned>(which)); };
  Value* which = ir.CreateSelect(found.is_inside, kind(FaultKind::Alignment),
                                 kind(memory.axes.empty() ? FaultKind::Element : FaultKind::StridedElement));
  emit_fault(ir, which, ir.CreateSelect(found.is_inside, ir.getInt64(access.align), found.index), found.extent,
             memory.name);
  if (loop_tests_.contains(&instruction)) end_endless_loop();
}

/// If LLVM saw that the skipped load gives zero, and that this is divided by or followed, it would drop the report.
void CheckEmitter::hide_zero(const Instruction& load) {
  if (!load.getType()->isIntOrPtrTy()) return;
  auto* zero = llvm::InlineAsm::get(llvm::FunctionType::get(ir.getInt64Ty(), false), "mov.u64 $0, 0;", "=l", false);
  llvm::CallInst* opaque = ir.CreateCall(zero);
  opaque->setDoesNotAccessMemory();
  llvm::PHINode& result = *ir.GetInsertBlock()->getSingleSuccessor()->phis().begin();
  result.setIncomingValueForBlock(ir.GetInsertBlock(), load.getType()->isPointerTy()
                                                           ? ir.CreateIntToPtr(opaque, load.getType())
                                                           : ir.CreateZExtOrTrunc(opaque, load.getType()));
}

/// A skipped load gives zero, so `while (x[i] != 5) ++i;` would never end, and the host would never hear of the fault.
/// The thread leaves instead. If others may be waiting for it, only a trap can end them all.
void CheckEmitter::end_endless_loop() {
  if (failures_ == nullptr) {
    llvm::IRBuilder<> entry(&kernel_.ir.getEntryBlock().front());
    failures_ = entry.CreateAlloca(ir.getInt32Ty());
    entry.CreateStore(ir.getInt32(0), failures_);
  }
  Value* count = ir.CreateAdd(ir.CreateLoad(ir.getInt32Ty(), failures_), ir.getInt32(1));
  ir.CreateStore(count, failures_);
  llvm::IRBuilder<>(emit_unless(ir, ir.CreateICmpULT(count, ir.getInt32(max_failed_loop_tests))))
      .CreateIntrinsic(may_threads_leave_ ? llvm::Intrinsic::ID{llvm::Intrinsic::nvvm_exit} : llvm::Intrinsic::trap,
                       {});
}

void CheckEmitter::report_unless(Value* holds, FaultKind kind, const std::string& detail) {
  const llvm::DebugLoc line = ir.getCurrentDebugLocation();
  ir.SetInsertPoint(emit_unless(ir, holds));
  ir.SetCurrentDebugLocation(line);
  emit_fault(ir, ir.getInt32(static_cast<unsigned>(kind)), ir.getInt64(0), ir.getInt64(0), detail);
}

} // namespace ferrule
