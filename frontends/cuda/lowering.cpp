#include "frontends/cuda/lowering.hpp"

#include "abi/support/text.hpp"
#include "frontends/ir/space.hpp"
#include "frontends/ir/target.hpp"

#include <llvm/IR/DebugInfoMetadata.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/Support/Regex.h>

namespace ferrule {
namespace {

/// The other half of dialect.cpp's AssemblyEscaper. Two percent signs in a row are never PTX.
void undouble_percent_signs(llvm::CallInst& call) {
  const auto& old = llvm::cast<llvm::InlineAsm>(*call.getCalledOperand());
  std::string text = old.getAsmString().str();
  for (std::size_t at = 0; (at = text.find("%%", at)) != std::string::npos;) text.erase(at, 1);
  call.setCalledOperand(
      llvm::InlineAsm::get(old.getFunctionType(), text, old.getConstraintString(), old.hasSideEffects()));
}

/// __builtin_expf and its like become intrinsics, which the back end has no library for.
void call_libdevice(llvm::IntrinsicInst& call) {
  constexpr std::array<llvm::StringRef, 17> functions = {"acos", "asin",  "atan", "atan2", "cos",   "cosh",
                                                         "exp",  "exp10", "exp2", "log",   "log10", "log2",
                                                         "pow",  "sin",   "sinh", "tan",   "tanh"};
  const llvm::StringRef name = llvm::Intrinsic::getBaseName(call.getIntrinsicID()).drop_front(5);
  const bool is_single = call.getType()->isFloatTy();
  if (llvm::is_contained(functions, name) && (is_single || call.getType()->isDoubleTy()))
    call.setCalledFunction(
        call.getModule()->getOrInsertFunction(("__nv_" + name + (is_single ? "f" : "")).str(), call.getFunctionType()));
}

/// atomicAdd and its like are relaxed, and their scope is the device. Clang's headers make them sequentially consistent
/// in the whole system, which costs a fence. The compiler still moves no access across them.
void relax(llvm::Instruction& atomic) {
  const llvm::SyncScope::ID device = atomic.getContext().getOrInsertSyncScopeID("device");
  if (auto* update = llvm::dyn_cast<llvm::AtomicRMWInst>(&atomic)) {
    update->setOrdering(llvm::AtomicOrdering::Monotonic);
    update->setSyncScopeID(device);
  } else if (auto* swap = llvm::dyn_cast<llvm::AtomicCmpXchgInst>(&atomic)) {
    swap->setSuccessOrdering(llvm::AtomicOrdering::Monotonic);
    swap->setFailureOrdering(llvm::AtomicOrdering::Monotonic);
    swap->setSyncScopeID(device);
  }
  llvm::IRBuilder<> ir(&atomic);
  llvm::InlineAsm* barrier =
      llvm::InlineAsm::get(llvm::FunctionType::get(ir.getVoidTy(), false), "", "~{memory}", true);
  ir.CreateCall(barrier);
  ir.SetInsertPoint(atomic.getNextNode());
  ir.CreateCall(barrier);
}

/// Clang's atomicMin_block and its like lose the sign of their operands, so that unsigned ones compare as signed. And
/// it makes a loop on the whole word of a 16-bit atomicCAS. Their helpers, such as __uAtomicMin_block, get a new body.
bool respell_atomic(llvm::Function& function) {
  static const llvm::Regex helper(
      "^__(u|ull|us|i|ill|ll|f|d)Atomic(Add|And|CAS|Dec|Exch|Inc|Max|Min|Or|Xor)(_block|_system)?$");
  llvm::SmallVector<llvm::StringRef> parts;
  if (!helper.match(function.getSubprogram()->getName(), &parts) || (parts[3].empty() && parts[1] != "us"))
    return false;
  llvm::Type* type = function.getReturnType();
  const unsigned bits = type->getPrimitiveSizeInBits();
  char letter = type->isFloatingPointTy() ? 'f' : 'u';
  if (parts[2].starts_with("M") && !parts[1].starts_with("u")) letter = 's';
  if (llvm::is_contained({"And", "CAS", "Exch", "Or", "Xor"}, parts[2])) letter = 'b';
  const char* scope = parts[3].empty() ? "gpu" : parts[3] == "_block" ? "cta" : "sys";
  const std::string place = bits == 16 ? "h" : bits == 32 ? "r" : "l";
  const bool is_swap = parts[2] == "CAS";
  llvm::InlineAsm* assembly =
      llvm::InlineAsm::get(function.getFunctionType(),
                           concat("atom.relaxed.", scope, '.', parts[2].lower(), '.', letter, bits, " $0, [$1], $2",
                                  is_swap ? ", $3;" : ";"),
                           concat('=', place, ",l,", place, is_swap ? "," + place : "", ",~{memory}"), true);

  llvm::DISubprogram* lines = function.getSubprogram();
  function.dropAllReferences();
  function.setSubprogram(lines);
  llvm::IRBuilder<> ir(llvm::BasicBlock::Create(function.getContext(), "", &function));
  ir.SetCurrentDebugLocation(llvm::DILocation::get(function.getContext(), lines->getLine(), 0, lines));
  ir.CreateRet(ir.CreateCall(assembly, llvm::to_vector_of<llvm::Value*>(llvm::make_pointer_range(function.args()))));
  return true;
}

/// Given an exponent that no int holds, Clang's scalbln makes infinity even of zero, and zero of a NaN.
void clamp_exponent(llvm::Function& function) {
  llvm::IRBuilder<> ir(&function.getEntryBlock().front());
  llvm::Argument* exponent = function.getArg(1);
  llvm::Value* below = ir.CreateBinaryIntrinsic(llvm::Intrinsic::smin, exponent, ir.getInt64(INT32_MAX));
  llvm::Value* clamped = ir.CreateBinaryIntrinsic(llvm::Intrinsic::smax, below, ir.getInt64(-INT32_MAX));
  exponent->replaceUsesWithIf(clamped, [&](const llvm::Use& use) { return use.getUser() != below; });
}

bool is_from_clangs_header(const llvm::Function& function) {
  return function.getSubprogram() != nullptr && function.getSubprogram()->getFilename().contains("/__clang_cuda_");
}

/// The list is that of the programming guide's section on intrinsic functions.
void use_fast_functions(llvm::Module& module) {
  for (const llvm::StringRef name :
       {"sinf", "cosf", "tanf", "sincosf", "logf", "log2f", "log10f", "expf", "exp10f", "powf", "tanhf"}) {
    llvm::Function* exact = module.getFunction(("__nv_" + name).str());
    if (exact == nullptr || !exact->isDeclaration()) continue;
    exact->replaceAllUsesWith(
        module.getOrInsertFunction(("__nv_fast_" + name).str(), exact->getFunctionType()).getCallee());
    exact->eraseFromParent();
  }
}

} // namespace

void lower_as_nvcc(llvm::Module& module, const CudaOptions& options) {
  for (llvm::Function& function : module) {
    if (is_from_clangs_header(function) && respell_atomic(function)) continue;
    if (is_from_clangs_header(function) && function.getSubprogram()->getName().starts_with("scalbln") &&
        function.getArg(1)->getType()->isIntegerTy(64))
      clamp_exponent(function);
    for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
      if (auto* intrinsic = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction))
        call_libdevice(*intrinsic);
      else if (auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction); call != nullptr && call->isInlineAsm())
        undouble_percent_signs(*call);
      else if (llvm::isa<llvm::AtomicRMWInst, llvm::AtomicCmpXchgInst>(instruction) && is_from_clangs_header(function))
        relax(instruction);
    }
  }
  if (options.uses_fast_math) use_fast_functions(module);
  apply_float_modes(module, options.floats());
  // Another file's copy of an inline function may use other float modes, so the two must not be merged.
  if (options.uses_fast_math || options.floats() != FloatModes() || !options.contracts)
    for (llvm::Function& function : module)
      if (function.hasLinkOnceLinkage() && !is_kernel(function))
        function.setLinkage(llvm::GlobalValue::InternalLinkage);
  limit_registers(module, options);
}

void move_to_global_memory(llvm::GlobalVariable& table) {
  auto* moved = new llvm::GlobalVariable(*table.getParent(), table.getValueType(), true,
                                         llvm::GlobalValue::InternalLinkage, table.getInitializer(), "", &table,
                                         llvm::GlobalValue::NotThreadLocal, static_cast<unsigned>(Space::Global));
  moved->setAlignment(table.getAlign());
  moved->takeName(&table);
  llvm::Constant* generic = llvm::ConstantExpr::getAddrSpaceCast(moved, llvm::PointerType::get(table.getContext(), 0));
  llvm::ConstantExpr::getAddrSpaceCast(&table, generic->getType())->replaceAllUsesWith(generic);
  table.removeDeadConstantUsers();
  // A copy that reads it through its constant-space address, as a local array's initialiser does, keeps the old one.
  table.setLinkage(llvm::GlobalValue::PrivateLinkage);
  if (table.use_empty()) table.eraseFromParent();
}

bool limit_registers(llvm::Module& module, const CudaOptions& options) {
  bool changed = false;
  for (llvm::Function& function : module) {
    if (!options.max_registers || !is_kernel(function) || function.hasFnAttribute("nvvm.maxntid") ||
        function.hasFnAttribute("nvvm.maxnreg"))
      continue;
    function.addFnAttr("nvvm.maxnreg", std::to_string(*options.max_registers));
    changed = true;
  }
  return changed;
}

} // namespace ferrule
