// The prover reads instructions, and LLVM also reads what is written on them. Where the two disagree, a check that a
// proof rests on can vanish:
//
//   %id = load i32, ptr %ids, !range !{i32 0, i32 4}     ; false, for some data
//   %inside = icmp ult i32 %id, 4                        ; the prover relies on this, and LLVM folds it to true
//
// Each release of LLVM has new ways to say such things, so the lists below name what may stay, and all else goes. LLVM
// infers most of it again from the code, and linker/optimiser/parameter_attributes.cpp adds what the checks have
// established.
//
// Four kinds of promise are claims: they pass through here, the checks compare them with the code, and the linker
// withdraws them afterwards unless they hold. They are `noalias`, `readonly` and `dereferenceable` on the parameters of
// an exported function; `!invariant.load`; `llvm.assume`; and `unreachable`.
#include "frontends/ir/promises.hpp"

#include "abi/support/diagnostic.hpp"
#include "abi/support/text.hpp"
#include "frontends/ir/target.hpp"

#include <llvm/IR/AttributeMask.h>
#include <llvm/IR/DebugInfoMetadata.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>

namespace ferrule {
namespace {

using llvm::Attribute;
using llvm::LLVMContext;

constexpr llvm::StringLiteral private_prefix = "ferrule.";

/// Advice on inlining and layout, and limits on what the optimiser may do. A GPU has no unwinding.
constexpr std::array harmless_on_functions = {
    Attribute::AlwaysInline,    Attribute::InlineHint, Attribute::NoInline,  Attribute::Cold,    Attribute::Hot,
    Attribute::OptimizeForSize, Attribute::MinSize,    Attribute::NoBuiltin, Attribute::NoMerge, Attribute::NoDuplicate,
    Attribute::Convergent,      Attribute::StrictFP,   Attribute::NoUnwind};
/// The launch's shape, which the driver enforces, and how subnormals are treated.
constexpr auto harmless_strings = std::to_array<llvm::StringRef>(
    {"nvvm.maxntid", "nvvm.reqntid", "nvvm.minctasm", "nvvm.maxnreg", "nvvm.cluster_dim", "nvvm.maxclusterrank",
     "nvvm.grid_constant", "denormal-fp-math", "denormal-fp-math-f32", "no-builtins"});
/// How a value is passed.
constexpr std::array harmless_on_values = {Attribute::ByVal, Attribute::ZExt, Attribute::SExt,
                                           Attribute::StackAlignment, Attribute::ElementType};
constexpr std::array claims = {Attribute::NoAlias, Attribute::ReadOnly, Attribute::Dereferenceable};

/// Besides a source line. Of these, only `!invariant.load` is a claim.
constexpr std::array<unsigned, 6> harmless_metadata = {LLVMContext::MD_prof,          LLVMContext::MD_loop,
                                                       LLVMContext::MD_unpredictable, LLVMContext::MD_nontemporal,
                                                       LLVMContext::MD_fpmath,        LLVMContext::MD_invariant_load};

/// They say something about memory, and do nothing.
constexpr std::array promising_intrinsics = {llvm::Intrinsic::invariant_start, llvm::Intrinsic::invariant_end,
                                             llvm::Intrinsic::experimental_noalias_scope_decl};

using Filter = llvm::function_ref<bool(Attribute, llvm::AttributeSet)>;

llvm::AttributeSet filtered(LLVMContext& context, llvm::AttributeSet attributes, Filter keeps) {
  const auto kept = llvm::make_filter_range(attributes, [&](Attribute each) { return keeps(each, attributes); });
  return llvm::AttributeSet::get(context, llvm::to_vector_of<Attribute>(kept));
}

template <class FunctionOrCall> void filter_attributes(FunctionOrCall& holder, Filter keeps) {
  LLVMContext& context = holder.getContext();
  const llvm::AttributeList old = holder.getAttributes();
  llvm::SmallVector<llvm::AttributeSet> parameters;
  for (unsigned index = 0; index < holder.arg_size(); ++index)
    parameters.push_back(filtered(context, old.getParamAttrs(index), keeps));
  holder.setAttributes(llvm::AttributeList::get(context, filtered(context, old.getFnAttrs(), keeps),
                                                filtered(context, old.getRetAttrs(), keeps), parameters));
}

bool is_one_of(Attribute attribute, llvm::ArrayRef<Attribute::AttrKind> kinds) {
  return !attribute.isStringAttribute() && llvm::is_contained(kinds, attribute.getKindAsEnum());
}

bool is_harmless(Attribute attribute, llvm::AttributeSet beside) {
  if (attribute.isStringAttribute()) return llvm::is_contained(harmless_strings, attribute.getKindAsString());
  // That of a copy is for the compiler to provide.
  if (attribute.hasAttribute(Attribute::Alignment)) return beside.hasAttribute(Attribute::ByVal);
  return is_one_of(attribute, harmless_on_functions) || is_one_of(attribute, harmless_on_values);
}

/// Keeps a loop's source lines and its `#pragma unroll`.
llvm::MDNode* filter_loop(llvm::MDNode& loop) {
  llvm::SmallVector<llvm::Metadata*> kept = {nullptr};
  for (llvm::Metadata* operand : llvm::drop_begin(loop.operands(), loop.getNumOperands() != 0 ? 1 : 0)) {
    const auto* property = llvm::dyn_cast_or_null<llvm::MDTuple>(operand);
    const auto* name = property != nullptr && property->getNumOperands() != 0
                           ? llvm::dyn_cast_or_null<llvm::MDString>(property->getOperand(0))
                           : nullptr;
    const bool is_about_unrolling = name != nullptr && name->getString().starts_with("llvm.loop.unroll.") &&
                                    !name->getString().contains("followup");
    if (is_about_unrolling || llvm::isa_and_present<llvm::DILocation>(operand)) kept.push_back(operand);
  }
  if (kept.size() == loop.getNumOperands()) return &loop;
  llvm::MDNode* result = llvm::MDNode::getDistinct(loop.getContext(), kept);
  result->replaceOperandWith(0, result);
  return result;
}

void filter_call(llvm::CallBase& call) {
  // Either the lifter has described it, or it has no model, and then nothing is proved of its kernel. But for empty
  // assembly, which is only there to stop the optimiser.
  const auto* assembly = llvm::dyn_cast<llvm::InlineAsm>(call.getCalledOperand());
  if (assembly != nullptr && !assembly->getAsmString().trim().empty()) return;
  // The alignments of a copy are checked like those of a load and a store.
  const bool is_copy = llvm::isa<llvm::MemIntrinsic>(call);
  filter_attributes(call, [&](Attribute attribute, llvm::AttributeSet beside) {
    return is_harmless(attribute, beside) || (is_copy && attribute.hasAttribute(Attribute::Alignment));
  });
  if (call.isIndirectCall()) call.setConvergent();
  call.setCallingConv(llvm::CallingConv::C);
  // `tail` promises that the callee touches none of the caller's variables.
  if (auto* plain = llvm::dyn_cast<llvm::CallInst>(&call)) plain->setTailCallKind(llvm::CallInst::TCK_None);
}

bool is_only_a_promise(const llvm::Instruction& instruction) {
  const auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
  // The prover reads an assumption's condition, but not its bundles, such as that of __builtin_assume_aligned.
  return call != nullptr && (llvm::is_contained(promising_intrinsics, call->getIntrinsicID()) ||
                             (llvm::isa<llvm::AssumeInst>(call) && call->hasOperandBundles()));
}

} // namespace

void drop_private_marks(llvm::Module& module, const std::string& path) {
  for (const llvm::GlobalValue& value : module.global_values())
    if (value.getName().starts_with(private_prefix))
      throw Error(Location{path}, concat(quote(value.getName()), " has a name that the linker keeps for itself"));
  for (llvm::Function& function : module)
    for (llvm::Instruction& instruction : llvm::instructions(function))
      if (auto* call = llvm::dyn_cast<llvm::CallBase>(&instruction))
        filter_attributes(*call, [](Attribute attribute, llvm::AttributeSet /*beside*/) {
          return !attribute.isStringAttribute() || !attribute.getKindAsString().starts_with(private_prefix);
        });
}

void drop_promises(llvm::Function& function) {
  LLVMContext& context = function.getContext();
  if (function.isIntrinsic())
    return function.setAttributes(
        function.getIntrinsicID() != llvm::Intrinsic::not_intrinsic
            ? llvm::Intrinsic::getAttributes(context, function.getIntrinsicID(), function.getFunctionType())
            : llvm::AttributeList());
  const bool may_claim = !function.isDeclaration() && !function.hasLocalLinkage();
  filter_attributes(function, [&](Attribute attribute, llvm::AttributeSet beside) {
    return is_harmless(attribute, beside) || (may_claim && is_one_of(attribute, claims));
  });
  function.removeRetAttrs(
      llvm::AttributeMask().addAttribute(Attribute::NoAlias).addAttribute(Attribute::Dereferenceable));
  // To leave this out is to promise that it has no barrier.
  function.setConvergent();
  // A GPU has one convention, and LLVM takes a call with another than its callee's to be unreachable.
  if (!is_kernel(function)) function.setCallingConv(llvm::CallingConv::C);

  // A loop with several latches has one node on all of them.
  llvm::DenseMap<llvm::MDNode*, llvm::MDNode*> loops;
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function))) {
    if (is_only_a_promise(instruction)) {
      if (!instruction.use_empty()) instruction.replaceAllUsesWith(llvm::Constant::getNullValue(instruction.getType()));
      instruction.eraseFromParent();
      continue;
    }
    instruction.dropPoisonGeneratingFlags();
    instruction.dropUnknownNonDebugMetadata(harmless_metadata);
    if (llvm::MDNode* loop = instruction.getMetadata(LLVMContext::MD_loop)) {
      if (!loops.contains(loop)) loops[loop] = filter_loop(*loop);
      instruction.setMetadata(LLVMContext::MD_loop, loops[loop]);
    }
    if (auto* call = llvm::dyn_cast<llvm::CallBase>(&instruction)) filter_call(*call);
  }
}

void drop_claims(llvm::Function& function) {
  if (function.isIntrinsic()) return;
  for (llvm::Argument& argument : function.args())
    for (const Attribute::AttrKind claim : claims) argument.removeAttr(claim);
}

} // namespace ferrule
