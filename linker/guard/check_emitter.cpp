#include "linker/guard/check_emitter.hpp"

#include "frontends/ir/assembly.hpp"
#include "frontends/ir/safe_code.hpp"
#include "linker/guard/deferred_access.hpp"
#include "linker/guard/skipping.hpp"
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
    AddressTest own = test_offset(ir, memory, offset_in(ir, memory, address), bytes);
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

Value* CheckEmitter::stride_of(const MatrixRows& rows) {
  if (rows.stride == nullptr) return ir.getInt64(rows.bytes);
  return ir.CreateLShr(ir.CreateMul(ir.CreateZExt(rows.stride, ir.getInt64Ty()), ir.getInt64(rows.element_bits)), 3);
}

Value* CheckEmitter::size_of(const MemoryAccess& access) {
  if (access.rows)
    return ir.CreateAdd(ir.CreateMul(stride_of(*access.rows), ir.getInt64(access.rows->count - 1)),
                        ir.getInt64(access.rows->bytes));
  if (access.length != nullptr) return ir.CreateZExt(access.length, ir.getInt64Ty());
  if (access.is_skipped == nullptr) return ir.getInt64(access.bytes);
  return ir.CreateSelect(access.is_skipped, ir.getInt64(0), ir.getInt64(access.bytes));
}

Value* CheckEmitter::is_lane_unused(const MemoryAccess& access) {
  if (access.lanes == warp_size) return ir.getFalse();
  return ir.CreateICmpUGE(ir.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_laneid, {}),
                          ir.getInt32(access.lanes));
}

/// Those who wait for a skipped copy must not wait for its bytes.
void CheckEmitter::complete_bytes(Value* mbarrier, Value* bytes) {
  auto* type = llvm::FunctionType::get(ir.getVoidTy(), {mbarrier->getType(), ir.getInt32Ty()}, false);
  constexpr llvm::StringLiteral opcode = "mbarrier.complete_tx.relaxed.cta.shared::cta.b64";
  llvm::CallInst* call = ir.CreateCall(llvm::InlineAsm::get(type, opcode.str() + " [$0], $1;", "l,r,~{memory}", true),
                                       {mbarrier, ir.CreateTrunc(bytes, ir.getInt32Ty())});
  Assembly::mark(*call, opcode);
}

void CheckEmitter::protect(Instruction& instruction, unsigned part, std::vector<AllowedMemory> memories, Place place,
                           FurtherTests also) {
  // An earlier check may have replaced its operands.
  const Effects effects = kernel_.effects(instruction);
  const MemoryAccess& access = effects.accesses[part];
  ir.SetInsertPoint(&instruction);
  Value* address = access.address;
  Value* bytes = size_of(access);
  if (place == Place::Cold) {
    address = pin(ir, address);
    for (AllowedMemory& memory : memories) {
      memory.run = pin(ir, memory.run);
      for (AllowedMemory::Axis& axis : memory.axes)
        axis = {pin(ir, axis.extent), pin(ir, axis.stride), pin(ir, axis.reciprocal)};
    }
  }
  AddressTest found = test(memories, address, bytes);
  if (also.is_in_space != nullptr) found.is_inside = ir.CreateAnd(found.is_inside, also.is_in_space);
  Value* holds = ir.CreateAnd(found.is_inside, is_aligned(ir, address, access.align));
  if (also.fits != nullptr) holds = ir.CreateAnd(holds, also.fits);
  if (access.rows)
    holds = ir.CreateAnd(holds, ir.CreateIsNull(ir.CreateAnd(stride_of(*access.rows), access.align - 1)));
  if (effects.operation == Operation::BulkCopy)
    holds = ir.CreateAnd(holds, ir.CreateIsNull(ir.CreateAnd(bytes, access.align - 1)));
  if (effects.operation == Operation::AsyncCopy)
    holds = ir.CreateAnd(holds, ir.CreateICmpULE(bytes, ir.getInt64(access.bytes)));
  holds = ir.CreateOr(holds, ir.CreateIsNull(bytes));

  if (effects.convergence == Convergence::None) {
    skip_unless(ir, instruction, holds);
    if (effects.operation == Operation::BulkCopy && effects.accesses.size() == 3)
      complete_bytes(effects.accesses.back().address, bytes);
  } else {
    // A lane cannot skip what its warp does together, so all of them do.
    holds = ir.CreateOr(holds, is_lane_unused(access));
    skip_unless(ir, instruction, emit_vote(ir, holds, /*of_block=*/false));
    ir.SetInsertPoint(emit_unless(ir, holds));
  }
  AllowedMemory named = memories.front();
  if (named.is_meant != nullptr) named.name = join(memories, " or ", std::mem_fn(&AllowedMemory::name));
  if (place == Place::Hot && memories.size() == 1 && named.axes.empty() && also.is_in_space == nullptr)
    found = retest(ir, named, offset_in(ir, named, address), bytes);
  report_access(ir, named, found, access.align, also.fits);
  loops_.note_failure(ir, instruction);
}

void CheckEmitter::stop_overflow(Instruction& instruction, unsigned part, llvm::ArrayRef<AllowedMemory> memories,
                                 Value* fits) {
  const MemoryAccess access = kernel_.effects(instruction).accesses[part];
  ir.SetInsertPoint(&instruction);
  Value* bytes = size_of(access);
  const AddressTest found = test(memories, access.address, bytes);
  skip_unless(ir, instruction, ir.CreateOr({fits, ir.CreateNot(found.is_inside), ir.CreateIsNull(bytes)}));
  emit_fault(ir, ir.getInt32(static_cast<unsigned>(FaultKind::Overflow)), ir.getInt64(0), ir.getInt64(0),
             memories.front().name);
  loops_.note_failure(ir, instruction);
}

bool CheckEmitter::can_defer(const Instruction& instruction, const Value& object) const {
  const std::optional<std::size_t> slot = kernel_.slot_of(&object);
  return DeferredAccess::can_defer(instruction) && !loops_.depend_on(instruction) &&
         (!slot || kernel_.contract.parameters[*slot].array->strides.empty());
}

void CheckEmitter::defer(Instruction& instruction, const std::array<Value*, 2>& objects) {
  auto* copy = llvm::dyn_cast<llvm::MemCpyInst>(&instruction);
  const auto parts = copy != nullptr ? split_copy(*copy) : decltype(split_copy(*copy)){{{&instruction}, {}}};
  for (const auto& [accesses, object] : llvm::zip(parts, objects)) {
    if (object == nullptr) continue;
    ir.SetInsertPoint(accesses.front());
    const AllowedMemory memory = memory_of(*object);
    const std::uint64_t piece = effects_of(*accesses.front()).accesses.front().bytes;
    for (const auto& [index, access] : llvm::enumerate(accesses))
      DeferredAccess::defer(*access, memory, {index * piece, accesses.size() * piece});
  }
}

void CheckEmitter::report_unless(Value* holds, FaultKind kind, const std::string& detail) {
  ir.SetInsertPoint(emit_unless(ir, holds));
  emit_fault(ir, ir.getInt32(static_cast<unsigned>(kind)), ir.getInt64(0), ir.getInt64(0), detail);
}

} // namespace ferrule
