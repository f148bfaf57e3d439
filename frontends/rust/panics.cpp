// A panic becomes a fault report, with its message and its line, in place of a call into `core` that formats text and
// then loops or traps.
//
// Rust code must not go on after it. An exported function returns zero, as a call that is skipped does, so its caller's
// threads stay together. Where threads meet inside it, or it would have to return a pointer, the thread exits.
#include "frontends/ir/pointer_recovery.hpp"
#include "frontends/ir/references.hpp"
#include "frontends/ir/safe_code.hpp"
#include "frontends/ir/target.hpp"
#include "frontends/ir/types.hpp"
#include "frontends/rust/frontend.hpp"

#include <llvm/Analysis/ConstantFolding.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/Demangle/Demangle.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/Transforms/Utils/Cloning.h>
#include <llvm/Transforms/Utils/Local.h>

namespace ferrule::rust {
namespace {

using llvm::CallInst;
using llvm::Function;
using llvm::Value;

/// Past this many instructions, a panic in a helper ends the thread.
constexpr unsigned max_inlined_size = 100'000;

/// "panic_bounds_check", if the function is one of those through which `core` panics.
std::optional<std::string> panic_name(const Function* function) {
  if (function == nullptr || function->getName().starts_with("llvm.")) return std::nullopt;
  const std::string demangled = llvm::demangle(function->getName());
  llvm::StringRef path = demangled;
  // The older mangling ends in a hash. Without either mangling, a C++ namespace could be called `core` too.
  const auto [head, hash] = path.rsplit("::h");
  if (hash.size() == 16)
    path = head;
  else if (!function->getName().starts_with("_R") && path != "rust_begin_unwind")
    return std::nullopt;
  path = path.split("::<").first;
  const llvm::StringRef name = path.substr(path.rfind(':') + 1);
  const bool stops = function->doesNotReturn() || path.contains("::panicking::") || name.starts_with("panic") ||
                     name.ends_with("_fail") || name.ends_with("_failed");
  return name == "rust_begin_unwind" || (path.starts_with("core::") && stops) ? std::optional(name.str())
                                                                              : std::nullopt;
}

/// PTX has an address as an integer, and as one of a state space.
Value* without_casts(Value* value) {
  const auto* cast = llvm::dyn_cast<llvm::Operator>(value);
  return cast != nullptr && llvm::Instruction::isCast(cast->getOpcode()) ? without_casts(cast->getOperand(0)) : value;
}

llvm::Constant* contents_of(Value* address) {
  auto* variable = llvm::dyn_cast_or_null<llvm::GlobalVariable>(address != nullptr ? without_casts(address) : nullptr);
  return variable != nullptr && variable->hasInitializer() ? variable->getInitializer() : nullptr;
}

llvm::StringRef text_at(Value* address) {
  const auto* letters = llvm::dyn_cast_or_null<llvm::ConstantDataSequential>(contents_of(address));
  return letters != nullptr && letters->isString() ? letters->getAsString() : "";
}

/// A `core::panic::Location` is a file's name and its length, a line and a column.
std::optional<Location> read_location(Value* address, const llvm::DataLayout& layout) {
  llvm::Constant* record = contents_of(address);
  if (record == nullptr || layout.getTypeAllocSize(record->getType()) != 24) return std::nullopt;
  const auto number = [&](unsigned offset) -> std::uint32_t {
    const auto* value = llvm::dyn_cast_or_null<llvm::ConstantInt>(llvm::ConstantFoldLoadFromConst(
        record, llvm::Type::getInt32Ty(record->getContext()), llvm::APInt(64, offset), layout));
    return value != nullptr ? value->getZExtValue() : 0;
  };
  const llvm::StringRef file = text_at(record->getAggregateElement(0U)).take_front(number(8));
  return file.empty() ? std::nullopt : std::optional(Location{file.str(), number(16), number(20)});
}

/// A template of `format_args!` is runs of text, each after its length, between placeholders.
std::string spell_template(llvm::StringRef code) {
  constexpr unsigned placeholder = 0xc0;
  std::string text;
  while (!code.empty() && code.front() != '\0') {
    const auto lead = static_cast<unsigned char>(code.front());
    if (lead >= 0x80 && lead != placeholder) return text + "...";
    const unsigned length = lead == placeholder ? 0 : lead;
    text += lead == placeholder ? "{}" : code.substr(1, length).str();
    code = code.substr(1 + length);
  }
  return text;
}

struct Panic {
  std::optional<Location> location;
  std::string message;
};

/// Where `core` was optimised along with the crate, the constants may stand in the functions that `call` leads to.
void read_constants(CallInst& call, Panic& panic, int depth = 0) {
  if (!panic.location && !call.arg_empty())
    panic.location = read_location(call.getArgOperand(call.arg_size() - 1), call.getDataLayout());
  if (const llvm::StringRef text = call.arg_size() == 3 ? text_at(call.getArgOperand(0)) : ""; panic.message.empty())
    panic.message = text.empty() || llvm::isa<llvm::ConstantInt>(without_casts(call.getArgOperand(1)))
                        ? text.str()
                        : spell_template(text);
  std::vector<CallInst*> inner;
  for (llvm::Instruction& instruction : llvm::instructions(call.getCalledFunction()))
    if (auto* next = llvm::dyn_cast<CallInst>(&instruction); next != nullptr && panic_name(next->getCalledFunction()))
      inner.push_back(next);
  if (inner.size() == 1 && depth < 8) read_constants(*inner.front(), panic, depth + 1);
}

/// The arguments of a message hold the addresses of `core`'s formatting functions, which no input defines.
void erase_message_arguments(llvm::Instruction& end) {
  for (llvm::Instruction* next = &end; next->getPrevNode() != nullptr;) {
    llvm::Instruction* instruction = next->getPrevNode();
    const auto* store = llvm::dyn_cast<llvm::StoreInst>(instruction);
    if (llvm::isInstructionTriviallyDead(instruction) ||
        (store != nullptr && llvm::isa<llvm::AllocaInst>(llvm::getUnderlyingObject(store->getPointerOperand(), 0))))
      instruction->eraseFromParent();
    else if (instruction->mayReadFromMemory() && !instruction->isLifetimeStartOrEnd() && !is_fault_report(*instruction))
      return;
    else
      next = instruction;
  }
}

void report(CallInst& call, llvm::StringRef name) {
  Panic panic;
  read_constants(call, panic);
  llvm::IRBuilder<> ir(&call);
  if (const llvm::DILocation* place = call.getDebugLoc(); place != nullptr && panic.location) {
    auto* file = llvm::DIFile::get(ir.getContext(), panic.location->file, "");
    ir.SetCurrentDebugLocation(llvm::DILocation::get(
        ir.getContext(), panic.location->line, panic.location->column,
        llvm::DILexicalBlockFile::get(ir.getContext(), place->getScope(), file, 0), place->getInlinedAt()));
  }
  const bool is_index = name == "panic_bounds_check" && call.arg_size() == 3;
  if (panic.message.empty()) {
    name.consume_front("panic_const_");
    panic.message = name.str();
    std::ranges::replace(panic.message, '_', ' ');
  }
  const auto number = [&](unsigned index) { return is_index ? call.getArgOperand(index) : ir.getInt64(0); };
  emit_fault(ir, ir.getInt32(static_cast<unsigned>(is_index ? FaultKind::Index : FaultKind::Panic)), number(0),
             number(1), is_index ? "" : panic.message);
  llvm::Instruction* exit = ir.CreateIntrinsic(llvm::Intrinsic::nvvm_exit, {});
  llvm::changeToUnreachable(&call);
  erase_message_arguments(*exit);
}

template <class Test> bool reaches(Function& function, Test test) {
  return llvm::any_of(reachable_from({&function}), [&](const llvm::GlobalValue* value) {
    const auto* reached = llvm::dyn_cast<Function>(value);
    return reached != nullptr && llvm::any_of(llvm::instructions(reached), test);
  });
}

bool may_meet_threads(const llvm::Instruction& instruction) {
  const auto* call = llvm::dyn_cast<CallInst>(&instruction);
  if (call == nullptr || is_fault_report(*call) || is_exit_after_panic(*call)) return false;
  const Function* callee = call->getCalledFunction();
  if (callee == nullptr) return !call->isInlineAsm() || call->isConvergent();
  return callee->isIntrinsic() ? callee->isConvergent()
                               : callee->isDeclaration() && !callee->getName().starts_with("__nv_");
}

void inline_what_panics(Function& function) {
  for (bool is_changed = true; is_changed && function.getInstructionCount() < max_inlined_size;) {
    std::vector<CallInst*> calls;
    for (llvm::Instruction& instruction : llvm::instructions(function)) {
      auto* call = llvm::dyn_cast<CallInst>(&instruction);
      Function* callee = call != nullptr ? call->getCalledFunction() : nullptr;
      const auto calls_it = [&](const llvm::Instruction& inner) {
        return llvm::is_contained(inner.operands(), callee);
      };
      if (callee != nullptr && reaches(*callee, is_exit_after_panic) && !reaches(*callee, calls_it))
        calls.push_back(call);
    }
    is_changed = false;
    for (CallInst* call : calls) {
      llvm::InlineFunctionInfo info;
      is_changed |= llvm::InlineFunction(*call, info).isSuccess();
    }
  }
}

void return_after_panics(Function& function) {
  llvm::Type* result = function.getReturnType();
  for (llvm::BasicBlock& block : function) {
    llvm::Instruction* exit = block.getTerminator()->getPrevNode();
    if (exit == nullptr || !is_exit_after_panic(*exit)) continue;
    llvm::IRBuilder<>(exit).CreateRet(result->isVoidTy() ? nullptr : llvm::Constant::getNullValue(result));
    exit->eraseFromParent();
    block.back().eraseFromParent();
    function.removeRetAttr(llvm::Attribute::Range);
    function.removeRetAttr(llvm::Attribute::NoFPClass);
    for (llvm::Argument& argument : function.args()) {
      argument.removeAttr(llvm::Attribute::Returned);
      argument.removeAttr(llvm::Attribute::Initializes);
    }
  }
}

} // namespace

void report_panics(Unit& unit) {
  std::vector<std::pair<Function*, std::string>> panics;
  for (Function& function : *unit.ir)
    if (const auto name = panic_name(&function)) panics.emplace_back(&function, *name);
  if (panics.empty()) return;
  // In PTX a message's arguments are stored through integers.
  for (Function& function : *unit.ir) recover_pointers(function);
  for (const auto& [function, name] : panics) {
    // Reporting one call erases whatever follows it.
    for (const llvm::WeakVH& user : llvm::to_vector_of<llvm::WeakVH>(function->users())) {
      auto* call = llvm::dyn_cast_or_null<CallInst>(user);
      if (call != nullptr && call->getCalledFunction() == function && !panic_name(call->getFunction()))
        report(*call, name);
    }
  }
  for (const auto& [function, name] : panics) function->deleteBody();
  for (const auto& [function, name] : panics)
    if (function->use_empty()) function->eraseFromParent();
  if (const Function* fault = unit.ir->getFunction(fault_function))
    unit.symbols[std::string(fault_function)] = {language::rust, {unit.path}, signature_of(*fault)};
  std::erase_if(unit.symbols, [&](const auto& entry) { return unit.ir->getFunction(entry.first) == nullptr; });
  unit.ptx.reset();

  // A function that returns zero must not be inlined into Rust code that would go on.
  std::vector<Function*> returning;
  for (Function& function : *unit.ir) {
    if (function.isDeclaration() || function.hasLocalLinkage()) continue;
    inline_what_panics(function);
    if (!is_kernel(function) && !function.doesNotReturn() && !function.getReturnType()->isPointerTy() &&
        !reaches(function, may_meet_threads))
      returning.push_back(&function);
  }
  for (Function* function : returning) return_after_panics(*function);
}

} // namespace ferrule::rust
