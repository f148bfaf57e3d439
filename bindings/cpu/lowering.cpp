// On the host, a pointer in any state space is a plain address. PTX may keep a shared, local or constant address in 32
// bits, though, so where an integer becomes such a pointer, its high bits are restored from an address known to be
// near.
#include "bindings/cpu/lowering.hpp"

#include "bindings/cpu/instrumentation.hpp"
#include "bindings/cpu/nans.hpp"
#include "bindings/cpu/system_calls.hpp"
#include "frontends/ir/assembly.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/ir/pointer_recovery.hpp"
#include "frontends/ir/references.hpp"
#include "frontends/ir/target.hpp"

#include <llvm/Analysis/CFG.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/ReplaceConstant.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>

namespace ferrule::cpu {
namespace {

using llvm::Value;

Space space_of(const Value& pointer) { return static_cast<Space>(pointer.getType()->getPointerAddressSpace()); }

Value* load_pointer(llvm::IRBuilder<>& ir, std::size_t member) {
  return ir.CreateLoad(ir.getPtrTy(), thread_member(ir, member));
}

void expand_constant_addresses(llvm::Module& module) {
  std::vector<llvm::Constant*> constants;
  for (llvm::GlobalVariable& variable : module.globals())
    if (space_of(variable) != Space::Global) constants.push_back(&variable);
  llvm::convertUsersOfConstantsToInstructions(constants);
}

void lower_address_casts(llvm::Function& function, llvm::GlobalVariable* some_constant) {
  for (llvm::Instruction& cast : llvm::make_early_inc_range(llvm::instructions(function))) {
    const bool to_pointer = llvm::isa<llvm::IntToPtrInst>(cast);
    if (!to_pointer && !llvm::isa<llvm::PtrToIntInst>(cast)) continue;
    const Space space = space_of(to_pointer ? cast : *cast.getOperand(0));
    if (space != Space::Shared &&
        (!to_pointer || (space != Space::Local && (space != Space::Const || some_constant == nullptr))))
      continue;

    llvm::IRBuilder<> ir(&cast);
    const auto as_integer = [&](Value* pointer) {
      return ir.CreatePtrToInt(ir.CreateAddrSpaceCast(pointer, ir.getPtrTy()), ir.getInt64Ty());
    };
    Value* near =
        as_integer(space == Space::Const ? some_constant
                                         : load_pointer(ir, space == Space::Shared ? offsetof(ThreadState, shared)
                                                                                   : offsetof(ThreadState, stack)));
    Value* result = nullptr;
    if (to_pointer) {
      // A shared address counts from the start of shared memory, as on a GPU.
      Value* low = ir.CreateZExtOrTrunc(cast.getOperand(0), ir.getInt32Ty());
      if (space != Space::Shared) low = ir.CreateSub(low, ir.CreateTrunc(near, ir.getInt32Ty()));
      result = ir.CreateAddrSpaceCast(
          ir.CreateIntToPtr(ir.CreateAdd(near, ir.CreateSExt(low, ir.getInt64Ty())), ir.getPtrTy()), cast.getType());
    } else {
      result = ir.CreateTrunc(ir.CreateSub(as_integer(cast.getOperand(0)), near), cast.getType());
    }
    cast.replaceAllUsesWith(result);
    cast.eraseFromParent();
  }
}

/// The one kernel that names the variable. Null if a device function or a second kernel does.
const llvm::Function* sole_kernel(const llvm::GlobalVariable& variable) {
  const llvm::Function* sole = nullptr;
  for (const llvm::User* user : variable.users()) {
    const auto* instruction = llvm::dyn_cast<llvm::Instruction>(user);
    if (instruction == nullptr) continue;
    const llvm::Function* function = instruction->getFunction();
    if (!is_kernel(*function) || (sole != nullptr && sole != function)) return nullptr;
    sole = function;
  }
  return sole;
}

void move_to_shared(llvm::GlobalVariable& variable,
                    llvm::function_ref<std::uint64_t(const llvm::Function*)> offset_in) {
  llvm::DenseMap<llvm::Function*, Value*> addresses;
  for (llvm::Use& use : llvm::make_early_inc_range(variable.uses())) {
    auto* user = llvm::dyn_cast<llvm::Instruction>(use.getUser());
    if (user == nullptr) continue;
    Value*& address = addresses[user->getFunction()];
    llvm::IRBuilder<> ir(&*user->getFunction()->getEntryBlock().getFirstInsertionPt());
    if (address == nullptr)
      address = ir.CreateAddrSpaceCast(
          ir.CreatePtrAdd(load_pointer(ir, offsetof(ThreadState, shared)), ir.getInt64(offset_in(user->getFunction()))),
          variable.getType());
    use.set(address);
  }
  variable.replaceAllUsesWith(llvm::PoisonValue::get(variable.getType()));
  variable.eraseFromParent();
}

/// Gives each shared variable its place in the block's memory, and returns where each kernel's dynamic shared memory
/// starts. Kernels lay their own variables over each other's, since a `wgmma` descriptor reaches only 256 KB.
std::map<const llvm::Function*, std::uint64_t> place_shared_variables(llvm::Module& module) {
  std::map<const llvm::Function*, std::vector<llvm::GlobalVariable*>> owned;
  std::vector<llvm::GlobalVariable*> dynamic;
  for (llvm::GlobalVariable& variable : module.globals())
    if (space_of(variable) == Space::Shared)
      (is_dynamic_shared(variable) ? dynamic : owned[sole_kernel(variable)]).push_back(&variable);
  const auto place = [&](const llvm::Function* owner, std::uint64_t end) {
    for (llvm::GlobalVariable* variable : owned[owner]) {
      const std::uint64_t offset = llvm::alignTo(end, variable->getAlign().valueOrOne());
      end = offset + module.getDataLayout().getTypeAllocSize(variable->getValueType());
      move_to_shared(*variable, [&](const llvm::Function*) { return offset; });
    }
    return end;
  };
  const std::uint64_t common = place(nullptr, 0);
  std::map<const llvm::Function*, std::uint64_t> ends;
  std::uint64_t largest = 0;
  for (const llvm::Function& function : module)
    if (is_kernel(function)) largest = std::max(largest, ends[&function] = align_up(place(&function, common), 1024));

  const auto is_in_device_function = [](const llvm::User* user) {
    return llvm::isa<llvm::Instruction>(user) && !is_kernel(*llvm::cast<llvm::Instruction>(user)->getFunction());
  };
  if (llvm::any_of(dynamic, [&](const auto* each) { return llvm::any_of(each->users(), is_in_device_function); }))
    for (auto& [kernel, end] : ends) end = largest;
  for (llvm::GlobalVariable* variable : dynamic)
    move_to_shared(*variable, [&](const llvm::Function* user) { return is_kernel(*user) ? ends[user] : largest; });
  return ends;
}

/// Makes every loop notice an interrupt, or a fault in another block.
void poll_in_loops(llvm::Function& function, HostMachine& machine) {
  llvm::SmallVector<std::pair<const llvm::BasicBlock*, const llvm::BasicBlock*>> back_edges;
  llvm::FindFunctionBackedges(function, back_edges);
  llvm::SetVector<const llvm::BasicBlock*> headers;
  headers.insert_range(llvm::make_second_range(back_edges));
  for (const llvm::BasicBlock* header : headers) {
    llvm::IRBuilder<> ir(&*const_cast<llvm::BasicBlock*>(header)->getFirstInsertionPt());
    Value* stop =
        ir.CreateIsNotNull(ir.CreateLoad(ir.getInt8Ty(), load_pointer(ir, offsetof(ThreadState, stop)), true));
    ir.SetInsertPoint(llvm::SplitBlockAndInsertIfThen(stop, ir.GetInsertPoint(), true,
                                                      llvm::MDBuilder(ir.getContext()).createUnlikelyBranchWeights()));
    machine.call(ir, [](ThreadState& thread, const Operands&) -> std::uint64_t { thread.block->abandon(); });
  }
}

/// Takes out what stayed assembly, so that the image's other kernels still compile.
std::optional<Note> remove_unsupported(llvm::Function& function) {
  std::optional<Note> first;
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
    const auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
    const llvm::Function* callee = call == nullptr ? nullptr : call->getCalledFunction();
    const bool is_missing =
        callee != nullptr && callee->isDeclaration() && (!callee->isIntrinsic() || callee->isTargetIntrinsic());
    if (call == nullptr || (!call->isInlineAsm() && !is_missing)) continue;
    if (!first) first = Note{location_of(instruction), (is_missing ? callee->getName() : opcode_of(*call)).str()};
    if (!instruction.getType()->isVoidTy())
      instruction.replaceAllUsesWith(llvm::Constant::getNullValue(instruction.getType()));
    instruction.eraseFromParent();
  }
  return first;
}

std::vector<Value*> load_parameters(llvm::IRBuilder<>& ir, llvm::Function& kernel, Value* table) {
  std::vector<Value*> arguments = {thread_member(ir, 0)};
  for (const llvm::Argument& parameter : llvm::drop_begin(kernel.args())) {
    Value* bytes = ir.CreateLoad(ir.getPtrTy(), ir.CreateConstGEP1_64(ir.getPtrTy(), table, parameter.getArgNo() - 1));
    if (!parameter.hasByValAttr()) {
      arguments.push_back(ir.CreateAlignedLoad(parameter.getType(), bytes, llvm::Align(1)));
      continue;
    }
    llvm::AllocaInst* copy = ir.CreateAlloca(parameter.getParamByValType());
    copy->setAlignment(parameter.getParamAlign().valueOrOne());
    ir.CreateMemCpy(copy, copy->getAlign(), bytes, llvm::Align(1),
                    kernel.getDataLayout().getTypeAllocSize(copy->getAllocatedType()));
    arguments.push_back(copy);
  }
  return arguments;
}

/// Emits `body` inside loops over the thread's coordinates, from `axis` down to x.
void for_each_thread(llvm::IRBuilder<>& ir, int axis, Value* outer_index, llvm::function_ref<void()> body) {
  if (axis < 0) {
    ir.CreateStore(outer_index, thread_member(ir, offsetof(ThreadState, index)));
    return body();
  }
  const std::size_t lane = sizeof(std::uint32_t) * axis;
  Value* count = ir.CreateLoad(ir.getInt32Ty(), thread_member(ir, offsetof(ThreadState, ntid) + lane));
  const auto [inside, coordinate] = llvm::SplitBlockAndInsertSimpleForLoop(count, ir.GetInsertPoint());
  ir.SetInsertPoint(inside);
  ir.CreateStore(coordinate, thread_member(ir, offsetof(ThreadState, tid) + lane));
  for_each_thread(ir, axis - 1, ir.CreateAdd(ir.CreateMul(outer_index, count), coordinate), body);
}

} // namespace

Lowered lower_for_host(llvm::Module& module, HostMachine& machine) {
  define_system_calls(module, machine);
  for (llvm::Function& function : module) recover_pointers(function);
  expand_constant_addresses(module);
  const auto constant = llvm::find_if(
      module.globals(), [](const llvm::GlobalVariable& variable) { return space_of(variable) == Space::Const; });
  Lowered lowered;
  for (llvm::Function& function : module) {
    if (function.isDeclaration()) continue;
    if (auto note = remove_unsupported(function)) lowered.unsupported[&function] = std::move(*note);
    if (machine.is_checked) instrument(function, machine);
    canonicalize_nans(function);
    lower_address_casts(function, constant == module.global_end() ? nullptr : &*constant);
    poll_in_loops(function, machine);
    // A large frame must not step over its stack's guard page.
    function.addFnAttr("probe-stack", "inline-asm");
  }
  // Casting the address of a variable has made new constants.
  expand_constant_addresses(module);
  lowered.static_shared = place_shared_variables(module);
  for (llvm::Function& function : module) function.setCallingConv(llvm::CallingConv::C);
  return lowered;
}

llvm::Function* create_entry(llvm::Function& kernel, bool one_thread) {
  llvm::LLVMContext& context = kernel.getContext();
  llvm::Type* pointer = llvm::PointerType::get(context, 0);
  llvm::Function* entry =
      llvm::Function::Create(llvm::FunctionType::get(llvm::Type::getVoidTy(context), {pointer, pointer}, false),
                             llvm::GlobalValue::ExternalLinkage, "entry." + kernel.getName(), kernel.getParent());
  entry->addParamAttr(0, llvm::Attribute::NoAlias);
  llvm::IRBuilder<> ir(llvm::BasicBlock::Create(context, "", entry));
  ir.SetInsertPoint(ir.CreateRetVoid());
  const std::vector<Value*> arguments = load_parameters(ir, kernel, entry->getArg(1));
  const auto run_thread = [&] {
    ir.CreateCall(&kernel, arguments)->setAttributes(kernel.getAttributes().removeFnAttributes(context));
  };
  if (one_thread)
    run_thread();
  else
    for_each_thread(ir, 2, ir.getInt32(0), run_thread);
  kernel.addFnAttr(llvm::Attribute::AlwaysInline);
  return entry;
}

} // namespace ferrule::cpu
