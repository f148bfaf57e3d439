// A GPU has no atomics on local memory: given the address of a local variable, `atom` faults or does nothing. But a
// function that takes a pointer may be given one, and generic code does so. No other thread can reach that memory, so
// an atomic whose address may be local gets a second path, with a plain load and store:
//
//   old = atom.add(p, 1)    becomes    if (isspacep.local(p)) { old = *p; *p = old + 1; } else old = atom.add(p, 1)
//
// This runs after inlining, when the addresses of nearly all atomics are plain to see, and those are left alone.
#include "abi/support/text.hpp"
#include "frontends/ir/assembly.hpp"
#include "frontends/ir/data_type.hpp"
#include "frontends/ir/effects.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/ir/space.hpp"
#include "frontends/ir/target.hpp"
#include "linker/optimiser/passes.hpp"

#include <llvm/Analysis/CaptureTracking.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/Support/FormatVariadic.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>
#include <llvm/Transforms/Utils/LowerAtomic.h>

namespace ferrule {
namespace {

using llvm::Instruction;
using llvm::Value;

constexpr auto local_space = static_cast<unsigned>(Space::Local);

/// The functions of the kernels in which the address of a local variable goes where it cannot be followed.
GlobalSet find_exposed(llvm::Module& module) {
  const auto escapes = [](const Value& value) {
    // A kernel's descriptors and parameter structs are only read.
    const auto* argument = llvm::dyn_cast<llvm::Argument>(&value);
    return is_thread_private(&value) && (argument == nullptr || !argument->hasAttribute("nvvm.grid_constant")) &&
           llvm::PointerMayBeCaptured(&value, /*ReturnCaptures=*/true);
  };
  const auto passes_variable = [](const Instruction& instruction) {
    return direct_callee(instruction) != nullptr && llvm::any_of(instruction.operands(), [](const Value* each) {
             return each->getType()->isPointerTy() && is_thread_private(llvm::getUnderlyingObject(each, 0));
           });
  };
  llvm::DenseSet<const llvm::GlobalValue*> exposing;
  for (const llvm::Function& function : module)
    if (llvm::any_of(function.args(), escapes) || llvm::any_of(llvm::instructions(function), escapes) ||
        llvm::any_of(llvm::instructions(function), passes_variable))
      exposing.insert(&function);
  GlobalSet exposed;
  for (llvm::Function& function : module) {
    if (function.isDeclaration() || function.hasLocalLinkage()) continue;
    const GlobalSet reached = reachable_from({&function});
    // Machine code may call an exported device function with anything.
    if (!is_kernel(function) || llvm::any_of(reached, [&](const auto* each) { return exposing.contains(each); }))
      exposed.insert_range(reached);
  }
  return exposed;
}

bool may_be_local(const Value* address, bool is_exposed) {
  if (!llvm::is_contained({0U, local_space}, address->getType()->getPointerAddressSpace())) return false;
  llvm::SmallVector<const Value*> objects;
  llvm::getUnderlyingObjects(address, objects, nullptr, 0);
  return llvm::any_of(objects, [&](const Value* object) {
    const auto* argument = llvm::dyn_cast<llvm::Argument>(object);
    const bool is_elsewhere =
        llvm::isa<llvm::GlobalValue>(object) || (argument != nullptr && is_kernel(*argument->getParent()));
    return is_thread_private(object) || (is_exposed && !is_elsewhere);
  });
}

/// How each operation of `atom` makes `next` from `old`. {0} is the type, and {1} and {2} are the operands.
constexpr auto operations = std::to_array<std::pair<llvm::StringRef, const char*>>({
    {"add", "add.{0} next, old, {1};"},
    {"and", "and.{0} next, old, {1};"},
    {"or", "or.{0} next, old, {1};"},
    {"xor", "xor.{0} next, old, {1};"},
    {"min", "min.{0} next, old, {1};"},
    {"max", "max.{0} next, old, {1};"},
    {"exch", "mov.{0} next, {1};"},
    {"cas", "setp.eq.{0} test, old, {1}; selp.{0} next, {2}, old, test;"},
    {"inc", "setp.ge.{0} test, old, {1}; add.{0} next, old, 1; selp.{0} next, 0, next, test;"},
    {"dec", "sub.{0} next, old, 1; setp.ge.{0} test, next, {1}; selp.{0} next, {1}, next, test;"},
});

/// Nothing for a form that has no plain twin here, such as one on vectors.
std::optional<std::string> spell_plain(const llvm::CallInst& call) {
  const llvm::StringRef opcode = opcode_of(call);
  const llvm::StringRef name = opcode.split('.').first;
  const llvm::StringRef rest =
      llvm::cast<llvm::InlineAsm>(call.getCalledOperand())->getAsmString().drop_front(opcode.size());
  const auto type = DataType::named(opcode.rsplit('.').second);
  if (!type || type->bits > 64 || rest.contains('{') || opcode.contains("cache_hint")) return std::nullopt;
  if (name == "ld" || name == "st") return concat(name.str(), '.', type->name, rest.str());

  llvm::SmallVector<llvm::StringRef> operands(llvm::split(rest.trim(" ;"), ", "));
  if (name == "red") operands.insert(operands.begin(), "_");
  const auto* operation =
      llvm::find_if(operations, [&](const auto& row) { return Assembly::of(call)->has(row.first); });
  if (operation == operations.end() || operands.size() < 3) return std::nullopt;
  const std::string bits = concat('b', type->bits);
  // The atomic sum of f32 flushes subnormals, and no other does.
  const std::string suffix = concat(type->name == "f32" ? "ftz." : "", type->name);
  return concat("{ .reg .", bits, " old, next; .reg .pred test; ld.", bits, " old, ", operands[1].str(), "; ",
                llvm::formatv(/*Validate=*/false, operation->second, suffix, operands[2], operands.back()).str(),
                " st.", bits, ' ', operands[1].str(), ", next; ",
                operands[0] == "_" ? "" : concat("mov.", bits, ' ', operands[0].str(), ", old; "), '}');
}

/// Of such as `llvm.nvvm.atomic.add.gen.i.cta`.
bool make_intrinsic_plain(llvm::CallInst& call) {
  using Update = llvm::AtomicRMWInst;
  static const llvm::StringMap<Update::BinOp> updates = {
      {"add", Update::Add}, {"exch", Update::Xchg},    {"max", Update::Max},
      {"min", Update::Min}, {"and", Update::And},      {"or", Update::Or},
      {"xor", Update::Xor}, {"inc", Update::UIncWrap}, {"dec", Update::UDecWrap}};
  const llvm::StringRef name = call.getCalledFunction()->getName().split("atomic.").second.split('.').first;
  if (name != "cas" && !updates.contains(name)) return false;
  llvm::IRBuilder<> ir(&call);
  Value* old = ir.CreateLoad(call.getType(), call.getArgOperand(0));
  Value* operand = call.getArgOperand(1);
  Value* next = name == "cas"
                    ? ir.CreateSelect(ir.CreateICmpEQ(old, operand), call.getArgOperand(2), old)
                    : llvm::buildAtomicRMWValue(old->getType()->isIntegerTy() ? updates.lookup(name) : Update::FAdd, ir,
                                                old, operand);
  ir.CreateStore(next, call.getArgOperand(0));
  call.replaceAllUsesWith(old);
  call.eraseFromParent();
  return true;
}

/// Returns false if it cannot.
bool make_plain(Instruction& atomic) {
  if (auto* update = llvm::dyn_cast<llvm::AtomicRMWInst>(&atomic)) return llvm::lowerAtomicRMWInst(update);
  if (auto* swap = llvm::dyn_cast<llvm::AtomicCmpXchgInst>(&atomic)) return llvm::lowerAtomicCmpXchgInst(swap);
  if (auto* load = llvm::dyn_cast<llvm::LoadInst>(&atomic)) load->setAtomic(llvm::AtomicOrdering::NotAtomic);
  if (auto* store = llvm::dyn_cast<llvm::StoreInst>(&atomic)) store->setAtomic(llvm::AtomicOrdering::NotAtomic);
  auto* call = llvm::dyn_cast<llvm::CallInst>(&atomic);
  if (call == nullptr) return true;
  if (!call->isInlineAsm()) return make_intrinsic_plain(*call);
  const auto text = spell_plain(*call);
  if (!text) return false;
  const auto& old = llvm::cast<llvm::InlineAsm>(*call->getCalledOperand());
  call->setCalledOperand(llvm::InlineAsm::get(old.getFunctionType(), *text, old.getConstraintString(), true));
  return true;
}

void add_local_path(Instruction& atomic, Value* address, Program& program) {
  llvm::IRBuilder<> ir(&atomic);
  Value* is_local =
      ir.CreateIntrinsic(llvm::Intrinsic::nvvm_isspacep_local, {ir.CreateAddrSpaceCast(address, ir.getPtrTy())});
  Instruction* if_local = nullptr;
  Instruction* otherwise = nullptr;
  llvm::SplitBlockAndInsertIfThenElse(is_local, atomic.getIterator(), &if_local, &otherwise);
  Instruction* plain = atomic.clone();
  plain->insertBefore(if_local->getIterator());
  if (!atomic.getType()->isVoidTy()) {
    llvm::PHINode* result = llvm::PHINode::Create(atomic.getType(), 2, "", atomic.getIterator());
    atomic.replaceAllUsesWith(result);
    result->addIncoming(plain, if_local->getParent());
    result->addIncoming(&atomic, otherwise->getParent());
  }
  atomic.moveBefore(otherwise->getIterator());
  if (make_plain(*plain)) return;
  if (is_thread_private(llvm::getUnderlyingObject(address, 0)))
    program.diagnostics.add({Severity::Error, location_of(atomic),
                             "this atomic is on a local variable, and a GPU has no atomics on local memory"});
  llvm::IRBuilder<>(plain).CreateIntrinsic(llvm::Intrinsic::trap, {});
}

} // namespace

void steer_local_atomics(Program& program) {
  std::vector<std::pair<Instruction*, Value*>> atomics;
  for (llvm::Function& function : *program.ir)
    for (Instruction& instruction : llvm::instructions(function))
      for (const MemoryAccess& access : effects_of(instruction).accesses)
        if (is_atomic(access.kind)) atomics.emplace_back(&instruction, access.address);
  if (atomics.empty()) return;
  const GlobalSet exposed = find_exposed(*program.ir);
  std::erase_if(atomics, [&](const auto& atomic) {
    return !may_be_local(atomic.second, exposed.contains(atomic.first->getFunction()));
  });
  for (const auto& [atomic, address] : atomics) add_local_path(*atomic, address, program);
  program.diagnostics.throw_if_errors();
}

} // namespace ferrule
