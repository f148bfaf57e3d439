// Safe code declares a foreign function with views, and its contract speaks of pointers and integers. Each call is
// rewritten to the contract's parameters. The integers that the declaration leaves out are read off the views, and what
// the contract needs of its arguments is tested before the call. If that fails, the call is skipped and gives zero.
#include "abi/support/text.hpp"
#include "abi/type_match.hpp"
#include "frontends/ir/expression_ir.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/ir/safe_code.hpp"
#include "frontends/ir/types.hpp"
#include "linker/resolve/conversion.hpp"
#include "linker/resolve/passes.hpp"

#include <llvm/Analysis/InstructionSimplify.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/Transforms/Utils/Local.h>

namespace ferrule {
namespace {

using llvm::Value;

/// For each parameter of the contract, the declaration's that it comes from. Nothing for one that is read off a view.
using Sources = std::vector<std::optional<std::size_t>>;

std::size_t rank_of(const Parameter& parameter) { return parameter.array ? parameter.array->extents.size() : 0; }

Sources match_parameters(const Contract& declared, const LinkedFunction& function) {
  const Contract& contract = function.contract;
  const auto refuse = [&](const std::string& cause) {
    return Error(concat("safe code declares ", quote(contract.name), ' ', cause),
                 {{declared.location, "the declaration"}, {contract.location, "the contract"}});
  };
  std::vector<std::size_t> given;
  for (std::size_t slot = 0; slot < declared.parameters.size(); ++slot)
    if (!declared.is_derived(slot)) given.push_back(slot);
  const bool gives_all = given.size() == contract.parameters.size();
  Sources sources;
  std::size_t needed = 0;
  for (std::size_t slot = 0; slot < contract.parameters.size(); ++slot) {
    sources.emplace_back();
    if (!gives_all && contract.is_derived(slot)) continue;
    if (needed < given.size()) sources.back() = given[needed];
    ++needed;
  }
  if (needed != given.size())
    throw refuse(concat("with ", plural(given.size(), "parameter"), ", but its contract has ", needed,
                        needed == contract.parameters.size() ? "" : " besides the sizes of its arrays"));
  for (const auto& [wanted, source] : llvm::zip(contract.parameters, sources)) {
    if (!source) continue;
    const Parameter& ours = declared.parameters[*source];
    const std::string with =
        concat("with ", quote(to_string(ours)), ", but its contract has ", quote(to_string(wanted)));
    const bool is_flattened = gives_all && rank_of(ours) == 1 && wanted.array && wanted.array->strides.empty();
    if (rank_of(ours) != rank_of(wanted) && !is_flattened) throw refuse(with);
    if (!wanted.array && find_mismatch(ours.type, wanted.type)) throw refuse(with);
    // What a thread owns may be used in any way. Access that the contract leaves unsaid is checked against the body.
    const std::optional<Access> access = wanted.array ? wanted.array->access : std::nullopt;
    if (ours.access() != Access::Mut && ours.access() != access.value_or(Access::Read)) throw refuse(with);
  }
  return sources;
}

class CallRewriter {
public:
  CallRewriter(llvm::CallInst& call, const Contract& declared, const Contract& contract, const Sources& sources)
      : call_(call), declared_(declared), contract_(contract), sources_(sources), ir_(&call),
        name_(quote(contract.name)) {}

  void run(llvm::Function& callee) {
    gather_arguments(callee);
    for (std::size_t slot = 0; slot < sources_.size(); ++slot)
      if (const auto& spec = contract_.parameters[slot].array) check_array(slot, *spec);
    for (const Expression& requirement : contract_.requirements) {
      const auto [truth, is_exact] = emit_expression(ir_, requirement, contract_, integers_);
      check(ir_.CreateAnd(is_exact, ir_.CreateIsNotNull(truth)), concat(name_, " requires ", to_string(requirement)));
    }
    for (std::size_t first = 0; first < sources_.size(); ++first)
      for (std::size_t second = first + 1; second < sources_.size(); ++second) check_overlap(first, second);

    Value* may_call = is_valid_ == nullptr ? nullptr : agree(is_valid_);
    llvm::CallInst* replacement = ir_.CreateCall(&callee, arguments_);
    replacement->setAttributes(callee.getAttributes().removeFnAttributes(ir_.getContext()));
    copy_marks(call_, *replacement);
    call_.replaceAllUsesWith(replacement);
    call_.eraseFromParent();
    if (may_call != nullptr) predicate({replacement}, may_call);
  }

private:
  /// An extent or a stride of the view that stands for one of the contract's arrays.
  Value* given(std::size_t slot, std::size_t axis, bool is_stride) {
    const ArraySpec spec = declared_.parameters[sources_[slot].value_or(0)].array.value_or(ArraySpec());
    const Size size = is_stride ? stride_of(spec, axis) : spec.extents[axis];
    return emit_expression(ir_, size.value_or(Expression()), declared_, llvm::to_vector_of<Value*>(call_.args())).value;
  }

  /// The first size of a view that the contract calls by this parameter's name.
  Value* derive(std::size_t wanted) {
    for (const auto& [slot, parameter] : llvm::enumerate(contract_.parameters)) {
      const ArraySpec spec = parameter.array.value_or(ArraySpec());
      for (const bool is_stride : {false, true})
        for (const auto& [axis, size] : llvm::enumerate(is_stride ? spec.strides : spec.extents))
          if (size && size->op == Operator::Name && size->slot == wanted) return given(slot, axis, is_stride);
    }
    return nullptr;
  }

  void gather_arguments(const llvm::Function& callee) {
    for (const auto& [slot, parameter, source] : llvm::enumerate(contract_.parameters, sources_)) {
      llvm::Type* type = callee.getArg(slot)->getType();
      Value* argument =
          arguments_.emplace_back(source ? call_.getArgOperand(*source) : ir_.CreateTrunc(derive(slot), type));
      // PTX has pointers as integers, and small integers in wide registers.
      const bool is_number = parameter.array || parameter.type.is_integer() || parameter.type.is(ScalarClass::Boolean);
      integers_.push_back(!is_number
                              ? nullptr
                              : convert(ir_, argument, {type}, {llvm_type(parameter.passed_type(), ir_.getContext())},
                                        parameter.passed_type()));
    }
  }

  void check(Value* holds, const std::string& detail, Value* needed = nullptr, Value* found = nullptr,
             FaultKind kind = FaultKind::Argument) {
    holds = fold(holds);
    if (holds == ir_.getTrue()) return;
    const auto number = [&](Value* value) { return value != nullptr ? fold(value) : ir_.getInt64(0); };
    if (holds == ir_.getFalse()) {
      const auto* first = llvm::dyn_cast<llvm::ConstantInt>(number(needed));
      const auto* second = llvm::dyn_cast<llvm::ConstantInt>(number(found));
      FaultRecord record{.kind = static_cast<std::uint64_t>(kind)};
      if (first != nullptr && second != nullptr)
        std::tie(record.first, record.second) = std::pair(first->getSExtValue(), second->getSExtValue());
      throw Error(describe_fault(record, detail), {{location_of(call_), concat("the call, in ", language::simt)},
                                                   {contract_.location, "the contract"}});
    }
    llvm::IRBuilder<> failure(emit_unless(ir_, holds));
    emit_fault(failure, ir_.getInt32(static_cast<unsigned>(kind)), number(needed), number(found), detail);
    is_valid_ = is_valid_ == nullptr ? holds : ir_.CreateAnd(is_valid_, holds);
  }

  /// A test that always passes must leave no report behind, or the verdict would be `guarded`.
  Value* fold(Value* value, int depth = 0) const {
    auto* instruction = llvm::dyn_cast<llvm::Instruction>(value);
    if (instruction == nullptr || llvm::isa<llvm::PHINode>(instruction) || instruction->mayReadOrWriteMemory() ||
        depth > 12)
      return value;
    const auto operands = llvm::to_vector(
        llvm::map_range(instruction->operand_values(), [&](Value* operand) { return fold(operand, depth + 1); }));
    Value* simpler = llvm::simplifyInstructionWithOperands(instruction, operands, call_.getDataLayout());
    return simpler != nullptr ? simpler : value;
  }

  void check_array(std::size_t slot, const ArraySpec& spec) {
    const Parameter& parameter = contract_.parameters[slot];
    const std::string needs = concat(name_, " needs ", quote(parameter.name));
    const std::size_t rank = rank_of(declared_.parameters[sources_[slot].value_or(0)]);
    std::vector<Size> extents = spec.extents;
    for (const Size& extent : extents) {
      if (!extent || rank == extents.size()) continue;
      const auto [count, is_exact] = emit_expression(ir_, *extent, contract_, integers_);
      check(ir_.CreateAnd(is_exact, ir_.CreateIsNotNeg(count)), needs + " to have no negative extent");
    }
    if (rank != extents.size()) {
      const Size inner = stride_of(spec, 0);
      extents = {inner && extents[0] ? Size(Expression::binary(Operator::Multiply, *extents[0], *inner)) : Size()};
    }
    for (std::size_t axis = 0; axis < rank; ++axis) {
      Value* extent = given(slot, axis, false);
      if (const Size& size = extents[axis]) {
        // A size that was read off a view must be that of the others too. One that the caller chose need only fit.
        const bool is_derived = size->op == Operator::Name && !sources_[size->slot];
        const auto [needed, is_exact] = emit_expression(ir_, *size, contract_, integers_);
        Value* fits =
            is_derived ? ir_.CreateICmpEQ(needed, extent) : ir_.CreateAnd(is_exact, ir_.CreateICmpULE(needed, extent));
        check(fits, concat(needs, " to have extent ", to_string(*size)), needed, extent);
      }
      if (const Size step = rank == spec.extents.size() ? stride_of(spec, axis) : Expression::constant(1)) {
        Value* needed = emit_expression(ir_, *step, contract_, integers_).value;
        Value* stride = given(slot, axis, true);
        check(ir_.CreateOr(ir_.CreateICmpEQ(needed, stride), ir_.CreateICmpULE(extent, ir_.getInt64(1))),
              concat(needs, " to have stride ", to_string(*step), " on axis ", axis), needed, stride);
      }
    }
    if (parameter.alignment() <= declared_.parameters[sources_[slot].value_or(0)].alignment()) return;
    const llvm::Align align(parameter.alignment());
    if (llvm::getOrEnforceKnownAlignment(integers_[slot], align, call_.getDataLayout()) >= align) return;
    check(ir_.CreateIsNull(ir_.CreateAnd(ir_.CreatePtrToInt(integers_[slot], ir_.getInt64Ty()), align.value() - 1)),
          concat(needs, " aligned to ", align.value(), " bytes"));
  }

  /// From the view's first element: where its lowest byte is, and where its highest ends. Equal for an empty one.
  std::pair<Value*, Value*> byte_range(std::size_t slot) {
    const Parameter& view = declared_.parameters[sources_[slot].value_or(0)];
    Value* zero = ir_.getInt64(0);
    Value* low = zero;
    Value* high = ir_.getInt64(1);
    Value* is_empty = ir_.getFalse();
    for (std::size_t axis = 0; axis < rank_of(view); ++axis) {
      Value* extent = given(slot, axis, false);
      Value* reach = ir_.CreateMul(ir_.CreateSub(extent, ir_.getInt64(1)), given(slot, axis, true));
      low = ir_.CreateAdd(low, ir_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, reach, zero));
      high = ir_.CreateAdd(high, ir_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, reach, zero));
      is_empty = ir_.CreateOr(is_empty, ir_.CreateIsNull(extent));
    }
    Value* size = ir_.getInt64(view.type.size);
    return {ir_.CreateMul(low, size), ir_.CreateMul(ir_.CreateSelect(is_empty, low, high), size)};
  }

  // Within one thread, safe code may hold two views of the same elements.
  void check_overlap(std::size_t first, std::size_t second) {
    const Parameter& left = contract_.parameters[first];
    const Parameter& right = contract_.parameters[second];
    if (!left.array || !right.array) return;
    const Access ours = declared_.parameters[sources_[first].value_or(0)].access();
    const Access theirs = declared_.parameters[sources_[second].value_or(0)].access();
    if (may_share(ours, theirs) || may_share(left.access(), right.access())) return;
    const auto is_whole = [](const Value* object) { return llvm::isa<llvm::AllocaInst, llvm::Argument>(object); };
    const Value* one = llvm::getUnderlyingObject(integers_[first], 0);
    const Value* other = llvm::getUnderlyingObject(integers_[second], 0);
    if (one != other && is_whole(one) && is_whole(other)) return;

    Value* distance = ir_.CreatePtrDiff(ir_.getInt8Ty(), integers_[second], integers_[first]);
    const auto [left_low, left_high] = byte_range(first);
    const auto [right_low, right_high] = byte_range(second);
    Value* start = ir_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, left_low, ir_.CreateAdd(distance, right_low));
    Value* end = ir_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, left_high, ir_.CreateAdd(distance, right_high));
    Value* is_apart = ir_.CreateICmpSGE(start, end);
    if (contract_.allows_inplace(first, second)) is_apart = ir_.CreateOr(is_apart, ir_.CreateIsNull(distance));
    check(is_apart, concat(name_, " needs ", quote(left.name), " and ", quote(right.name), " not to overlap"), nullptr,
          nullptr, FaultKind::Overlap);
  }

  /// A collective function is skipped by all of its threads or by none.
  Value* agree(Value* is_valid) {
    return contract_.collective ? emit_vote(ir_, is_valid, contract_.collective->scope == Collective::Scope::Block)
                                : is_valid;
  }

  llvm::CallInst& call_;
  const Contract& declared_;
  const Contract& contract_;
  const Sources& sources_;
  llvm::IRBuilder<> ir_;
  std::string name_;
  std::vector<Value*> arguments_;
  /// The same, as the contract's expressions take them.
  std::vector<Value*> integers_;
  /// Null while nothing is left to test.
  Value* is_valid_ = nullptr;
};

void fit_calls(const LinkedFunction& function, View& view, Symbol& symbol, const Contract& declared) {
  const Contract& contract = function.contract;
  llvm::Function& old = *view.ir;
  if (declared.parameters.size() != old.arg_size())
    throw Error(declared.location, "a note on this symbol does not fit it");
  const Sources sources = match_parameters(declared, function);
  Signature signature{.depth = Signature::Depth::Source, .result = symbol.signature.result};
  std::vector<llvm::Type*> types;
  std::vector<llvm::AttributeSet> attributes;
  for (const auto& [parameter, source] : llvm::zip(contract.parameters, sources)) {
    signature.parameters.push_back(source ? symbol.signature.parameters[*source]
                                          : Signature::Entry{parameter.name, parameter.type});
    types.push_back(source ? old.getArg(*source)->getType() : llvm_type(parameter.type, old.getContext()));
    attributes.push_back(source ? old.getArg(*source)->getAttributes() : llvm::AttributeSet());
  }
  llvm::Function* fitted = llvm::Function::Create(llvm::FunctionType::get(old.getReturnType(), types, false),
                                                  old.getLinkage(), "", old.getParent());
  fitted->setAttributes(llvm::AttributeList::get(old.getContext(), old.getAttributes().getFnAttrs(),
                                                 old.getAttributes().getRetAttrs(), attributes));
  for (llvm::User* user : llvm::to_vector(old.users())) {
    auto* call = llvm::dyn_cast<llvm::CallInst>(user);
    if (call == nullptr || call->getCalledFunction() != &old)
      throw Error(declared.location, concat(quote(contract.name), " has a contract, so it must be called by name"));
    CallRewriter(*call, declared, contract, sources).run(*fitted);
  }
  fitted->takeName(&old);
  old.eraseFromParent();
  view.ir = fitted;
  symbol.signature = std::move(signature);
}

} // namespace

void fit_safe_calls(Program& program) {
  for (auto& [name, function] : program.functions) {
    for (View& view : function.views) {
      Symbol& symbol = view.unit->symbols.at(name);
      if (!symbol.safe_declaration || view.has_body || function.is_kernel) continue;
      const Contract declared = *symbol.safe_declaration;
      // A contract would not help: what the driver or the linker supplies is never checked against it.
      if (!function.is_defined && is_system_call(name)) {
        program.diagnostics.error(
            concat("safe code cannot import ", quote_symbol(name), ", which the driver provides and nothing checks"),
            {{declared.location, "the declaration"}});
      } else if (function.has_stated_contract) {
        program.diagnostics.attempt([&] {
          fit_calls(function, view, symbol, declared);
          symbol.safe_declaration.reset();
        });
      } else if (function.is_defined && llvm::any_of(declared.parameters, [](const Parameter& parameter) {
                   return parameter.array.has_value();
                 })) {
        program.diagnostics.error(
            concat("safe code can lend memory to ", quote_symbol(name), " only under a contract, and it has none"),
            {{declared.location, "the declaration"},
             {function.definition().symbol->location, "the definition; 'ferrule inspect' drafts a contract for it"}});
      }
    }
  }
}

void mark_safe_code(Program& program) {
  for (const auto& [symbol, function] : program.functions)
    if (function.is_safe())
      mark_safe(*function.definition().ir, function.definition().symbol->safety.value_or(Safety()).is_tile);
}

} // namespace ferrule
