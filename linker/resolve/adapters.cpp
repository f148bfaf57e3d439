// Producers disagree on how a value travels: a char in 32 bits or 8, a struct as bytes or as its fields, a pointer as
// an integer. So each function gets one canonical IR signature, with a parameter for each logical one.
//
// A definition with another signature has its body moved into a canonical function, behind code that makes its old
// parameters. A declaration with another signature becomes a thunk that calls the canonical function, and is inlined at
// once. Afterwards every direct call passes the logical arguments, which is what the checks need to see.
#include "frontends/ir/expression_ir.hpp"
#include "frontends/ir/safe_code.hpp"
#include "frontends/ir/types.hpp"
#include "linker/resolve/conversion.hpp"
#include "linker/resolve/passes.hpp"

#include <llvm/IR/InstIterator.h>
#include <llvm/Transforms/Utils/Cloning.h>

namespace ferrule {
namespace {

using llvm::Value;
using Step = RecipeStep::Kind;

struct Convention {
  llvm::FunctionType* type = nullptr;
  /// Of the parameters and the result.
  llvm::AttributeList attributes;

  static Convention of(const llvm::Function& function) {
    return {function.getFunctionType(), function.getAttributes().removeFnAttributes(function.getContext())};
  }

  bool fits(const llvm::Function& function) const {
    return function.getFunctionType() == type && llvm::all_of(function.args(), [&](const llvm::Argument& argument) {
             return argument.getParamByValType() == attributes.getParamByValType(argument.getArgNo());
           });
  }
};

Convention c_convention(const Signature& signature, llvm::LLVMContext& context) {
  // A caller that is not linked here may rely on the extension.
  const auto extension = [&](const Type& type) {
    llvm::AttrBuilder attributes(context);
    if (type.size < 4 && (type.is_integer() || type.is(ScalarClass::Boolean)))
      attributes.addAttribute(type.is(ScalarClass::Signed) ? llvm::Attribute::SExt : llvm::Attribute::ZExt);
    return attributes;
  };
  Convention convention{.attributes = llvm::AttributeList().addRetAttributes(context, extension(signature.result))};
  std::vector<llvm::Type*> parameters;
  for (const auto& [index, entry] : llvm::enumerate(signature.parameters)) {
    llvm::AttrBuilder attributes = extension(entry.type);
    parameters.push_back(llvm_type(entry.type, context));
    if (entry.type.is_aggregate()) {
      attributes.addByValAttr(parameters.back()).addAlignmentAttr(entry.type.align);
      parameters.back() = llvm::PointerType::get(context, 0);
    }
    convention.attributes = convention.attributes.addParamAttributes(context, index, attributes);
  }
  convention.type = llvm::FunctionType::get(llvm_type(signature.result, context), parameters, false);
  return convention;
}

/// A kernel keeps its physical parameters, which the launch recipe fills. Only its pointers become pointers.
Convention kernel_convention(const LinkedFunction& function) {
  Convention convention = Convention::of(*function.definition().ir);
  auto parameters = llvm::to_vector(convention.type->params());
  for (auto&& [parameter, step] : llvm::zip(parameters, function.contract.effective_recipe()))
    if (step.type.is(Type::Kind::Pointer) && parameter->isIntegerTy(64))
      parameter = llvm::PointerType::get(parameter->getContext(), 0);
  convention.type = llvm::FunctionType::get(convention.type->getReturnType(), parameters, false);
  return convention;
}

Convention canonical_convention(const LinkedFunction& function, llvm::LLVMContext& context) {
  if (function.is_kernel) return kernel_convention(function);
  // Where one language is all there is, its own signature serves, with whatever C++ adds to C's convention.
  const View& first = function.views.front();
  const Signature& own = first.symbol->signature;
  const bool is_own = !function.has_stated_contract && own.depth == function.logical.depth &&
                      own.result.kind == function.logical.result.kind;
  return is_own && !first.unit->ptx ? Convention::of(*first.ir) : c_convention(function.logical, context);
}

class Adapter {
public:
  Adapter(const LinkedFunction& function, View& view, const Convention& convention)
      : function_(function), old_(*view.ir), recipe_(function.is_kernel ? std::nullopt : view.recipe),
        ir_(old_.getContext()) {
    canonical_ = llvm::Function::Create(convention.type, old_.getLinkage(), "", old_.getParent());
    canonical_->takeName(&old_);
    canonical_->setCallingConv(old_.getCallingConv());
    canonical_->setAttributes(convention.attributes.addFnAttributes(
        old_.getContext(), {old_.getContext(), old_.getAttributes().getFnAttrs()}));
    // What was known about the old signature's memory does not hold for copies of its arguments.
    canonical_->removeFnAttr(llvm::Attribute::Memory);
    view.ir = canonical_;
  }

  void run() {
    if (!old_.isDeclaration()) move_body();
    old_.removeDeadConstantUsers();
    if (function_.is_kernel) old_.replaceAllUsesWith(canonical_);
    if (!old_.use_empty()) define_thunk();
    if (old_.use_empty()) old_.eraseFromParent();
  }

private:
  Type logical_type(std::size_t slot) const {
    return function_.is_kernel ? Type::slot(8) : function_.logical.parameters[slot].type;
  }

  RecipeStep step_for(const llvm::Argument& physical) const {
    if (recipe_) return (*recipe_)[physical.getArgNo()];
    return {.value = {.op = Operator::Name, .slot = physical.getArgNo()}};
  }

  Value* make_physical(const llvm::Argument& physical) {
    const RecipeStep step = step_for(physical);
    if (step.kind == Step::Computed) {
      const auto arguments = llvm::to_vector_of<Value*>(llvm::make_pointer_range(canonical_->args()));
      return convert(ir_, emit_expression(ir_, step.value, function_.contract, arguments).value, {ir_.getInt64Ty()},
                     Carrier::of(physical), step.type);
    }
    llvm::Argument& logical = *canonical_->getArg(step.value.slot);
    if (step.kind == Step::Field && logical.hasByValAttr()) {
      const Carrier part{llvm::ArrayType::get(ir_.getInt8Ty(), step.type.size), true};
      return convert(ir_, ir_.CreatePtrAdd(&logical, ir_.getInt64(step.offset)), part, Carrier::of(physical),
                     step.type);
    }
    if (Carrier::of(logical) != Carrier::of(physical))
      return convert(ir_, &logical, Carrier::of(logical), Carrier::of(physical), logical_type(step.value.slot));
    // What the producer promised about the parameter, such as noalias, still holds.
    if (!logical.hasByValAttr() && logical.getType()->isPointerTy())
      canonical_->addParamAttrs(
          logical.getArgNo(),
          llvm::AttrBuilder(ir_.getContext(), physical.getAttributes()).removeAttribute(llvm::Attribute::Returned));
    if (logical.hasByValAttr() && logical.getParamAlign().valueOrOne() < physical.getParamAlign().valueOrOne())
      return convert(ir_, &logical, Carrier::of(logical), Carrier::of(physical), logical_type(step.value.slot));
    return &logical;
  }

  /// Returns `value`, which may be or stand for a dummy.
  void emit_return(Value* value, llvm::Type* type) {
    if (type->isVoidTy())
      ir_.CreateRetVoid();
    else if (function_.logical.result.is(Type::Kind::Void))
      ir_.CreateRet(llvm::Constant::getNullValue(type));
    else
      ir_.CreateRet(convert(ir_, value, {value->getType()}, {type}, function_.logical.result));
  }

  void move_body() {
    canonical_->splice(canonical_->end(), &old_);
    canonical_->setSubprogram(old_.getSubprogram());
    old_.setSubprogram(nullptr);
    ir_.SetInsertPoint(canonical_->getEntryBlock().getFirstNonPHIOrDbgOrAlloca());
    for (llvm::Argument& physical : old_.args())
      if (!physical.use_empty()) physical.replaceAllUsesWith(make_physical(physical));
    for (llvm::BasicBlock& block : *canonical_) {
      auto* exit = llvm::dyn_cast<llvm::ReturnInst>(block.getTerminator());
      if (exit == nullptr) continue;
      ir_.SetInsertPoint(exit);
      emit_return(exit->getReturnValue(), canonical_->getReturnType());
      exit->eraseFromParent();
    }
  }

  std::vector<Value*> make_logical() {
    std::vector<Value*> arguments(canonical_->arg_size());
    for (llvm::Argument& physical : old_.args()) {
      const RecipeStep step = step_for(physical);
      if (step.kind == Step::Computed) continue;
      const Type type = logical_type(step.value.slot);
      const Carrier carrier = Carrier::of(*canonical_->getArg(step.value.slot));
      Value*& argument = arguments[step.value.slot];
      if (step.kind == Step::Argument || !carrier.in_memory) {
        argument = convert(ir_, &physical, Carrier::of(physical), carrier, type);
        continue;
      }
      if (argument == nullptr) argument = create_temporary(ir_, type.size, type.align);
      llvm::Type* part = step.type.is(Type::Kind::Pointer) ? static_cast<llvm::Type*>(ir_.getPtrTy())
                                                           : ir_.getIntNTy(8 * step.type.size);
      Value* field = convert(ir_, &physical, Carrier::of(physical), {part}, step.type);
      ir_.CreateAlignedStore(field, ir_.CreatePtrAdd(argument, ir_.getInt64(step.offset)), llvm::Align(1));
    }
    // A definition's recipe may leave out what it has no use for.
    for (auto&& [argument, logical] : llvm::zip(arguments, canonical_->args()))
      if (argument == nullptr) argument = llvm::Constant::getNullValue(logical.getType());
    return arguments;
  }

  /// It outlives the inlining only where the function's address is taken.
  void define_thunk() {
    old_.setLinkage(llvm::GlobalValue::InternalLinkage);
    old_.setAttributes(old_.getAttributes().removeFnAttributes(old_.getContext()));
    old_.setConvergent();
    for (llvm::Argument& argument : old_.args()) argument.removeAttr(llvm::Attribute::NoAlias);
    ir_.SetInsertPoint(llvm::BasicBlock::Create(old_.getContext(), "", &old_));
    ir_.SetCurrentDebugLocation({});
    llvm::CallInst* call = ir_.CreateCall(canonical_, make_logical());
    call->setAttributes(Convention::of(*canonical_).attributes);
    emit_return(call, old_.getReturnType());
    for (llvm::User* user : llvm::to_vector(old_.users())) {
      auto* site = llvm::dyn_cast<llvm::CallInst>(user);
      if (site == nullptr || site->getCalledFunction() != &old_) continue;
      for (llvm::Instruction& instruction : llvm::instructions(old_)) copy_marks(*site, instruction);
      llvm::InlineFunctionInfo info;
      llvm::InlineFunction(*site, info, false, nullptr, false);
    }
  }

  const LinkedFunction& function_;
  llvm::Function& old_;
  std::optional<Recipe> recipe_;
  llvm::IRBuilder<> ir_;
  llvm::Function* canonical_;
};

} // namespace

void adapt_calls(Program& program) {
  for (auto& [symbol, function] : program.functions) {
    const Convention convention = canonical_convention(function, program.context.llvm);
    for (View& view : function.views) {
      if (&view != function.views.data() && view.has_body) view.ir->deleteBody();
      if (!convention.fits(*view.ir) || (view.recipe && !function.is_kernel)) Adapter(function, view, convention).run();
    }
    if (function.is_defined) program.definitions[symbol] = function.definition().ir;
  }
}

} // namespace ferrule
