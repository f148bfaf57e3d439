// In C++ a view is one struct, and at a boundary it is an address and its sizes. Each boundary gets a small function
// that turns the one into the other, and that is inlined with everything else.
#include "frontends/llvm/expression_ir.hpp"
#include "frontends/llvm/target.hpp"
#include "frontends/simt/lowering.hpp"

#include <llvm/IR/DebugInfoMetadata.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>

namespace ferrule::simt {
namespace {

using llvm::Value;
using Builder = llvm::IRBuilder<>;
using Kind = Passing::Kind;

/// Of the words in the library's Layout.
Value* word_of(Builder& ir, Value* view, unsigned word) { return ir.CreateConstGEP1_64(ir.getInt64Ty(), view, word); }

/// Takes the function's name and linkage, and leaves it private.
llvm::Function& create_physical(llvm::Function& function, const Boundary& boundary) {
  if (function.arg_size() != boundary.parameters.size())
    throw Error(boundary.contract.location, "this function's parameters cannot cross to other code");
  llvm::LLVMContext& context = function.getContext();
  Builder ir(context);
  std::vector<llvm::Type*> types;
  std::vector<llvm::AttributeSet> attributes;
  for (const auto& [argument, passing] : llvm::zip(function.args(), boundary.parameters)) {
    if (passing.kind == Kind::Direct) attributes.push_back(argument.getAttributes());
    if (passing.kind != Kind::DynamicShared) types.push_back(argument.getType());
    types.insert(types.end(), passing.kind == Kind::DynamicShared ? 1 : passing.rank + passing.strides, ir.getInt64Ty());
    attributes.resize(types.size());
  }
  llvm::Function* physical = llvm::Function::Create(llvm::FunctionType::get(function.getReturnType(), types, false),
                                                    llvm::GlobalValue::ExternalLinkage, "", function.getParent());
  physical->takeName(&function);
  physical->setCallingConv(function.getCallingConv());
  const llvm::AttributeList old = function.getAttributes();
  physical->setAttributes(llvm::AttributeList::get(context, old.getFnAttrs(), old.getRetAttrs(), attributes));
  function.setCallingConv(llvm::CallingConv::C);
  function.setLinkage(llvm::GlobalValue::InternalLinkage);
  return *physical;
}

llvm::CallInst* forward(Builder& ir, llvm::Function& callee, llvm::ArrayRef<Value*> arguments) {
  llvm::CallInst* call = ir.CreateCall(&callee, arguments);
  call->setAttributes(callee.getAttributes().removeFnAttributes(ir.getContext()));
  return call;
}

/// Tells the optimiser what the launcher has checked. Returns each physical parameter, or its simplest equal.
std::vector<Value*> assume_contract(Builder& ir, llvm::Function& kernel, const Contract& contract) {
  const Recipe recipe = contract.effective_recipe();
  std::vector<Value*> slots(contract.parameters.size() + contract.bound_names.size());
  for (const auto& [step, argument] : llvm::zip(recipe, kernel.args())) {
    if (step.value.op == Operator::Name && (step.kind == RecipeStep::Kind::Argument || slots[step.value.slot] == nullptr))
      slots[step.value.slot] = &argument;
    if (step.kind == RecipeStep::Kind::Argument && contract.parameters[step.value.slot].array)
      argument.addAttr(llvm::Attribute::getWithAlignment(ir.getContext(), llvm::Align(step.type.promised_align)));
  }
  const auto assume = [&](const Expression& expression, const auto& holds) {
    // What only the launcher knows is of no use here.
    Diagnostics().attempt([&] {
      const auto [value, is_exact] = emit_expression(ir, expression, contract, slots);
      ir.CreateAssumption(ir.CreateOr(ir.CreateNot(is_exact), holds(value)));
    });
  };
  std::vector<Value*> values;
  for (const auto& [step, argument] : llvm::zip(recipe, kernel.args())) {
    Value* value = &argument;
    if (step.kind == RecipeStep::Kind::Computed && step.value.operands.empty() && step.value.op != Operator::SmCount)
      value = emit_expression(ir, step.value, contract, slots).value;
    else if (step.kind == RecipeStep::Kind::Computed)
      assume(step.value, [&](Value* computed) { return ir.CreateICmpEQ(computed, value); });
    if (step.kind == RecipeStep::Kind::Computed && step.type.is(ScalarClass::Unsigned))
      ir.CreateAssumption(ir.CreateICmpULE(value, ir.getInt64(max_extent)));
    values.push_back(value);
  }
  for (const Expression& requirement : contract.requirements)
    assume(requirement, [&](Value* truth) { return ir.CreateIsNotNull(truth); });
  return values;
}

/// Returns its address, and moves `offset` past it.
Value* claim_dynamic_shared(Builder& ir, const Type& element, Value* count, Value*& offset) {
  llvm::Module& module = *ir.GetInsertBlock()->getModule();
  const std::uint64_t align = dynamic_shared_alignment(element);
  offset = ir.CreateAnd(ir.CreateAdd(offset, ir.getInt64(align - 1)), ir.getInt64(~(align - 1)));
  llvm::Type* word = ir.getInt64Ty();
  // No largest size says that the first operand is an offset.
  Value* address = ir.CreateCall(module.getOrInsertFunction(marker::shared, ir.getPtrTy(), word, word, word),
                                 {offset, ir.getInt64(0), ir.getInt64(align)});
  ir.CreateCall(module.getFunction(marker::clear_shared), {address, count, ir.getInt64(element.size)});
  offset = ir.CreateAdd(offset, ir.CreateMul(count, ir.getInt64(element.size)));
  return address;
}

} // namespace

void open_entry(llvm::Function& function, const Boundary& boundary) {
  llvm::Function& entry = create_physical(function, boundary);
  Builder ir(llvm::BasicBlock::Create(entry.getContext(), "", &entry));
  if (const llvm::DISubprogram* subprogram = function.getSubprogram()) {
    entry.setSubprogram(llvm::MDNode::replaceWithDistinct(subprogram->clone()));
    ir.SetCurrentDebugLocation(llvm::DILocation::get(ir.getContext(), subprogram->getLine(), 0, entry.getSubprogram()));
  }
  std::vector<Value*> views;
  for (const auto& [argument, passing] : llvm::zip(function.args(), boundary.parameters))
    views.push_back(passing.kind == Kind::Direct ? nullptr : ir.CreateAlloca(argument.getParamByValType()));
  const std::vector<Value*> physical = is_kernel(entry) ? assume_contract(ir, entry, boundary.contract)
                                                        : std::vector<Value*>(llvm::pointer_iterator(entry.arg_begin()), llvm::pointer_iterator(entry.arg_end()));
  auto next = physical.begin();
  Value* shared_offset = ir.getInt64(0);
  std::vector<Value*> arguments;
  for (const auto& [argument, passing, view] : llvm::zip(function.args(), boundary.parameters, views)) {
    arguments.push_back(view != nullptr ? view : *next++);
    if (view == nullptr) continue;
    ir.CreateMemSet(view, ir.getInt8(0), argument.getPassPointeeByValueCopySize(entry.getDataLayout()), llvm::Align(8));
    const bool is_shared = passing.kind == Kind::DynamicShared;
    ir.CreateStore(is_shared ? claim_dynamic_shared(ir, passing.element, *next, shared_offset) : *next++, view);
    for (unsigned word = 1; word <= (is_shared ? 1 : passing.rank + passing.strides); ++word)
      ir.CreateStore(*next++, word_of(ir, view, word));
  }
  Value* result = forward(ir, function, arguments);
  ir.CreateRet(result->getType()->isVoidTy() ? nullptr : result);
}

void open_import(llvm::Function& function, const Boundary& boundary) {
  llvm::Function& import = create_physical(function, boundary);
  Builder ir(llvm::BasicBlock::Create(function.getContext(), "", &function));
  function.setSubprogram(nullptr);
  std::vector<Value*> arguments;
  for (const auto& [argument, passing] : llvm::zip(function.args(), boundary.parameters)) {
    arguments.push_back(passing.kind == Kind::Direct ? static_cast<Value*>(&argument) : ir.CreateLoad(ir.getPtrTy(), &argument));
    for (unsigned word = 1; word <= passing.rank + passing.strides; ++word)
      arguments.push_back(ir.CreateLoad(ir.getInt64Ty(), word_of(ir, &argument, word)));
  }
  // Foreign code may return a value that is not initialised, which must at least be one value.
  Value* result = forward(ir, import, arguments);
  ir.CreateRet(result->getType()->isVoidTy() ? nullptr : ir.CreateFreeze(result));
}

void fold_launch_shape(llvm::Function& kernel, const Contract& contract) {
  const Shape block = constant_shape(contract.block).value_or(Shape());
  kernel.addFnAttr("nvvm.reqntid", spell_shape(block, ","));
  for (llvm::Instruction& instruction : llvm::instructions(kernel)) {
    auto* read = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
    llvm::StringRef name = read != nullptr ? read->getCalledFunction()->getName() : "";
    if (!name.consume_front("llvm.nvvm.read.ptx.sreg.")) continue;
    const std::size_t axis = llvm::StringRef("xyz").find(name.back());
    name = name.drop_back(2);
    if (axis > 2) continue;
    // Without a clause, a launch gives only the grid's x size.
    std::optional<Integer> size = block[axis];
    if (name.ends_with("ctaid") && axis < contract.grid.size()) size = evaluate(contract.grid[axis]);
    if (name.ends_with("ctaid") && axis >= contract.grid.size()) size = axis == 0 ? std::nullopt : std::optional<Integer>(1);
    if (!size || *size < 1 || *size > INT32_MAX) continue;
    const llvm::APInt count(32, static_cast<std::uint64_t>(*size));
    if (name == "tid" || name == "ctaid") read->addRangeRetAttr({llvm::APInt(32, 0), count});
    if (name == "ntid" || name == "nctaid")
      read->replaceAllUsesWith(llvm::ConstantInt::get(read->getType(), count));
    else if ((name == "tid" || name == "ctaid") && count == 1)
      read->replaceAllUsesWith(llvm::Constant::getNullValue(read->getType()));
  }
}

} // namespace ferrule::simt
