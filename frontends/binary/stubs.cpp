#include "frontends/binary/stubs.hpp"

#include "frontends/ir/space.hpp"
#include "frontends/ir/target.hpp"
#include "frontends/ir/types.hpp"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>

namespace ferrule::binary {
namespace {

/// On a stub, and on the calls in it. Its value is empty on the call that only mentions the table.
constexpr llvm::StringLiteral symbol_attribute = "ferrule.machine-code";

llvm::GlobalValue::LinkageTypes linkage_of(const Name& name, const MachineCode& code) {
  // A cubin for another architecture gives way to one for this.
  const bool is_weak = name.is_defined && (name.is_weak || !code.fits);
  return is_weak ? llvm::GlobalValue::WeakAnyLinkage : llvm::GlobalValue::ExternalLinkage;
}

llvm::Function* declare(const Function& function, Unit& unit, const MachineCode& code) {
  llvm::LLVMContext& context = unit.ir->getContext();
  llvm::SmallVector<llvm::Type*> types;
  for (const Signature::Entry& entry : function.signature.parameters)
    types.push_back(entry.type.is_aggregate() ? llvm::PointerType::get(context, 0) : llvm_type(entry.type, context));
  auto* ir =
      llvm::Function::Create(llvm::FunctionType::get(llvm_type(function.signature.result, context), types, false),
                             linkage_of(function, code), function.symbol, *unit.ir);
  for (const auto& [index, entry] : llvm::enumerate(function.signature.parameters))
    if (entry.type.is_aggregate())
      ir->addParamAttrs(
          index,
          llvm::AttrBuilder(context).addByValAttr(llvm_type(entry.type, context)).addAlignmentAttr(entry.type.align));
  ir->setDoesNotThrow();
  ir->setConvergent();
  if (function.is_kernel) ir->setCallingConv(llvm::CallingConv::PTX_Kernel);
  if (function.is_defined) ir->addFnAttr(symbol_attribute, function.symbol);
  for (const auto& [attribute, sizes] : function.limits) ir->addFnAttr(attribute, sizes);
  unit.symbols[function.symbol] = {language::cubin, {unit.path}, function.signature};
  return ir;
}

llvm::GlobalVariable* declare(const Variable& variable, Unit& unit, const MachineCode& code) {
  llvm::Type* type = llvm::ArrayType::get(llvm::Type::getInt8Ty(unit.ir->getContext()), variable.size);
  return new llvm::GlobalVariable(*unit.ir, type, false, linkage_of(variable, code),
                                  variable.is_defined ? llvm::Constant::getNullValue(type) : nullptr, variable.symbol,
                                  nullptr, llvm::GlobalValue::NotThreadLocal,
                                  static_cast<unsigned>(variable.is_constant ? Space::Const : Space::Global),
                                  variable.is_defined);
}

} // namespace

Unit stub_for(const Cubin& cubin, MachineCode code, const std::string& path, llvm::LLVMContext& context) {
  Unit unit{.path = path, .ir = create_module(path, context)};
  llvm::PointerType* pointer = llvm::PointerType::get(context, 0);
  std::vector<llvm::Constant*> taken;
  // A weak definition may lose to another input's.
  const auto refer = [&](const Name& name, llvm::GlobalValue* value) {
    if (!code.fits || (name.is_defined && !name.is_weak)) return;
    taken.push_back(llvm::ConstantExpr::getPointerCast(value, pointer));
    code.references.push_back(name.symbol);
  };
  for (const Function& function : cubin.functions) {
    llvm::Function* ir = declare(function, unit, code);
    if (function.is_kernel)
      code.offsets[function.symbol] = function.offsets;
    else
      refer(function, ir);
  }
  for (const Variable& variable : cubin.variables) refer(variable, declare(variable, unit, code));
  if (!taken.empty()) {
    llvm::Constant* table = llvm::ConstantArray::get(llvm::ArrayType::get(pointer, taken.size()), taken);
    unit.ir->insertGlobalVariable(new llvm::GlobalVariable(table->getType(), false, llvm::GlobalValue::ExternalLinkage,
                                                           table, table_name(unit.path)));
  }
  for (llvm::Function& function : *unit.ir)
    if (!machine_symbol(function).empty()) renew_stub(function, unit);
  unit.machine_code = std::move(code);
  return unit;
}

void renew_stub(llvm::Function& function, const Unit& unit) {
  const auto linkage = function.getLinkage();
  function.deleteBody();
  function.setLinkage(linkage);
  llvm::IRBuilder<> ir(llvm::BasicBlock::Create(function.getContext(), "", &function));
  const auto call = [&](llvm::FunctionType* type, llvm::ArrayRef<llvm::Value*> arguments, llvm::StringRef symbol) {
    llvm::CallInst* made = ir.CreateCall(type, ir.CreateIntToPtr(ir.getInt64(1), ir.getPtrTy()), arguments);
    if (!symbol.empty()) made->setAttributes(function.getAttributes().removeFnAttributes(ir.getContext()));
    made->addFnAttr(llvm::Attribute::get(ir.getContext(), symbol_attribute, symbol));
    made->setConvergent();
    return made;
  };
  if (llvm::GlobalVariable* table = function.getParent()->getNamedGlobal(table_name(unit.path)))
    call(llvm::FunctionType::get(ir.getVoidTy(), {table->getType()}, false), {table}, "");
  llvm::CallInst* result =
      call(function.getFunctionType(), llvm::to_vector_of<llvm::Value*>(llvm::make_pointer_range(function.args())),
           machine_symbol(function));
  ir.CreateRet(result->getType()->isVoidTy() ? nullptr : result);
}

void remove_stubs(llvm::Module& module) {
  for (llvm::Function& function : module) {
    if (!machine_symbol(function).empty()) function.deleteBody();
    for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
      auto* call = llvm::dyn_cast<llvm::CallInst>(&instruction);
      if (call == nullptr || call->getCalledFunction() != nullptr || !call->hasFnAttr(symbol_attribute)) continue;
      if (const llvm::StringRef symbol = call->getFnAttr(symbol_attribute).getValueAsString(); symbol.empty())
        call->eraseFromParent();
      else
        call->setCalledFunction(module.getFunction(symbol));
    }
  }
}

llvm::StringRef machine_symbol(const llvm::Function& function) {
  return function.getFnAttribute(symbol_attribute).getValueAsString();
}

std::string table_name(const std::string& path) { return "what " + path + " takes"; }

} // namespace ferrule::binary
