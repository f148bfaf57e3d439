// Branches, calls and returns.
#include "abi/support/text.hpp"
#include "frontends/ptx/models.hpp"
#include "frontends/ptx/site.hpp"

#include <llvm/IR/IntrinsicsNVPTX.h>

namespace ferrule::ptx::models {
namespace {

using llvm::Value;

llvm::BasicBlock* find_label(Site& site, const std::string& name) {
  const Binding* binding = site.frame().find(name);
  if (binding == nullptr || binding->kind != Binding::Kind::Label) site.fail(quote(name) + " is not a label here");
  return llvm::cast<llvm::BasicBlock>(binding->value);
}

template <class Declaration> const Declaration* find_declaration(Site& site, const std::string& name) {
  const Binding* binding = site.frame().find(name);
  return binding == nullptr ? nullptr : std::get_if<Declaration>(binding->statement);
}

llvm::Function* find_function(Site& site, const std::string& name) {
  const Binding* binding = site.frame().find(name);
  return binding == nullptr ? nullptr : llvm::dyn_cast_or_null<llvm::Function>(binding->value);
}

struct Callee {
  llvm::FunctionType* type;
  llvm::AttributeList attributes;
  Value* address;
};

/// The last operand of an indirect call is a prototype, a list of targets, or a table of them.
Callee indirect_callee(Site& site, const Operand& target) {
  llvm::LLVMContext& context = site.ir().getContext();
  const std::string& last = site.instruction().operands.back().name;
  if (site.frame().find(target.name) == nullptr)
    site.fail(concat("the function ", quote(target.name), " is not declared"));
  Value* address = site.ir().CreateIntToPtr(site.read(target, DataType::untyped(64)), site.ir().getPtrTy());
  const bool with_context = site.frame().machine() != nullptr;
  if (const auto* prototype = find_declaration<Prototype>(site, last))
    return {function_type(*prototype, context, with_context), parameter_attributes(*prototype, context, with_context),
            address};
  const llvm::Function* example = nullptr;
  if (const auto* targets = find_declaration<CallTargets>(site, last)) {
    example = find_function(site, targets->functions.front());
  } else if (const Binding* binding = site.frame().find(last)) {
    if (const auto* table = llvm::dyn_cast_or_null<llvm::GlobalVariable>(binding->value);
        table != nullptr && table->hasInitializer())
      example = llvm::dyn_cast_or_null<llvm::Function>(table->getInitializer()->getAggregateElement(0U));
  }
  if (example == nullptr) site.fail("an indirect call ends with a prototype or a list of targets");
  return {example->getFunctionType(), example->getAttributes(), address};
}

/// The `.param` variable that `operand` names, if it does, after checking that it holds `type`.
const Binding* parameter_variable(Site& site, const Operand& operand, llvm::Type* type) {
  const Binding* binding = site.frame().find(operand.name);
  const bool is_parameter =
      binding != nullptr && binding->variable != nullptr && binding->variable->space == Space::Param;
  const std::uint64_t needed = site.frame().function().getDataLayout().getTypeAllocSize(type);
  if (is_parameter && binding->variable->size() != needed)
    site.fail(concat(quote(operand.name), " has ", plural(binding->variable->size(), "byte"),
                     ", but the function's prototype says ", needed));
  if (type->isArrayTy() && (!is_parameter || binding->kind != Binding::Kind::Memory))
    site.fail("a byte array is passed or returned in a '.param' array");
  return is_parameter ? binding : nullptr;
}

Value* pass(Site& site, const Operand& operand, llvm::Type* type, llvm::Type* by_value) {
  llvm::IRBuilder<>& ir = site.ir();
  const Binding* variable = parameter_variable(site, operand, by_value != nullptr ? by_value : type);
  if (variable == nullptr) {
    const unsigned bits = type->getPrimitiveSizeInBits();
    const auto as_float = DataType::named(type->isFloatingPointTy() ? concat('f', bits) : "");
    return site.read(operand, as_float.value_or(DataType::untyped(bits)));
  }
  if (by_value != nullptr) return variable->value;
  if (variable->kind == Binding::Kind::Memory) return ir.CreateAlignedLoad(type, variable->value, llvm::Align(1));
  return ir.CreateBitCast(ir.CreateLoad(variable->register_type(), variable->value), type);
}

void receive(Site& site, const Operand& operand, Value* value) {
  const Binding* variable = parameter_variable(site, operand, value->getType());
  if (variable != nullptr && variable->kind == Binding::Kind::Memory)
    site.ir().CreateAlignedStore(value, variable->value, llvm::Align(variable->variable->align()));
  else
    site.write(operand, value);
}

} // namespace

bool branch(Site& site) {
  site.expect_operands(1);
  site.ir().CreateBr(find_label(site, site.operand(0).name));
  site.frame().start_block();
  return true;
}

bool branch_indexed(Site& site) {
  site.expect_operands(2);
  const auto* targets = find_declaration<BranchTargets>(site, site.operand(1).name);
  if (targets == nullptr) site.fail(quote(site.operand(1).name) + " is not a list of branch targets");
  llvm::SwitchInst* choice = site.ir().CreateSwitch(site.read(0, DataType::untyped(32)), nullptr);
  for (const auto& [index, label] : llvm::enumerate(targets->labels))
    choice->addCase(site.ir().getInt32(index), find_label(site, label));
  // An index past the table jumps anywhere.
  site.frame().start_block();
  choice->setDefaultDest(site.ir().GetInsertBlock());
  if (site.frame().machine() != nullptr) return trap(site);
  site.ir().CreateUnreachable();
  site.frame().start_block();
  return true;
}

bool call(Site& site) {
  std::size_t next = 0;
  const auto take_list = [&]() -> llvm::ArrayRef<Operand> {
    if (next >= site.operand_count() || site.operand(next).kind != Operand::Kind::List) return {};
    return site.operand(next++).parts;
  };
  const llvm::ArrayRef<Operand> results = take_list();
  const Operand& target = site.operand(next++);
  const llvm::ArrayRef<Operand> given = take_list();
  llvm::Function* direct = find_function(site, target.name);
  if (direct != nullptr && direct->getCallingConv() == llvm::CallingConv::PTX_Kernel)
    site.fail(concat(quote(target.name), " is a kernel, and cannot be called"));
  const Callee callee = direct != nullptr ? Callee{direct->getFunctionType(), direct->getAttributes(), direct}
                                          : indirect_callee(site, target);

  std::vector<Value*> arguments;
  if (site.frame().machine() != nullptr) arguments.push_back(site.frame().function().getArg(0));
  const std::size_t expected = callee.type->getNumParams() - arguments.size();
  if (given.size() != expected)
    site.fail(concat(quote(target.name), " takes ", plural(expected, "argument"), ", not ", given.size()));
  for (const Operand& operand : given) {
    const unsigned index = arguments.size();
    arguments.push_back(
        pass(site, operand, callee.type->getParamType(index), callee.attributes.getParamByValType(index)));
  }
  llvm::CallInst* result = site.ir().CreateCall(callee.type, callee.address, arguments);
  result->setAttributes(callee.attributes.removeFnAttributes(result->getContext()));
  result->setConvergent();

  llvm::Type* type = result->getType();
  const std::size_t returned =
      type->isStructTy() ? type->getStructNumElements() : static_cast<std::size_t>(!type->isVoidTy());
  if (results.size() != returned)
    site.fail(concat(quote(target.name), " has ", plural(returned, "result"), ", not ", results.size()));
  for (const auto& [index, operand] : llvm::enumerate(results))
    receive(site, operand, returned > 1 ? site.ir().CreateExtractValue(result, index) : result);
  return true;
}

bool leave(Site& site) {
  if (site.name() == "ret" || site.frame().function().getCallingConv() == llvm::CallingConv::PTX_Kernel) {
    site.frame().emit_return();
  } else {
    site.ir().CreateIntrinsic(llvm::Intrinsic::nvvm_exit, {});
    site.ir().CreateUnreachable();
  }
  site.frame().start_block();
  return true;
}

bool trap(Site& site) {
  site.ir().CreateIntrinsic(llvm::Intrinsic::trap, {});
  site.ir().CreateUnreachable();
  site.frame().start_block();
  return true;
}

} // namespace ferrule::ptx::models
