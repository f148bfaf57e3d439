// The sizes of the arrays come in as further parameters, which the kernel's recipe computes, so even an extent that the
// contract leaves open is checked. An access that fails its check is reported and skipped.
#include "linker/guard/guard.hpp"

#include "abi/support/text.hpp"
#include "frontends/ir/expression_ir.hpp"
#include "frontends/ir/fields.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/ir/safe_code.hpp"
#include "linker/analysis/inlined_copy.hpp"
#include "linker/report/wording.hpp"

#include <llvm/IR/Dominators.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>

namespace ferrule {
namespace {

using llvm::Instruction;
using llvm::Value;

/// In bytes.
struct Axis {
  Value* extent;
  Value* stride;
};

/// The memory that an access must stay in.
struct AllowedMemory {
  Value* base;
  /// From the greatest stride to the least. The last is a run of bytes.
  std::vector<Axis> axes;
  std::uint64_t element = 1;
  /// From the lowest address to the base.
  Value* lead = nullptr;
};

class Guard {
public:
  Guard(Program& program, LinkedFunction& kernel, const CheckedFunction& copy, const Outcome& proof)
      : program_(program), kernel_(kernel), copy_(copy), proved_(proof.discharged_in(copy, Property::Bounds)),
        findings_(proved_), ir_(copy.ir.getContext()), recipe_(kernel.completed.effective_recipe()) {}

  Outcome run() {
    // All is decided before the first check changes the code.
    findings_.add(Finding::guarded("--guard checks an access as the kernel runs", location_of(*kernel_.ir)));
    const InlinedCalls calls(copy_.ir);
    for (Instruction& instruction : llvm::instructions(copy_.ir)) plan(instruction, calls);
    outcome_ = Outcome::conclude(copy_, Property::Bounds, findings_);
    for (const auto& emit : plans_) emit();
    if (!plans_.empty()) replace_kernel();
    return *outcome_;
  }

private:
  void plan(Instruction& instruction, const InlinedCalls& calls) {
    const Effects effects = copy_.effects(instruction);
    const Interface* callee = callee_starting_at(copy_.interfaces, instruction);
    // Each of the callee's accesses gets a check for this, or a doubt.
    if (callee != nullptr) findings_.discharge({&instruction, Obligation::callee_stays_inside});
    // The optimiser never sees an assumption that was not proved.
    if (is_assumption(instruction)) findings_.discharge({&instruction});
    if (is_safe(instruction) && kernel_.is_safe()) {
      findings_.discharge({&instruction});
      for (const unsigned part : llvm::seq<unsigned>(effects.accesses.size()))
        findings_.discharge({&instruction, part});
      return;
    }
    if (effects.unmodelled && copy_.is_affected(Property::Bounds, instruction, *effects.unmodelled))
      findings_.doubt(effects.unmodelled->reason, instruction);
    if (callee != nullptr && callee->has_stated_contract && !is_safe(instruction) &&
        !proved_.is_discharged({&instruction}))
      plan_call(llvm::cast<llvm::CallBase>(instruction), callee->contract);
    for (const auto& [part, access] : llvm::enumerate(effects.accesses)) plan_access(instruction, part, access, calls);
  }

  using Objects = llvm::SmallVector<Value*, 2>;

  /// Nothing unless they are all known, with their sizes.
  std::optional<Objects> objects_of(Value* address) {
    const Pointees pointees = copy_.provenance().of(address);
    Objects objects;
    for (const Origin& origin : pointees.origins) {
      const auto* variable = llvm::dyn_cast<llvm::GlobalVariable>(origin.object);
      if (!copy_.slot_of(origin.object) && !copy_.size_of(origin.object) &&
          (variable == nullptr || !is_dynamic_shared(*variable)))
        return std::nullopt;
      objects.push_back(const_cast<Value*>(origin.object));
    }
    return pointees.is_traceable() ? std::optional(objects) : std::nullopt;
  }

  void plan_access(Instruction& instruction, unsigned part, const MemoryAccess& access, const InlinedCalls& calls) {
    const bool is_open = !proved_.is_discharged({&instruction, part});
    std::vector<llvm::CallBase*> straying;
    for (llvm::CallBase* marker : calls.around(instruction)) {
      const Interface& callee = *callee_starting_at(copy_.interfaces, *marker);
      if (callee.has_stated_contract && callee.bounds == Status::Trusted &&
          !proved_.is_discharged({marker, Obligation::callee_stays_inside}))
        straying.push_back(marker);
    }
    if (!is_open && straying.empty()) return;
    const auto objects = objects_of(access.address);
    if (!objects)
      return findings_.doubt(concat("it ", verb(access.kind), " a pointer whose array is not known"), instruction);
    const unsigned space = access.address->getType()->getPointerAddressSpace();
    const auto is_elsewhere = [&](const Value* object) { return CheckedFunction::space_of(*object) != space; };
    if (space != 0 && !is_safe(instruction) && llvm::any_of(*objects, is_elsewhere))
      return findings_.doubt("it takes an address to be in a state space that it may not be in", instruction);
    if (effects_of(instruction).convergence != Convergence::None ||
        (access.bytes == 0 && !llvm::isa<llvm::MemIntrinsic>(instruction)))
      return findings_.doubt("an access that a whole warp makes cannot be skipped", instruction);
    for (llvm::CallBase* marker : straying) plan_borrow_check(instruction, part, *objects, *marker);
    if (!is_open) return;
    if (!is_safe(instruction)) plan_field_checks(instruction, part, access);
    findings_.discharge({&instruction, part});
    plans_.emplace_back([=, this, &instruction] {
      ir_.SetInsertPoint(&instruction);
      std::vector<AllowedMemory> memories;
      for (Value* object : *objects) memories.push_back(memory_of(*object));
      protect(instruction, part, memories);
    });
  }

  void plan_field_checks(Instruction& instruction, unsigned part, const MemoryAccess& access) {
    for (const auto& choices : array_fields_around(access.address, copy_.ir.getDataLayout())) {
      std::vector<AllowedMemory> memories;
      for (const ArrayField& field : choices) {
        if (field.size == unbounded_field ||
            !copy_.analyses.getResult<llvm::DominatorTreeAnalysis>(copy_.ir).dominates(field.start, &instruction))
          return findings_.doubt("it cannot be checked which array field an access must stay in", instruction);
        memories.push_back(
            {field.start, {{ir_.getInt64(field.size), ir_.getInt64(1)}}, std::max<std::uint64_t>(access.bytes, 1)});
      }
      plans_.emplace_back([=, this, &instruction] {
        ir_.SetInsertPoint(&instruction);
        protect(instruction, part, memories);
      });
    }
  }

  void plan_borrow_check(Instruction& instruction, unsigned part, const Objects& objects, llvm::CallBase& marker) {
    const Contract& contract = callee_starting_at(copy_.interfaces, marker)->contract;
    std::vector<std::size_t> slots;
    for (const auto& [slot, parameter] : llvm::enumerate(contract.parameters)) {
      const auto is_ours = [&](const Origin& origin) { return llvm::is_contained(objects, origin.object); };
      if (!parameter.array || llvm::none_of(copy_.provenance().of(marker.getArgOperand(slot)).origins, is_ours))
        continue;
      if (!has_extents(parameter)) return;
      if (!parameter.array->strides.empty() || objects.size() != 1)
        return findings_.doubt(
            concat("it cannot be checked whether ", quote(contract.name), " stays inside ", quote(parameter.name)),
            instruction);
      slots.push_back(slot);
    }
    if (slots.empty()) return;
    plans_.emplace_back([=, this, &instruction, &marker, &contract] {
      ir_.SetInsertPoint(&instruction);
      std::vector<AllowedMemory> memories;
      memories.reserve(slots.size());
      for (const std::size_t slot : slots)
        memories.push_back({marker.getArgOperand(slot),
                            {{borrow_size(marker, contract, slot, /*if_invalid=*/0), ir_.getInt64(1)}},
                            contract.parameters[slot].type.size});
      protect(instruction, part, memories);
    });
  }

  /// A call that fails its check is reported, and made all the same: its accesses have checks or proofs of their own.
  void plan_call(llvm::CallBase& marker, const Contract& contract) {
    findings_.discharge({&marker});
    for (const Expression& requirement : contract.requirements) {
      plans_.emplace_back([this, &marker, &contract, &requirement] {
        ir_.SetInsertPoint(&marker);
        const auto [value, is_exact] = evaluate(marker, contract, requirement);
        report_unless(ir_.CreateAnd(is_exact, ir_.CreateIsNotNull(value)), FaultKind::Requirement,
                      to_string(requirement));
      });
    }
    for (const auto& [slot, parameter] : llvm::enumerate(contract.parameters)) {
      if (!parameter.array || !has_extents(parameter) ||
          (parameter.array->optional && llvm::isa<llvm::ConstantPointerNull>(marker.getArgOperand(slot))))
        continue;
      const auto objects = objects_of(marker.getArgOperand(slot));
      if (!objects || !parameter.array->strides.empty()) {
        findings_.doubt(concat("it cannot be checked whether ", quote(contract.name), " gets enough elements as ",
                               quote(parameter.name)),
                        marker);
        continue;
      }
      plans_.emplace_back([=, this, &marker, &contract, &parameter] {
        ir_.SetInsertPoint(&marker);
        Value* address = marker.getArgOperand(slot);
        Value* bytes = borrow_size(marker, contract, slot, /*if_invalid=*/~std::uint64_t{0});
        Value* fits = ir_.getFalse();
        for (Value* object : *objects) fits = ir_.CreateOr(fits, is_inside(memory_of(*object), address, bytes));
        fits = ir_.CreateOr(ir_.CreateAnd(fits, is_aligned(address, parameter.alignment())), ir_.CreateIsNull(bytes));
        if (parameter.array->optional) fits = ir_.CreateOr(fits, ir_.CreateIsNull(address));
        report_unless(fits, FaultKind::Argument,
                      concat(quote(contract.name), " is not given all of ", to_string(parameter)));
      });
    }
  }

  static bool has_extents(const Parameter& parameter) {
    return llvm::all_of(parameter.array->extents, [](const Size& size) { return size.has_value(); });
  }

  ExpressionValue evaluate(llvm::CallBase& marker, const Contract& contract, const Expression& expression) {
    try {
      return emit_expression(ir_, expression, contract, llvm::to_vector_of<Value*>(marker.args()));
    } catch (const Error& error) {
      outcome_->add(Finding::undecided(error.diagnostics().front().headline, location_of(marker)));
      return {ir_.getInt64(1), ir_.getTrue()};
    }
  }

  /// In bytes. A borrow with a negative extent, or whose size overflows, must fit nowhere and must have room for
  /// nothing.
  Value* borrow_size(llvm::CallBase& marker, const Contract& contract, std::size_t slot, std::uint64_t if_invalid) {
    Value* bytes = ir_.getInt64(contract.parameters[slot].type.size);
    Value* is_sound = ir_.getTrue();
    for (const Size& size : contract.parameters[slot].array->extents) {
      const auto [extent, is_exact] = evaluate(marker, contract, *size);
      Value* product = ir_.CreateBinaryIntrinsic(llvm::Intrinsic::smul_with_overflow, bytes, extent);
      bytes = ir_.CreateExtractValue(product, 0);
      is_sound = ir_.CreateAnd(
          {is_sound, is_exact, ir_.CreateIsNotNeg(extent), ir_.CreateNot(ir_.CreateExtractValue(product, 1))});
    }
    return ir_.CreateSelect(is_sound, bytes, ir_.getInt64(if_invalid));
  }

  Value* size_of(const MemoryAccess& access) {
    if (access.length != nullptr) return ir_.CreateZExt(access.length, ir_.getInt64Ty());
    if (access.is_skipped == nullptr) return ir_.getInt64(access.bytes);
    return ir_.CreateSelect(access.is_skipped, ir_.getInt64(0), ir_.getInt64(access.bytes));
  }

  /// A placeholder for a parameter that the kernel does not have yet.
  Value* hidden(const std::string& expression) {
    Value*& known = hidden_[expression];
    if (known != nullptr) return known;
    recipe_.push_back(parse_recipe(concat("i64(", expression, ')'), kernel_.completed).front());
    known = new llvm::FreezeInst(llvm::PoisonValue::get(ir_.getInt64Ty()), "", copy_.ir.getEntryBlock().begin());
    placeholders_.push_back(llvm::cast<Instruction>(known));
    return known;
  }

  AllowedMemory memory_of(Value& object) {
    const auto slot = copy_.slot_of(&object);
    Value* one = ir_.getInt64(1);
    if (!slot) {
      const auto size = copy_.size_of(&object);
      Value* bytes =
          size
              ? ir_.getInt64(*size)
              : ir_.CreateZExt(ir_.CreateIntrinsic(
                                   llvm::Intrinsic::lookupIntrinsicID("llvm.nvvm.read.ptx.sreg.dynamic_smem_size"), {}),
                               ir_.getInt64Ty());
      llvm::Type* type = ir_.getInt8Ty();
      if (const auto* global = llvm::dyn_cast<llvm::GlobalVariable>(&object)) type = global->getValueType();
      if (const auto* local = llvm::dyn_cast<llvm::AllocaInst>(&object)) type = local->getAllocatedType();
      while (type->isArrayTy()) type = type->getArrayElementType();
      return {&object, {{bytes, one}}, std::max<std::uint64_t>(copy_.ir.getDataLayout().getTypeAllocSize(type), 1)};
    }
    const Parameter& parameter = kernel_.completed.parameters[*slot];
    const std::uint64_t element = parameter.type.size;
    const auto axes = llvm::seq(parameter.array->extents.size());
    const auto extent = [&](std::size_t axis) { return concat("extent(", parameter.name, ", ", axis, ')'); };
    if (parameter.array->strides.empty())
      return {&object, {{hidden(concat(element, " * ", join(axes, " * ", extent))), one}}, element};

    // Sorted by the size of their strides, the axes of any slice of a dense array nest.
    AllowedMemory allowed{&object, {}, element, ir_.getInt64(0)};
    for (const std::size_t axis : axes) {
      Value* count = hidden(extent(axis));
      Value* stride =
          hidden(concat(extent(axis), " > 1 ? ", element, " * stride(", parameter.name, ", ", axis, ") : 0"));
      Value* step = ir_.CreateBinaryIntrinsic(llvm::Intrinsic::abs, stride, ir_.getFalse());
      allowed.lead = ir_.CreateAdd(
          allowed.lead,
          ir_.CreateSelect(ir_.CreateIsNeg(stride), ir_.CreateMul(step, ir_.CreateSub(count, one)), ir_.getInt64(0)));
      Axis next{count, step};
      for (Axis& earlier : allowed.axes) {
        Value* is_greater = ir_.CreateICmpUGT(next.stride, earlier.stride);
        const auto pick = [&](const Axis& a, const Axis& b) -> Axis {
          return {ir_.CreateSelect(is_greater, a.extent, b.extent), ir_.CreateSelect(is_greater, a.stride, b.stride)};
        };
        const Axis greater = pick(next, earlier);
        next = pick(earlier, next);
        earlier = greater;
      }
      allowed.axes.push_back(next);
    }
    allowed.axes.push_back({ir_.getInt64(element), one});
    return allowed;
  }

  Value* offset_in(const AllowedMemory& allowed, Value* address) {
    const auto number = [&](Value* pointer) {
      return ir_.CreatePtrToInt(
          address->getType() == allowed.base->getType() ? pointer : ir_.CreateAddrSpaceCast(pointer, ir_.getPtrTy()),
          ir_.getInt64Ty());
    };
    Value* end = number(address);
    return ir_.CreateSub(end, number(allowed.base));
  }

  Value* is_inside(const AllowedMemory& allowed, Value* address, Value* bytes) {
    Value* offset = offset_in(allowed, address);
    Value* holds = ir_.getTrue();
    Value* room = allowed.axes.back().extent;
    if (allowed.lead != nullptr) offset = ir_.CreateAdd(offset, allowed.lead);
    for (const auto& [extent, stride] : llvm::drop_end(allowed.axes)) {
      Value* last = ir_.CreateSub(extent, ir_.getInt64(1));
      Value* steps = ir_.CreateUDiv(offset, ir_.CreateBinaryIntrinsic(llvm::Intrinsic::umax, stride, ir_.getInt64(1)));
      Value* index = ir_.CreateBinaryIntrinsic(llvm::Intrinsic::umin, steps, last);
      offset = ir_.CreateSub(offset, ir_.CreateMul(index, stride));
      holds = ir_.CreateAnd(holds, ir_.CreateIsNotNull(extent));
      // A wide access may run on along an axis whose elements are adjacent.
      room = ir_.CreateSelect(ir_.CreateICmpEQ(stride, allowed.axes.back().extent),
                              ir_.CreateMul(ir_.CreateSub(extent, index), stride), room);
    }
    return ir_.CreateAnd(
        {holds, ir_.CreateICmpULE(bytes, room), ir_.CreateICmpULE(offset, ir_.CreateSub(room, bytes))});
  }

  Value* is_aligned(Value* address, std::uint64_t align) {
    return ir_.CreateIsNull(ir_.CreateAnd(ir_.CreatePtrToInt(address, ir_.getInt64Ty()), align - 1));
  }

  void protect(Instruction& instruction, unsigned part, const std::vector<AllowedMemory>& memories) {
    // An earlier check may have replaced its operands.
    const MemoryAccess access = copy_.effects(instruction).accesses[part];
    Value* bytes = size_of(access);
    Value* inside = ir_.getFalse();
    for (const AllowedMemory& allowed : memories)
      inside = ir_.CreateOr(inside, is_inside(allowed, access.address, bytes));
    Value* holds =
        ir_.CreateOr(ir_.CreateAnd(inside, is_aligned(access.address, access.align)), ir_.CreateIsNull(bytes));
    const llvm::DebugLoc line = instruction.getDebugLoc();
    ir_.SetInsertPoint(predicate({&instruction}, holds));
    ir_.SetCurrentDebugLocation(line);
    hide_zero(instruction);
    const AllowedMemory& allowed = memories.front();
    Value* element = ir_.getInt64(allowed.element);
    Value* offset = offset_in(allowed, access.address);
    Value* size = allowed.axes.back().extent;
    // Of a wide access that starts inside, the first element beyond.
    Value* stray = ir_.CreateSelect(ir_.CreateICmpULT(offset, size), size, offset);
    const bool is_dense = allowed.axes.size() == 1;
    Value* is_index = is_dense ? ir_.CreateNot(inside) : ir_.getFalse();
    const auto kind = [&](FaultKind which) { return ir_.getInt32(static_cast<unsigned>(which)); };
    const auto count = [&](Value* length) {
      return ir_.CreateSelect(is_index, ir_.CreateSDiv(length, element), ir_.getInt64(0));
    };
    Value* index = count(stray);
    emit_fault(ir_, ir_.CreateSelect(is_index, kind(FaultKind::Index), kind(FaultKind::Argument)), index, count(size),
               is_dense ? concat("an access is not aligned to ", access.align, " bytes")
                        : concat("an access misses the elements of ", describe(copy_, allowed.base)));
  }

  /// If LLVM saw that the skipped load gives zero, and that this is divided by or followed, it would drop the report.
  void hide_zero(const Instruction& load) {
    if (!load.getType()->isIntOrPtrTy()) return;
    auto* zero = llvm::InlineAsm::get(llvm::FunctionType::get(ir_.getInt64Ty(), false), "mov.u64 $0, 0;", "=l", false);
    llvm::CallInst* opaque = ir_.CreateCall(zero);
    opaque->setDoesNotAccessMemory();
    llvm::PHINode& result = *ir_.GetInsertBlock()->getSingleSuccessor()->phis().begin();
    result.setIncomingValueForBlock(ir_.GetInsertBlock(), load.getType()->isPointerTy()
                                                              ? ir_.CreateIntToPtr(opaque, load.getType())
                                                              : ir_.CreateZExtOrTrunc(opaque, load.getType()));
  }

  void report_unless(Value* holds, FaultKind kind, const std::string& detail) {
    const llvm::DebugLoc line = ir_.getCurrentDebugLocation();
    ir_.SetInsertPoint(emit_unless(ir_, holds));
    ir_.SetCurrentDebugLocation(line);
    emit_fault(ir_, ir_.getInt32(static_cast<unsigned>(kind)), ir_.getInt64(0), ir_.getInt64(0), detail);
  }

  void replace_kernel() {
    llvm::Function& body = copy_.ir;
    for (Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(body)))
      if (is_marker(instruction)) instruction.eraseFromParent();
    llvm::SmallVector<llvm::Type*> types(body.getFunctionType()->params());
    types.append(placeholders_.size(), ir_.getInt64Ty());
    auto* guarded = llvm::Function::Create(llvm::FunctionType::get(ir_.getVoidTy(), types, false),
                                           kernel_.ir->getLinkage(), "", body.getParent());
    guarded->copyAttributesFrom(&body);
    guarded->setSubprogram(body.getSubprogram());
    body.setSubprogram(nullptr);
    guarded->splice(guarded->begin(), &body);
    for (auto&& [old, argument] : llvm::zip(body.args(), guarded->args())) old.replaceAllUsesWith(&argument);
    for (auto&& [placeholder, argument] :
         llvm::zip(placeholders_, llvm::drop_begin(guarded->args(), body.arg_size()))) {
      placeholder->replaceAllUsesWith(&argument);
      placeholder->eraseFromParent();
    }
    guarded->takeName(kernel_.ir);
    kernel_.ir->replaceAllUsesWith(guarded);
    std::exchange(kernel_.ir, guarded)->eraseFromParent();
    kernel_.completed.recipe = recipe_;
    // A skipped access gives a value that the proof of the kernel's assumptions did not allow for.
    kernel_.was_executed = kernel_.has_proper_divisors = false;
    std::erase(program_.untouched, kernel_.definition().unit);
  }

  Program& program_;
  LinkedFunction& kernel_;
  const CheckedFunction& copy_;
  const Findings proved_;
  Findings findings_;
  std::optional<Outcome> outcome_;
  llvm::IRBuilder<> ir_;
  Recipe recipe_;
  std::vector<std::function<void()>> plans_;
  std::map<std::string, Value*> hidden_;
  std::vector<Instruction*> placeholders_;
};

} // namespace

Outcome guard_kernel(Program& program, LinkedFunction& kernel, const CheckedFunction& copy, const Outcome& proof) {
  return Guard(program, kernel, copy, proof).run();
}

} // namespace ferrule
