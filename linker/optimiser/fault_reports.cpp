// The code behind a failed check. While the program is checked and optimised it is one opaque call.
#include "frontends/ir/safe_code.hpp"
#include "frontends/ir/space.hpp"
#include "linker/optimiser/failure_queries.hpp"
#include "linker/optimiser/passes.hpp"
#include "linker/optimiser/report_merging.hpp"

#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>

namespace ferrule {
namespace {

using llvm::Value;

/// A call ties up registers, even one that is never made. But ptxas takes many seconds over hundreds of copies.
constexpr std::size_t max_inlined_reports = 128;
/// With more calls than this, those too take most of ptxas's time.
constexpr std::size_t max_separate_reports = 256;

llvm::GlobalVariable* create_record(llvm::Module& module) {
  auto* type = llvm::ArrayType::get(llvm::Type::getInt64Ty(module.getContext()), sizeof(FaultRecord) / 8);
  return new llvm::GlobalVariable(module, type, false, llvm::GlobalValue::WeakAnyLinkage,
                                  llvm::Constant::getNullValue(type), fault_variable, nullptr,
                                  llvm::GlobalValue::NotThreadLocal, static_cast<unsigned>(Space::Global));
}

/// The host waits for the kernel before it reads the record, so nothing here needs an order.
void expand(llvm::CallInst& report, llvm::GlobalVariable* record, Value* kernel, bool may_trap = true) {
  llvm::IRBuilder<> ir(&report);
  const auto field = [&](std::size_t offset) { return ir.CreatePtrAdd(record, ir.getInt64(offset)); };
  Value* was_taken = ir.CreateAtomicRMW(llvm::AtomicRMWInst::Xchg, field(offsetof(FaultRecord, is_taken)),
                                        ir.getInt64(1), {}, llvm::AtomicOrdering::Monotonic);
  ir.SetInsertPoint(emit_unless(ir, ir.CreateIsNotNull(was_taken)));
  ir.CreateStore(ir.CreateZExt(report.getArgOperand(0), ir.getInt64Ty()), field(offsetof(FaultRecord, kind)));
  ir.CreateStore(report.getArgOperand(1), field(offsetof(FaultRecord, site)));
  ir.CreateStore(report.getArgOperand(2), field(offsetof(FaultRecord, first)));
  ir.CreateStore(report.getArgOperand(3), field(offsetof(FaultRecord, second)));
  ir.CreateStore(kernel, field(offsetof(FaultRecord, kernel)));
  Value* alarm = ir.CreateLoad(record->getType(), field(offsetof(FaultRecord, alarm)));
  // Otherwise the store through a null pointer ends the kernel.
  if (may_trap)
    llvm::IRBuilder<>(emit_unless(ir, ir.CreateIsNotNull(alarm))).CreateIntrinsic(llvm::Intrinsic::trap, {});
  ir.CreateStore(ir.getInt32(1), alarm, true);
  report.eraseFromParent();
}

/// Gives `function` a body that reports its first four arguments.
void define_reporter(llvm::Function& function, llvm::GlobalVariable* record, Value* kernel) {
  llvm::IRBuilder<> ir(llvm::BasicBlock::Create(function.getContext(), "", &function));
  const auto arguments = llvm::to_vector_of<Value*>(llvm::make_pointer_range(function.args()));
  llvm::CallInst* report = ir.CreateCall(&function, arguments);
  ir.CreateRetVoid();
  expand(*report, record, kernel);
}

/// ptxas gives up overlapping wgmma instructions in a function that has a call, or a trap while one is in flight.
bool has_wgmma(const llvm::Function& function) {
  return llvm::any_of(llvm::instructions(function), [](const llvm::Instruction& instruction) {
    const auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
    const auto* text = call != nullptr ? llvm::dyn_cast<llvm::InlineAsm>(call->getCalledOperand()) : nullptr;
    return text != nullptr && text->getAsmString().contains("wgmma.");
  });
}

} // namespace

void reclaim_fault_reports(Program& program) {
  for (Unit& unit : program.units) {
    remove_default_answer(*unit.ir);
    llvm::Function* function = unit.ir->getFunction(fault_function);
    if (function == nullptr) continue;
    function->deleteBody();
    const llvm::FunctionType* type = function->getFunctionType();
    if (type->getNumParams() != 4 || !type->getParamType(0)->isIntegerTy(32) ||
        !llvm::all_of(type->params().drop_front(), [](const llvm::Type* word) { return word->isIntegerTy(64); }))
      throw Error(Location{unit.path},
                  "this input gives Ferrule's own " + std::string(fault_function) + " another signature");
    if (llvm::GlobalVariable* record = unit.ir->getNamedGlobal(fault_variable)) {
      record->removeDeadConstantUsers();
      if (!record->use_empty())
        throw Error(Location{unit.path}, "this input uses Ferrule's own " + std::string(fault_variable));
      record->eraseFromParent();
    }
  }
}

void expand_fault_reports(Program& program) {
  llvm::Module& module = *program.ir;
  (program.mode == LinkMode::Partial ? define_default_answer : answer_failure_queries)(module);
  llvm::Function* function = module.getFunction(fault_function);
  if (function == nullptr || function->use_empty()) return;
  llvm::GlobalVariable* record = create_record(module);
  Value* no_kernel = llvm::IRBuilder<>(module.getContext()).getInt64(0);
  if (program.mode == LinkMode::Partial) {
    // The calls stay, for the link that reads this unit. The body is for any other linker.
    function->setAttributes({});
    function->setLinkage(llvm::GlobalValue::WeakAnyLinkage);
    return define_reporter(*function, record, no_kernel);
  }
  llvm::MapVector<llvm::Function*, std::vector<llvm::CallInst*>> sites;
  for (llvm::User* user : function->users())
    if (auto* report = llvm::dyn_cast<llvm::CallInst>(user); report != nullptr && is_fault_report(*report))
      sites[report->getFunction()].push_back(report);
  for (auto& [caller, reports] : sites) {
    const LinkedFunction* home = program.find(*caller);
    Value* kernel = home != nullptr && home->is_kernel ? global_text(module, home->contract.name) : no_kernel;
    // A body that few launches need should rather be small.
    const bool is_rare = home != nullptr && !home->past_limits_of.empty();
    const bool overlaps = !is_rare && has_wgmma(*caller);
    if (reports.size() <= (is_rare ? 1 : max_inlined_reports) || overlaps) {
      for (llvm::CallInst* report : reports) expand(*report, record, kernel, !overlaps);
      continue;
    }
    if (reports.size() > max_separate_reports) reports = merge_fault_reports(*caller);
    auto* shared = llvm::Function::Create(function->getFunctionType(), llvm::GlobalValue::InternalLinkage,
                                          "ferrule_report", module);
    shared->addFnAttr(llvm::Attribute::NoInline);
    define_reporter(*shared, record, kernel);
    for (llvm::CallInst* report : reports) report->setCalledFunction(shared);
  }
}

} // namespace ferrule
