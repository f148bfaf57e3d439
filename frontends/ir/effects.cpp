#include "frontends/ir/effects.hpp"

#include "abi/support/text.hpp"
#include "abi/tensor_map.hpp"
#include "frontends/ir/assembly.hpp"
#include "frontends/ir/matrix_shape.hpp"
#include "frontends/ir/safe_code.hpp"

#include <llvm/ADT/StringExtras.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/IR/Module.h>

namespace ferrule {
namespace {

using llvm::CallBase;
using llvm::Instruction;

Effects without_model(std::string reason, std::optional<Footprint> footprint = std::nullopt) {
  Effects effects{.operation = Operation::Unmodelled, .communicates = true};
  effects.unmodelled = {std::move(reason), footprint};
  if (footprint && footprint->group == Footprint::Group::Warp) effects.convergence = Convergence::Warp;
  if (footprint && footprint->group == Footprint::Group::Warpgroup) effects.convergence = Convergence::Warpgroup;
  return effects;
}

Effects without_model_of(llvm::StringRef name, std::optional<Footprint> footprint = std::nullopt) {
  return without_model(quote(name) + " has no model", footprint);
}

Convergence convergence_of_mask(const llvm::Value* mask) {
  const auto* constant = llvm::dyn_cast_or_null<llvm::ConstantInt>(mask);
  return constant != nullptr && constant->isMinusOne() ? Convergence::Warp : Convergence::Partial;
}

/// PTX and NVVM's intrinsics name the narrow scopes in one way, among the other parts of a name.
AtomicScope scope_in_name(llvm::StringRef name) {
  if (llvm::is_contained(llvm::split(name, '.'), "cta")) return AtomicScope::Block;
  return llvm::is_contained(llvm::split(name, '.'), "cluster") ? AtomicScope::Cluster : AtomicScope::Device;
}

/// Returns whether it is a form that is known. `name` is the opcode, or the name of the intrinsic.
bool describe_wmma(llvm::StringRef name, llvm::Value* stride, MemoryAccess& access) {
  static const llvm::StringMap<unsigned> widths = {{"b1", 1},   {"s4", 4},   {"u4", 4},    {"s8", 8},
                                                   {"u8", 8},   {"f16", 16}, {"bf16", 16}, {"tf32", 32},
                                                   {"f32", 32}, {"s32", 32}, {"f64", 64}};
  const llvm::SmallVector<llvm::StringRef> parts(llvm::split(name, '.'));
  const auto has = [&](llvm::StringRef part) { return llvm::is_contained(parts, part); };
  std::optional<MatrixShape> shape;
  unsigned bits = 0;
  for (const llvm::StringRef part : parts) {
    if (!shape) shape = MatrixShape::named(part);
    bits = std::max(bits, widths.lookup(part));
  }
  if (!shape || bits == 0) return false;
  unsigned rows = has("b") ? shape->k : shape->m;
  unsigned columns = has("a") ? shape->k : shape->n;
  if (has("col")) std::swap(rows, columns);
  access.bytes = 0;
  access.rows = {rows, columns * bits / 8, bits, stride};
  access.align = std::min(16U, access.rows->bytes);
  return true;
}

// Lifted PTX

Convergence convergence_of_barrier(const Assembly& assembly) {
  const std::size_t number = assembly.has("red") ? 1 : 0;
  const bool has_count = assembly.operands().size() > (assembly.has("red") ? 3 : 1);
  return !has_count && llvm::isa_and_present<llvm::Constant>(assembly.value_of(number)) ? Convergence::Block
                                                                                        : Convergence::Partial;
}

AccessKind access_kind(Role role, const Assembly& assembly) {
  if (role == Role::Update) return AccessKind::Update;
  if (assembly.operation() == Operation::Mbarrier)
    return role == Role::Read ? AccessKind::AtomicLoad : AccessKind::Store;
  const bool is_ordered = assembly.has("relaxed") || assembly.has("acquire") || assembly.has("release");
  if (role == Role::Read) return is_ordered ? AccessKind::AtomicLoad : AccessKind::Load;
  return is_ordered ? AccessKind::AtomicStore : AccessKind::Store;
}

/// `cp.async` may be told how much to read, or that it is to read nothing. It fills the rest with zeros.
void limit_source(const Assembly& copy, MemoryAccess& source) {
  const bool has_limit = copy.operands().size() > (copy.has("L2::cache_hint") ? 4 : 3);
  if (llvm::Value* limit = has_limit ? copy.value_of(3) : nullptr)
    (limit->getType()->isIntegerTy(1) ? source.is_skipped : source.length) = limit;
}

/// The destination, the source, and for a copy into shared memory its mbarrier.
void describe_bulk_copy(const Assembly& assembly, Effects& effects) {
  const bool is_tensor = effects.operation == Operation::TensorCopy;
  for (const auto& [part, access] : llvm::enumerate(effects.accesses)) {
    if (part == 2)
      access = {access.address, AccessKind::Update, sizeof(std::uint64_t), sizeof(std::uint64_t), AtomicScope::Block};
    else if (!is_tensor)
      access = {.address = access.address,
                .kind = access.kind,
                .bytes = access.bytes,
                .align = 16,
                .length = assembly.value_of(2)};
    else if (part == (copies_into_shared(assembly.opcode()) ? 1 : 0))
      access = {access.address, AccessKind::Load, sizeof(TensorMap::descriptor), alignof(TensorMap)};
    else
      access = {access.address, access.kind, 0, 128};
  }
  if (is_tensor) effects.unmodelled = {"the tensor map of a copy is not known", Footprint{spaces::any, spaces::any}};
}

Effects effects_of_assembly(const Assembly& assembly) {
  const Operation operation = assembly.operation();
  if (operation == Operation::Unmodelled)
    return without_model_of(assembly.opcode(), footprint_of(find_opcode(assembly.opcode()), assembly.opcode()));
  if (operation == Operation::Compute || operation == Operation::ReadRegister) return {operation};
  if (operation == Operation::WarpgroupMatrix) {
    Effects effects =
        without_model("the descriptors of a 'wgmma' are not known", find_opcode(assembly.opcode()).footprint);
    effects.operation = operation;
    return effects;
  }
  Effects effects{.operation = operation,
                  .communicates = true,
                  .is_volatile = assembly.has("volatile"),
                  .is_compare_and_swap = assembly.has("cas"),
                  .is_exchange = assembly.has("exch"),
                  .is_noncoherent = assembly.has("nc")};
  if (operation == Operation::Matrix) effects.convergence = Convergence::Warp;
  if (operation == Operation::WarpgroupFence) effects.convergence = Convergence::Warpgroup;
  if (operation == Operation::Barrier) {
    effects.convergence = convergence_of_barrier(assembly);
    effects.is_unaligned = !assembly.opcode().starts_with("bar.") && !assembly.has("aligned");
  }
  if (takes_lane_mask(operation) || operation == Operation::WarpBarrier)
    effects.convergence = convergence_of_mask(effects.mask = assembly.value_of(assembly.operands().size() - 1));
  for (const auto& [pointer, role] : assembly.addresses()) {
    if (role == Role::Prefetch) continue;
    const std::uint64_t bytes = assembly.bytes_accessed();
    effects.accesses.push_back({pointer, access_kind(role, assembly), bytes, std::max<std::uint64_t>(bytes, 1),
                                scope_in_name(assembly.opcode())});
  }
  if (operation == Operation::AsyncCopy && effects.accesses.size() == 2) limit_source(assembly, effects.accesses[1]);
  if (operation == Operation::BulkCopy || operation == Operation::TensorCopy) describe_bulk_copy(assembly, effects);
  if (operation != Operation::Matrix || effects.accesses.empty()) return effects;
  MemoryAccess& matrix = effects.accesses.front();
  if (assembly.has("m8n8") && !assembly.has("x4")) matrix.lanes = assembly.has("x2") ? 16 : 8;
  if (assembly.opcode().starts_with("wmma") && !describe_wmma(assembly.opcode(), assembly.value_of(2), matrix))
    return without_model_of(assembly.opcode(), Footprint{spaces::any, spaces::any, Footprint::Group::Warp});
  return effects;
}

Effects effects_of_unlifted(const CallBase& call) {
  const llvm::StringRef text = llvm::cast<llvm::InlineAsm>(call.getCalledOperand())->getAsmString().trim();
  // Such a statement is only there to stop the optimiser.
  if (text.empty() && (call.getType()->isVoidTy() || held_value(call) != nullptr)) return {Operation::SideEffect};
  const llvm::StringRef opcode = unmodelled_opcode_in(call);
  const llvm::StringRef first_line = text.take_until([](char letter) { return letter == ';' || letter == '\n'; });
  return without_model_of(opcode.empty() ? first_line.take_front(48) : opcode, footprint_of_unlifted(call));
}

// Intrinsics

Effects effects_of_nvvm(const CallBase& call, llvm::StringRef name) {
  const OpcodeInfo* row = find_intrinsic(name);
  const Operation operation = row != nullptr ? row->operation : Operation::Compute;
  Effects effects{.operation = operation, .communicates = true};
  switch (operation) {
  case Operation::ReadRegister:
  case Operation::SideEffect:
  case Operation::Exit: return {operation};
  case Operation::Fence: return effects;
  case Operation::WarpgroupFence: effects.convergence = Convergence::Warpgroup; return effects;
  case Operation::Barrier: {
    const bool is_whole = name.contains(".all") && llvm::isa<llvm::Constant>(call.getArgOperand(0));
    effects.is_unaligned = !name.contains(".aligned");
    effects.convergence = is_whole ? Convergence::Block : Convergence::Partial;
    return effects;
  }
  case Operation::Shuffle:
  case Operation::WarpReduction:
  case Operation::WarpExchange:
  case Operation::WarpBarrier:
    effects.convergence = convergence_of_mask(effects.mask = call.getArgOperand(name.starts_with("redux") ? 1 : 0));
    return effects;
  case Operation::Atomic: {
    const std::uint64_t bytes = call.getDataLayout().getTypeStoreSize(call.getType());
    effects.accesses = {{call.getArgOperand(0), AccessKind::Update, bytes, bytes, scope_in_name(name)}};
    effects.is_compare_and_swap = name.starts_with("atomic.cas");
    effects.is_exchange = name.starts_with("atomic.exch");
    return effects;
  }
  case Operation::Matrix: {
    if (call.doesNotAccessMemory()) return {.operation = operation, .convergence = Convergence::Warp};
    effects.convergence = Convergence::Warp;
    effects.accesses = {{call.getArgOperand(0), name.contains(".store.") ? AccessKind::Store : AccessKind::Load}};
    llvm::Value* stride = name.contains(".stride") ? call.getArgOperand(call.arg_size() - 1) : nullptr;
    if (name.starts_with("wmma") && describe_wmma(name, stride, effects.accesses.front())) return effects;
    break;
  }
  case Operation::Compute:
    if (call.doesNotAccessMemory() && !call.getCalledFunction()->isConvergent()) return {};
    break;
  default: break;
  }
  return without_model_of(call.getCalledFunction()->getName(),
                          row != nullptr && row->footprint ? footprint_of(*row, name) : std::nullopt);
}

Effects effects_of_block_copy(const llvm::MemIntrinsic& call) {
  Effects effects{
      .operation = Operation::BlockCopy, .communicates = call.isVolatile(), .is_volatile = call.isVolatile()};
  const auto* constant = llvm::dyn_cast<llvm::ConstantInt>(call.getLength());
  const auto add = [&](llvm::Value* address, AccessKind kind, llvm::MaybeAlign align) {
    effects.accesses.push_back({.address = address,
                                .kind = kind,
                                .bytes = constant != nullptr ? constant->getZExtValue() : 0,
                                .align = align.valueOrOne().value(),
                                .length = call.getLength()});
  };
  add(call.getRawDest(), AccessKind::Store, call.getDestAlign());
  if (const auto* copy = llvm::dyn_cast<llvm::MemTransferInst>(&call))
    add(copy->getRawSource(), AccessKind::Load, copy->getSourceAlign());
  return effects;
}

Effects effects_of_call(const CallBase& call) {
  if (const auto assembly = Assembly::of(call)) return effects_of_assembly(*assembly);
  if (call.isInlineAsm()) return effects_of_unlifted(call);
  const llvm::Function* callee = call.getCalledFunction();
  if (callee == nullptr) return without_model("it calls through a function pointer");
  if (!callee->isIntrinsic()) return {Operation::Call};
  if (const auto* copy = llvm::dyn_cast<llvm::MemIntrinsic>(&call)) return effects_of_block_copy(*copy);
  if (const llvm::StringRef name = nvvm_name(call); !name.empty()) return effects_of_nvvm(call, name);
  const llvm::Intrinsic::ID id = callee->getIntrinsicID();
  if (id == llvm::Intrinsic::trap) return {Operation::Trap};
  if (call.doesNotAccessMemory()) return {};
  if (call.onlyAccessesInaccessibleMemory() || llvm::cast<llvm::IntrinsicInst>(call).isAssumeLikeIntrinsic() ||
      id == llvm::Intrinsic::stacksave || id == llvm::Intrinsic::stackrestore)
    return {Operation::SideEffect};
  return without_model_of(callee->getName());
}

// LLVM's own instructions

AtomicScope scope_of(const Instruction& instruction) {
  const auto id = llvm::getAtomicSyncScopeID(&instruction);
  const llvm::StringRef name = id ? instruction.getContext().getSyncScopeName(*id).value_or("?") : "";
  if (name.empty() || name == "device") return AtomicScope::Device;
  if (name == "cluster") return AtomicScope::Cluster;
  return name == "block" ? AtomicScope::Block : AtomicScope::Thread;
}

bool is_exchange(const Instruction& instruction) {
  const auto* update = llvm::dyn_cast<llvm::AtomicRMWInst>(&instruction);
  return update != nullptr && update->getOperation() == llvm::AtomicRMWInst::Xchg;
}

template <class Access>
Effects effects_of_access(const Access& access, Operation operation, AccessKind kind, llvm::Type* type) {
  return {.operation = operation,
          .accesses = {{access.getOperand(Access::getPointerOperandIndex()), kind,
                        access.getDataLayout().getTypeStoreSize(type), access.getAlign().value(), scope_of(access)}},
          .communicates = access.isAtomic() || access.isVolatile(),
          .is_volatile = access.isVolatile(),
          .is_compare_and_swap = llvm::isa<llvm::AtomicCmpXchgInst>(access),
          .is_exchange = is_exchange(access),
          .is_noncoherent = access.hasMetadata(llvm::LLVMContext::MD_invariant_load)};
}

} // namespace

Effects effects_of(const Instruction& instruction) {
  if (const auto* load = llvm::dyn_cast<llvm::LoadInst>(&instruction))
    return effects_of_access(*load, Operation::Load, load->isAtomic() ? AccessKind::AtomicLoad : AccessKind::Load,
                             load->getType());
  if (const auto* store = llvm::dyn_cast<llvm::StoreInst>(&instruction))
    return effects_of_access(*store, Operation::Store, store->isAtomic() ? AccessKind::AtomicStore : AccessKind::Store,
                             store->getValueOperand()->getType());
  if (const auto* update = llvm::dyn_cast<llvm::AtomicRMWInst>(&instruction))
    return effects_of_access(*update, Operation::Atomic, AccessKind::Update, update->getType());
  if (const auto* swap = llvm::dyn_cast<llvm::AtomicCmpXchgInst>(&instruction))
    return effects_of_access(*swap, Operation::Atomic, AccessKind::Update, swap->getNewValOperand()->getType());
  if (const auto* call = llvm::dyn_cast<CallBase>(&instruction)) return effects_of_call(*call);
  if (llvm::isa<llvm::FenceInst>(instruction)) return {.operation = Operation::Fence, .communicates = true};
  return instruction.mayReadOrWriteMemory() ? without_model_of(instruction.getOpcodeName()) : Effects();
}

AccessKind kind_of_tensor_copy(const Instruction& copy) {
  const llvm::StringRef opcode = opcode_of(copy);
  if (copies_into_shared(opcode)) return AccessKind::Load;
  return find_opcode(opcode).role(0) == Role::Update ? AccessKind::Update : AccessKind::Store;
}

llvm::Function* direct_callee(const Instruction& instruction) {
  const auto* call = llvm::dyn_cast<CallBase>(&instruction);
  llvm::Function* callee = call == nullptr ? nullptr : call->getCalledFunction();
  return callee == nullptr || callee->isIntrinsic() ? nullptr : callee;
}

llvm::Value* held_value(const llvm::Value& value) {
  const auto* call = llvm::dyn_cast<CallBase>(&value);
  const auto* assembly = call != nullptr ? llvm::dyn_cast<llvm::InlineAsm>(call->getCalledOperand()) : nullptr;
  if (assembly == nullptr || !assembly->getAsmString().trim().empty() || call->arg_size() != 1 ||
      call->getType() != call->getArgOperand(0)->getType())
    return nullptr;
  const llvm::InlineAsm::ConstraintInfoVector constraints = assembly->ParseConstraints();
  return constraints.front().hasMatchingInput() ? call->getArgOperand(0) : nullptr;
}

bool is_trap(const Instruction& instruction) {
  const auto* call = llvm::dyn_cast<CallBase>(&instruction);
  const llvm::Function* callee = call == nullptr ? nullptr : call->getCalledFunction();
  return callee != nullptr && callee->isDeclaration() &&
         (callee->getIntrinsicID() == llvm::Intrinsic::trap || callee->getName() == "__assertfail");
}

bool ends_thread(const Instruction& instruction) {
  const auto* call = llvm::dyn_cast<CallBase>(&instruction);
  return call != nullptr && (call->getIntrinsicID() == llvm::Intrinsic::nvvm_exit || is_trap(instruction));
}

bool is_assumption(const Instruction& instruction) {
  if (!llvm::isa<llvm::AssumeInst, llvm::UnreachableInst>(instruction) || is_safe(instruction)) return false;
  return !instruction.isTerminator() || llvm::none_of(*instruction.getParent(), ends_thread);
}

bool is_thread_private(const llvm::Value* object) {
  const auto* argument = llvm::dyn_cast<llvm::Argument>(object);
  return llvm::isa<llvm::AllocaInst>(object) || (argument != nullptr && argument->hasByValAttr());
}

std::optional<SpecialRegister> special_register_of(const llvm::Value& value) {
  using enum SpecialRegister::Kind;
  static const llvm::StringMap<SpecialRegister::Kind> with_axis = {
      {"tid", ThreadIndex}, {"ntid", BlockSize}, {"ctaid", BlockIndex}, {"nctaid", GridSize}};
  static const llvm::StringMap<SpecialRegister::Kind> plain = {
      {"laneid", Lane}, {"warpsize", WarpSize}, {"dynamic_smem_size", DynamicSharedSize}};
  llvm::StringRef name = opcode_of(value);
  if (!name.consume_front("%")) {
    name = nvvm_name(value);
    if (!name.consume_front("read.ptx.sreg.")) return std::nullopt;
  }
  const auto [family, axis] = name.split('.');
  if (with_axis.contains(family) && llvm::is_contained({"x", "y", "z"}, axis))
    return SpecialRegister{with_axis.lookup(family), static_cast<unsigned>(axis[0] - 'x')};
  if (plain.contains(name)) return SpecialRegister{plain.lookup(name)};
  return SpecialRegister{name.starts_with("reserved_smem") ? Constant : Other};
}

std::optional<Increment> increment_of(const Instruction& instruction) {
  if (!instruction.getType()->isIntegerTy()) return std::nullopt;
  if (const auto* update = llvm::dyn_cast<llvm::AtomicRMWInst>(&instruction)) {
    if (update->getOperation() == llvm::AtomicRMWInst::UIncWrap) return Increment{nullptr, update->getValOperand()};
    return update->getOperation() == llvm::AtomicRMWInst::Add ? std::optional(Increment{update->getValOperand()})
                                                              : std::nullopt;
  }
  if (nvvm_name(instruction).starts_with("atomic.add.gen.i")) return Increment{instruction.getOperand(1)};
  const std::optional<Assembly> assembly = Assembly::of(instruction);
  const llvm::Value* operand = assembly && assembly->operation() == Operation::Atomic ? assembly->value_of(2) : nullptr;
  if (operand == nullptr || (!assembly->has("u32") && !assembly->has("s32") && !assembly->has("u64")))
    return std::nullopt;
  if (assembly->has("inc")) return Increment{nullptr, operand};
  return assembly->has("add") ? std::optional(Increment{operand}) : std::nullopt;
}

bool is_election(const llvm::Value& value) { return opcode_of(value) == "elect.sync"; }

std::optional<Shuffle> shuffle_of(const llvm::Value& value) {
  using enum Shuffle::Mode;
  static const llvm::StringMap<Shuffle::Mode> modes = {{"up", Up}, {"down", Down}, {"bfly", Butterfly}, {"idx", Index}};
  const std::optional<Assembly> assembly = Assembly::of(value);
  llvm::StringRef name = assembly ? assembly->opcode() : nvvm_name(value);
  if (!name.consume_front("shfl.sync.") || !modes.contains(name.split('.').first)) return std::nullopt;
  // The instruction has its result before these, and the intrinsic its mask.
  const auto operand = [&](unsigned index) -> const llvm::Value* {
    return assembly ? assembly->value_of(index) : llvm::cast<CallBase>(value).getArgOperand(index);
  };
  const Shuffle shuffle{modes.lookup(name.split('.').first), operand(1), operand(2), operand(3)};
  if (llvm::is_contained({shuffle.value, shuffle.lane, shuffle.last_lane}, nullptr)) return std::nullopt;
  return shuffle;
}

} // namespace ferrule
