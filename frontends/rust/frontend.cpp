#include "frontends/rust/frontend.hpp"

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/Transforms/Utils/Cloning.h>

namespace ferrule::rust {
namespace {

using llvm::Value;

/// A slice in memory, as a parameter of `whole`'s kind.
Value* join_slice(llvm::IRBuilder<>& ir, const llvm::Argument& whole, Value* address, Value* length) {
  Value* pair = ir.CreateAlloca(llvm::StructType::get(address->getType(), length->getType()));
  ir.CreateStore(address, pair);
  ir.CreateStore(length, ir.CreatePtrAdd(pair, ir.getInt64(8)));
  return whole.hasByValAttr() ? pair : ir.CreateLoad(whole.getType(), pair);
}

/// Gives `whole` a body that calls `split`, and inlines it. It stays only where its address is taken.
void call_split(llvm::Function& whole, llvm::Function& split, llvm::ArrayRef<unsigned> slices) {
  llvm::IRBuilder<> ir(llvm::BasicBlock::Create(whole.getContext(), "", &whole));
  whole.setLinkage(llvm::GlobalValue::InternalLinkage);
  std::vector<Value*> arguments;
  for (llvm::Argument& argument : whole.args()) {
    argument.removeAttr(llvm::Attribute::NoAlias);
    if (!llvm::is_contained(slices, argument.getArgNo())) {
      arguments.push_back(&argument);
      continue;
    }
    Value* pair = &argument;
    if (!argument.hasByValAttr()) ir.CreateStore(&argument, pair = ir.CreateAlloca(argument.getType()));
    arguments.push_back(ir.CreateLoad(ir.getPtrTy(), pair));
    arguments.push_back(ir.CreateLoad(ir.getInt64Ty(), ir.CreatePtrAdd(pair, ir.getInt64(8))));
  }
  llvm::CallInst* call = ir.CreateCall(&split, arguments);
  call->setAttributes(split.getAttributes().removeFnAttributes(ir.getContext()));
  ir.CreateRet(call->getType()->isVoidTy() ? nullptr : call);
  for (llvm::User* user : llvm::to_vector(whole.users())) {
    auto* site = llvm::dyn_cast<llvm::CallInst>(user);
    llvm::InlineFunctionInfo info;
    if (site != nullptr && site->getCalledFunction() == &whole)
      llvm::InlineFunction(*site, info, false, nullptr, false);
  }
}

/// Rust takes a slice never to be null, but an empty array of another language may be.
void drop_assumptions(llvm::Module& module) {
  for (llvm::Function& function : module)
    for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function)))
      if (llvm::isa<llvm::AssumeInst>(instruction)) instruction.eraseFromParent();
}

} // namespace

bool is_from_rustc(const llvm::Module& module) {
  const llvm::NamedMDNode* producers = module.getNamedMetadata("llvm.ident");
  return producers != nullptr && llvm::any_of(producers->operands(), [](const llvm::MDNode* node) {
           const auto* text =
               node->getNumOperands() == 1 ? llvm::dyn_cast_or_null<llvm::MDString>(node->getOperand(0)) : nullptr;
           return text != nullptr && text->getString().starts_with("rustc ");
         });
}

Interfaces read_interfaces(const llvm::Module& module) {
  Interfaces interfaces;
  for (const llvm::Function& function : module)
    if (!function.hasLocalLinkage() && !function.isIntrinsic())
      interfaces[function.getName().str()] = interface_of(function);
  return interfaces;
}

void apply_interfaces(Unit& unit, Interfaces interfaces, llvm::ArrayRef<Contract> stated_contracts) {
  drop_assumptions(*unit.ir);
  for (auto& [name, interface] : interfaces) {
    unit.symbols.at(name).signature = std::move(interface.signature);
    const auto names_it = [&](const Contract& stated) { return stated.function_name() == name; };
    if (interface.contract && llvm::none_of(stated_contracts, names_it))
      unit.contracts.push_back(std::move(*interface.contract));
  }
}

bool may_be_slice(const Type& type) {
  return type.size == 16 && type.align == 8 && (type.is(Type::Kind::Bytes) || type.name.starts_with('&'));
}

llvm::Function& split_slices(llvm::Function& function, Signature& signature, llvm::ArrayRef<unsigned> slices) {
  llvm::LLVMContext& context = function.getContext();
  std::vector<Signature::Entry> entries;
  std::vector<llvm::Type*> types;
  std::vector<llvm::AttributeSet> attributes;
  for (const auto& [argument, entry] : llvm::zip(function.args(), signature.parameters)) {
    if (!llvm::is_contained(slices, argument.getArgNo())) {
      entries.push_back(entry);
      types.push_back(argument.getType());
      attributes.push_back(argument.getAttributes());
      continue;
    }
    const bool is_typed = entry.type.fields.size() == 2;
    entries.push_back({entry.name, is_typed ? entry.type.fields.front().type : Type::pointer_to({})});
    entries.push_back({entry.name.empty() ? "" : entry.name + "_len", Type::signless_integer(8)});
    types.insert(types.end(), {llvm::PointerType::get(context, 0), llvm::Type::getInt64Ty(context)});
    attributes.resize(types.size());
  }
  signature.parameters = std::move(entries);

  llvm::Function& split = *llvm::Function::Create(llvm::FunctionType::get(function.getReturnType(), types, false),
                                                  function.getLinkage(), "", function.getParent());
  split.takeName(&function);
  split.setCallingConv(function.getCallingConv());
  split.setAttributes(llvm::AttributeList::get(context, function.getAttributes().getFnAttrs(),
                                               function.getAttributes().getRetAttrs(), attributes));
  // What was known of its memory spoke of pointers that were no arguments.
  split.removeFnAttr(llvm::Attribute::Memory);
  if (!function.isDeclaration()) {
    split.splice(split.end(), &function);
    split.setSubprogram(function.getSubprogram());
    function.setSubprogram(nullptr);
    llvm::IRBuilder<> ir(&*split.getEntryBlock().getFirstInsertionPt());
    llvm::Argument* next = split.arg_begin();
    for (llvm::Argument& old : function.args()) {
      Value* argument = next++;
      old.replaceAllUsesWith(llvm::is_contained(slices, old.getArgNo()) ? join_slice(ir, old, argument, next++)
                                                                        : argument);
    }
  }
  function.removeDeadConstantUsers();
  if (!function.use_empty()) call_split(function, split, slices);
  if (function.use_empty()) function.eraseFromParent();
  return split;
}

} // namespace ferrule::rust
