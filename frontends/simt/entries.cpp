// In C++ a view is one struct, and at a boundary it is an address and its sizes. Each boundary gets a small function
// that turns the one into the other, and that is inlined with everything else.
#include "frontends/ir/target.hpp"
#include "frontends/ir/types.hpp"
#include "frontends/simt/lowering.hpp"
#include "frontends/simt/verifier/verifier.hpp"

#include <llvm/IR/DebugInfoMetadata.h>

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
  std::vector<llvm::Type*> types;
  std::vector<llvm::AttributeSet> attributes;
  for (const auto& [argument, passing] : llvm::zip(function.args(), boundary.parameters)) {
    if (passing.kind == Kind::Direct) attributes.push_back(argument.getAttributes());
    if (passing.kind != Kind::DynamicShared) types.push_back(argument.getType());
    for (unsigned count = passing.kind == Kind::DynamicShared ? 1 : passing.rank + passing.strides; count > 0; --count)
      types.push_back(llvm_type(boundary.symbol.signature.parameters[types.size()].type, context));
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
  entry.addFnAttr(verifier::library_attribute);
  Builder ir(llvm::BasicBlock::Create(entry.getContext(), "", &entry));
  if (const llvm::DISubprogram* subprogram = function.getSubprogram()) {
    entry.setSubprogram(llvm::MDNode::replaceWithDistinct(subprogram->clone()));
    ir.SetCurrentDebugLocation(llvm::DILocation::get(ir.getContext(), subprogram->getLine(), 0, entry.getSubprogram()));
  }
  std::vector<Value*> views;
  for (const auto& [argument, passing] : llvm::zip(function.args(), boundary.parameters))
    views.push_back(passing.kind == Kind::Direct ? nullptr : ir.CreateAlloca(argument.getParamByValType()));
  const std::vector<Value*> physical = is_kernel(entry) ? assume_contract(ir, boundary)
                                                        : std::vector<Value*>(llvm::pointer_iterator(entry.arg_begin()),
                                                                              llvm::pointer_iterator(entry.arg_end()));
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
  function.addFnAttr(verifier::library_attribute);
  // The linker tests a view's extents against the callee's contract.
  const llvm::FunctionCallee masked =
      function.getParent()->getOrInsertFunction(marker::masked, ir.getPtrTy(), ir.getPtrTy());
  std::vector<Value*> arguments;
  for (const auto& [argument, passing] : llvm::zip(function.args(), boundary.parameters)) {
    arguments.push_back(passing.kind == Kind::Direct ? static_cast<Value*>(&argument)
                                                     : ir.CreateCall(masked, ir.CreateLoad(ir.getPtrTy(), &argument)));
    for (unsigned word = 1; word <= passing.rank + passing.strides; ++word)
      arguments.push_back(ir.CreateLoad(ir.getInt64Ty(), word_of(ir, &argument, word)));
  }
  // Foreign code may return a value that is not initialised, which must at least be one value.
  Value* result = forward(ir, import, arguments);
  ir.CreateRet(result->getType()->isVoidTy() ? nullptr : ir.CreateFreeze(result));
}

} // namespace ferrule::simt
