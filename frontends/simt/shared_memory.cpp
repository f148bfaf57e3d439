// The library passes each address in shared memory through a marker that says in which phase it is used. Following the
// marker's result to the loads and stores gives each of them its array and its use, which the linker then checks
// against the barriers. An address that cannot be followed is an error.
#include "frontends/ir/lines.hpp"
#include "frontends/ir/safe_code.hpp"
#include "frontends/ir/space.hpp"
#include "frontends/ir/target.hpp"
#include "frontends/simt/lowering.hpp"

#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/CycleInfo.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

namespace ferrule::simt {
namespace {

using llvm::CallInst;
using llvm::Instruction;
using llvm::Value;

using Arrays = llvm::DenseMap<const Value*, llvm::MDNode*>;

std::optional<Phase> phase_of(const CallInst& marked) {
  const auto* phase = llvm::dyn_cast<llvm::ConstantInt>(marked.getArgOperand(2));
  return phase != nullptr ? std::optional(static_cast<Phase>(phase->getZExtValue())) : std::nullopt;
}

SharedUse use_in(Phase phase, const llvm::Use& use) {
  if (phase == Phase::Unowned) return SharedUse::Unowned;
  if (phase != Phase::Owning) return phase == Phase::Reading ? SharedUse::ReadAny : SharedUse::Update;
  const bool reads = llvm::isa<llvm::LoadInst>(use.getUser()) ||
                     (llvm::isa<llvm::MemTransferInst>(use.getUser()) && use.getOperandNo() == 1);
  return reads ? SharedUse::ReadOwn : SharedUse::WriteOwn;
}

/// Returns an instruction through which an address escapes, if there is one.
const Instruction* tag_accesses(CallInst& marked, const Arrays& arrays, std::vector<PhasedAccess>& accesses) {
  llvm::SmallVector<const Value*> sources;
  llvm::getUnderlyingObjects(marked.getArgOperand(0), sources, nullptr, 0);
  const std::optional<Phase> phase = phase_of(marked);
  if (!phase || !llvm::all_of(sources, [&](const Value* source) { return arrays.contains(source); })) return &marked;

  llvm::SetVector<Value*> addresses;
  addresses.insert(&marked);
  for (std::size_t next = 0; next < addresses.size(); ++next) {
    for (const llvm::Use& use : addresses[next]->uses()) {
      auto& user = *llvm::cast<Instruction>(use.getUser());
      if (llvm::isa<llvm::ICmpInst>(user) || user.isDroppable()) continue;
      if (llvm::isa<llvm::StoreInst>(user) && use.getOperandNo() == 0) return &user;
      if (!user.mayReadOrWriteMemory()) {
        addresses.insert(&user);
        continue;
      }
      // Its callee would take it for the thread's own, or for memory that no other block changes.
      if (*phase >= Phase::Unowned && is_import(user))
        throw Error(location_of(user),
                    "a view from span(), view_in_block() or atomic_in_block() cannot be passed to another input");
      for (const Value* source : sources) {
        const SharedAccess access{arrays.lookup(source), use_in(*phase, use)};
        const bool reads =
            *phase == Phase::ReadingRemote || access.use == SharedUse::ReadOwn || access.use == SharedUse::ReadAny;
        accesses.push_back({&user, access.array, *phase, !reads});
        if (!is_remote(*phase)) add_shared_access(user, access);
      }
    }
  }
  return nullptr;
}

void emit_barrier(Instruction* before) {
  llvm::IRBuilder<> ir(before);
  ir.CreateIntrinsic(llvm::Intrinsic::nvvm_barrier_cta_sync_aligned_all, {}, {ir.getInt32(0)});
}

Value* create_memory(CallInst& allocation) {
  llvm::Module& module = *allocation.getModule();
  llvm::IRBuilder<> ir(&allocation);
  const auto operand = [&](unsigned index) {
    return llvm::cast<llvm::ConstantInt>(allocation.getArgOperand(index))->getZExtValue();
  };
  const bool is_dynamic = operand(1) == 0;
  llvm::Type* type = llvm::ArrayType::get(ir.getInt8Ty(), is_dynamic ? 0 : operand(0));
  auto* memory = new llvm::GlobalVariable(
      module, type, false, is_dynamic ? llvm::GlobalValue::ExternalLinkage : llvm::GlobalValue::InternalLinkage,
      is_dynamic ? nullptr : llvm::UndefValue::get(type), is_dynamic ? "dynamic_shared" : "shared", nullptr,
      llvm::GlobalValue::NotThreadLocal, static_cast<unsigned>(Space::Shared));
  memory->setAlignment(llvm::Align(operand(2)));
  Value* start = ir.CreateAddrSpaceCast(memory, ir.getPtrTy());
  return is_dynamic ? ir.CreatePtrAdd(start, allocation.getArgOperand(0)) : start;
}

} // namespace

void hoist_shared_memory(llvm::Function& function) {
  const std::vector<CallInst*> releases = find_calls(function, marker::release);
  llvm::CycleInfo cycles;
  if (!releases.empty()) cycles.compute(function);
  for (CallInst* release : releases) {
    if (cycles.getCycle(release->getParent()) != nullptr) emit_barrier(release);
    release->eraseFromParent();
  }
  for (CallInst* allocation : find_calls(function, marker::shared)) {
    allocation->setCannotMerge();
    allocation->setOnlyAccessesInaccessibleMemory();
    if (llvm::cast<llvm::Constant>(allocation->getArgOperand(1))->isNullValue()) continue;
    if (!llvm::isa<llvm::ConstantInt>(allocation->getArgOperand(0)))
      allocation->setArgOperand(0, allocation->getArgOperand(1));
    allocation->moveBefore(function.getEntryBlock().getFirstNonPHIOrDbgOrAlloca());
  }
  if (llvm::Function* phase = function.getParent()->getFunction(marker::phase)) {
    phase->setAttributes({});
    phase->setDoesNotAccessMemory();
    phase->setDoesNotThrow();
    phase->setWillReturn();
  }
  for (CallInst* marked : find_calls(function, marker::phase)) {
    marked->setAttributes({});
    marked->setCannotMerge();
  }
}

void lower_shared_memory(llvm::Function& function, bool is_fully_safe) {
  const std::vector<CallInst*> allocations = find_calls(function, marker::shared);
  Arrays arrays;
  for (const CallInst* allocation : allocations)
    arrays[allocation] = create_shared_array(function.getContext(), location_of(*allocation));
  const std::vector<CallInst*> phases = find_calls(function, marker::phase);
  std::vector<PhasedAccess> accesses;
  for (CallInst* marked : phases)
    if (const Instruction* lost = tag_accesses(*marked, arrays, accesses); lost != nullptr && is_fully_safe)
      throw Error(location_of(*lost), "a view of shared memory is kept in an array that is indexed at run time, so its "
                                      "barriers cannot be checked; give it a variable of its own");
  for (const PhasedAccess& access : accesses)
    if (access.phase == Phase::Unowned && is_fully_safe && !is_kernel(function))
      throw Error(location_of(*access.instruction),
                  "span() and copy_async() are proved for a whole kernel, so an exported function cannot use them");
  if (is_fully_safe) check_cluster_phases(function, accesses);
  bool has_remote_accesses = false;
  for (CallInst* marked : phases) {
    llvm::IRBuilder<> ir(marked);
    Value* address = marked->getArgOperand(0);
    if (is_remote(phase_of(*marked).value_or(Phase::Owning))) {
      address = emit_remote_address(ir, address, marked->getArgOperand(1));
      has_remote_accesses = true;
    }
    marked->replaceAllUsesWith(address);
    marked->eraseFromParent();
  }
  lower_cluster_operations(function, has_remote_accesses);
  // Its memory may still be in use from the call before.
  if (!is_kernel(function) && !allocations.empty()) emit_barrier(allocations.front());
  for (CallInst* allocation : allocations) {
    if (!allocation->use_empty()) allocation->replaceAllUsesWith(create_memory(*allocation));
    allocation->eraseFromParent();
  }
}

} // namespace ferrule::simt
