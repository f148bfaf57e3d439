#include "linker/guard/check_emitter.hpp"

#include "frontends/ir/assembly.hpp"
#include "frontends/ir/safe_code.hpp"
#include "linker/report/wording.hpp"

#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

namespace ferrule {

using llvm::Instruction;
using llvm::Value;

CheckEmitter::CheckEmitter(const CheckedFunction& kernel, HiddenParameters& hidden)
    : ir(kernel.ir.getContext()), kernel_(kernel), hidden_(hidden), loops_(kernel) {}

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

  // The launch counts elements of the type that was inferred.
  const Parameter& parameter = kernel_.interface.completed.parameters[*slot];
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
    AddressTest own = test_address(ir, memory, ir.CreateSub(end, number(memory.base)), bytes);
    if (memory.is_meant != nullptr) own.is_inside = ir.CreateAnd(own.is_inside, memory.is_meant);
    const auto pick = [&](Value* ours, Value* earlier) {
      return memory.is_meant != nullptr ? ir.CreateSelect(memory.is_meant, ours, earlier) : earlier;
    };
    whole = whole.is_inside == nullptr ? own
                                       : AddressTest{ir.CreateOr(whole.is_inside, own.is_inside),
                                                     pick(own.index, whole.index), pick(own.extent, whole.extent)};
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
             memory.is_meant != nullptr ? join(memories, " or ", std::mem_fn(&AllowedMemory::name)) : memory.name);
  loops_.note_failure(ir, instruction);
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

void CheckEmitter::report_unless(Value* holds, FaultKind kind, const std::string& detail) {
  const llvm::DebugLoc line = ir.getCurrentDebugLocation();
  ir.SetInsertPoint(emit_unless(ir, holds));
  ir.SetCurrentDebugLocation(line);
  emit_fault(ir, ir.getInt32(static_cast<unsigned>(kind)), ir.getInt64(0), ir.getInt64(0), detail);
}

} // namespace ferrule
