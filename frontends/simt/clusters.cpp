// Clusters in safe SIMT code. A block may read the shared memory of the others in its cluster, or update it atomically.
//
// All threads of a cluster pass the same calls of sync_cluster(), in the same order. So whatever can be reached from
// one of them without passing another may happen at the same time, in different blocks, on whichever path it lies:
//
//   *s.mine() = x;                                      if (cluster_rank() == 0) y = s.view_in_block(1)[0];
//   sync_cluster();                                     else *s.mine() = x;
//   y = s.view_in_block(1)[0];    accepted              refused
//
// Only a kernel can use clusters, and it has everything inlined, so all of that is checked here and not by the linker.
#include "abi/support/text.hpp"
#include "frontends/ir/assembly.hpp"
#include "frontends/ir/effects.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/ir/safe_code.hpp"
#include "frontends/ir/uniformity.hpp"
#include "frontends/simt/lowering.hpp"

#include <llvm/Analysis/PostDominators.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

namespace ferrule::simt {
namespace {

using llvm::CallInst;
using llvm::Instruction;
using llvm::Value;

constexpr llvm::StringLiteral cluster_attribute = "nvvm.cluster_dim";
constexpr int first_with_clusters = 90;

bool calls(const Instruction& instruction, llvm::StringRef callee) {
  const auto* call = llvm::dyn_cast<CallInst>(&instruction);
  return call != nullptr && call->getCalledOperand()->getName() == callee;
}

bool is_only_loaded(const Value& address) {
  return llvm::all_of(address.users(), [](const llvm::User* user) {
    return llvm::isa<llvm::LoadInst>(user) || (llvm::isa<llvm::GetElementPtrInst>(user) && is_only_loaded(*user));
  });
}

bool may_differ_in_cluster(const Instruction& instruction) {
  if (const auto* load = llvm::dyn_cast<llvm::LoadInst>(&instruction)) {
    const auto* parameter = llvm::dyn_cast<llvm::Argument>(llvm::getUnderlyingObject(load->getPointerOperand()));
    return parameter == nullptr || !parameter->hasByValAttr() || !is_only_loaded(*parameter);
  }
  if (const auto read = special_register_of(instruction)) return !read->is_size();
  if (calls(instruction, marker::cluster_index)) return false;
  const auto* call = llvm::dyn_cast<CallInst>(&instruction);
  if (call != nullptr && call->getIntrinsicID() == llvm::Intrinsic::not_intrinsic) return true;
  return llvm::isa<llvm::AllocaInst>(instruction) || instruction.mayReadOrWriteMemory() ||
         effects_of(instruction).operation != Operation::Compute;
}

void check_barriers(llvm::Function& kernel, llvm::ArrayRef<CallInst*> barriers) {
  const Uniformity uniformity(kernel, llvm::PostDominatorTree(kernel),
                              {may_differ_in_cluster, [](const llvm::Use&) { return false; }});
  for (const CallInst* barrier : barriers)
    if (const Instruction* branch = uniformity.divergent_branch(barrier->getParent()))
      throw Error(location_of(*barrier), "sync_cluster() may be reached by only some threads of a cluster",
                  {{location_of(*branch), "this condition may differ between them; it may depend only on the kernel's "
                                          "numbers and sizes, and on cluster_index()"}});
}

/// What can be reached from `start` without passing a barrier of the cluster.
llvm::DenseSet<const Instruction*> find_interval(const Instruction& start) {
  llvm::DenseSet<const Instruction*> reached;
  for (std::vector<const Instruction*> pending = {&start}; !pending.empty();) {
    const Instruction* at = pending.back();
    pending.pop_back();
    if (calls(*at, marker::sync_cluster) || !reached.insert(at).second) continue;
    if (!at->isTerminator())
      pending.push_back(at->getNextNode());
    else
      for (const llvm::BasicBlock* next : llvm::successors(at)) pending.push_back(&next->front());
  }
  return reached;
}

/// A block's own atomics have too narrow a scope to meet those of other blocks.
bool may_race(const PhasedAccess& remote, const PhasedAccess& other) {
  return remote.array == other.array && remote.phase != other.phase && (remote.writes || other.writes);
}

[[noreturn]] void refuse(const PhasedAccess& remote, const PhasedAccess* other) {
  const Location declared = declaration_of(*remote.array);
  const Note note =
      other == nullptr || location_of(*other->instruction) == declared
          ? Note{declared, "that block zeroes it here"}
          : Note{location_of(*other->instruction), concat("it is also ", other->writes ? "written" : "read", " here")};
  throw Error(location_of(*remote.instruction),
              concat("another block's shared memory is ", remote.writes ? "updated" : "read",
                     " while that block may be using it; put sync_cluster() between"),
              {note});
}

/// It is not `.aligned`, since threads may return from different places.
void emit_cluster_barrier(Instruction* before) {
  llvm::IRBuilder<> ir(before);
  auto* type = llvm::FunctionType::get(ir.getVoidTy(), false);
  for (const llvm::StringRef opcode : {"barrier.cluster.arrive", "barrier.cluster.wait"}) {
    CallInst* call = ir.CreateCall(llvm::InlineAsm::get(type, opcode.str() + ';', "~{memory}", true));
    call->setConvergent();
    Assembly::mark(*call, opcode);
  }
}

} // namespace

void fold_cluster_size(llvm::Function& function, const Contract* kernel, Architecture architecture) {
  const Integer size = kernel != nullptr ? constant_shape(kernel->cluster).value_or(Shape{1, 1, 1})[0] : 1;
  if (size > 1 && architecture.number < first_with_clusters)
    throw Error(kernel->location, concat("a kernel with a cluster needs sm_90 or later, and not ",
                                         to_string(architecture), "; link it with --arch sm_90"));
  if (const auto grid = size > 1 ? constant_shape(kernel->grid) : std::nullopt; grid && (*grid)[0] % size != 0)
    throw Error(kernel->location, concat("a grid of ", to_string((*grid)[0]),
                                         " blocks is no whole number of clusters of ", to_string(size)));
  if (size > 1) function.addFnAttr(cluster_attribute, to_string(size));
  for (const llvm::StringRef name : {marker::cluster_size, marker::cluster_index, marker::sync_cluster})
    if (const std::vector<CallInst*> uses = find_calls(function, name); !uses.empty() && size <= 1)
      throw Error(location_of(*uses.front()),
                  "only a kernel with a cluster can do this, as in FERRULE_KERNEL(block(256), cluster(2))");
  for (CallInst* call : find_calls(function, marker::cluster_size)) {
    call->replaceAllUsesWith(llvm::ConstantInt::get(call->getType(), static_cast<std::uint64_t>(size)));
    call->eraseFromParent();
  }
}

void check_cluster_phases(llvm::Function& kernel, llvm::ArrayRef<PhasedAccess> accesses) {
  if (!kernel.hasFnAttribute(cluster_attribute)) return;
  const std::vector<CallInst*> barriers = find_calls(kernel, marker::sync_cluster);
  check_barriers(kernel, barriers);
  for (const PhasedAccess& access : accesses)
    if (access.phase == Phase::Unowned && !barriers.empty())
      throw Error(location_of(*access.instruction),
                  "span() and copy_async() cannot be proved in a kernel that has sync_cluster()");
  const auto check_interval = [&](const Instruction& start, bool is_first) {
    const llvm::DenseSet<const Instruction*> interval = find_interval(start);
    for (const PhasedAccess& remote : accesses) {
      if (!is_remote(remote.phase) || !interval.contains(remote.instruction)) continue;
      for (const PhasedAccess& other : accesses)
        if (interval.contains(other.instruction) && may_race(remote, other)) refuse(remote, &other);
      // The other block may not even have started.
      if (is_first) refuse(remote, nullptr);
    }
  };
  check_interval(kernel.getEntryBlock().front(), true);
  for (const CallInst* barrier : barriers) check_interval(*barrier->getNextNode(), false);
}

void lower_cluster_operations(llvm::Function& kernel, bool has_remote_accesses) {
  for (CallInst* call : find_calls(kernel, marker::cluster_index)) {
    llvm::IRBuilder<> ir(call);
    const auto read = [&](llvm::Intrinsic::ID which) {
      return ir.CreateZExt(ir.CreateIntrinsic(which, {}), ir.getInt64Ty());
    };
    const auto then = [&](llvm::Intrinsic::ID index, llvm::Intrinsic::ID size, Value* outer) {
      return ir.CreateAdd(read(index), ir.CreateMul(read(size), outer));
    };
    using namespace llvm::Intrinsic;
    Value* row = then(nvvm_read_ptx_sreg_ctaid_y, nvvm_read_ptx_sreg_nctaid_y, read(nvvm_read_ptx_sreg_ctaid_z));
    Value* block = then(nvvm_read_ptx_sreg_ctaid_x, nvvm_read_ptx_sreg_nctaid_x, row);
    call->replaceAllUsesWith(
        ir.CreateUDiv(block, ir.getInt64(kernel.getFnAttributeAsParsedInteger(cluster_attribute))));
    call->eraseFromParent();
  }
  for (CallInst* call : find_calls(kernel, marker::sync_cluster)) {
    emit_cluster_barrier(call);
    call->eraseFromParent();
  }
  // A block's shared memory ends with it.
  for (llvm::BasicBlock& block : kernel)
    if (has_remote_accesses && llvm::isa<llvm::ReturnInst>(block.getTerminator()))
      emit_cluster_barrier(block.getTerminator());
}

/// LLVM's intrinsic says that it does not capture the address, as if nothing else could reach that memory.
Value* emit_remote_address(llvm::IRBuilder<>& ir, Value* address, Value* rank) {
  auto* type = llvm::FunctionType::get(ir.getInt64Ty(), {ir.getInt64Ty(), ir.getInt32Ty()}, false);
  CallInst* call = ir.CreateCall(llvm::InlineAsm::get(type, "mapa.u64 $0, $1, $2;", "=l,l,r", false),
                                 {ir.CreatePtrToInt(address, ir.getInt64Ty()), rank});
  Assembly::mark(*call, "mapa.u64");
  return ir.CreateIntToPtr(call, ir.getPtrTy());
}

} // namespace ferrule::simt
