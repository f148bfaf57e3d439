// Decides which check each open access and call gets, and then has them written. All is decided before the first check
// changes the code, since the obligations and the analyses refer to the code as it was proved.
#include "linker/guard/guard.hpp"

#include "frontends/ir/fields.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/ir/safe_code.hpp"
#include "frontends/ir/space.hpp"
#include "linker/analysis/inlined_copy.hpp"
#include "linker/guard/borrows.hpp"
#include "linker/guard/object_tags.hpp"
#include "linker/guard/overflow.hpp"
#include "linker/guard/versioning.hpp"
#include "linker/report/wording.hpp"

#include <llvm/ADT/SmallVectorExtras.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

namespace ferrule {
namespace {

using llvm::Instruction;
using llvm::Value;
using Place = CheckEmitter::Place;

/// The generic address that `address` has been cast from, or null.
Value* before_cast(Value* address) {
  while (auto* step = llvm::dyn_cast<llvm::GEPOperator>(address)) address = step->getPointerOperand();
  auto* cast = llvm::dyn_cast<llvm::AddrSpaceCastOperator>(address);
  return cast != nullptr && cast->getSrcAddressSpace() == 0 ? cast->getPointerOperand() : nullptr;
}

llvm::Intrinsic::ID test_for(unsigned space) {
  switch (static_cast<Space>(space)) {
  case Space::Global: return llvm::Intrinsic::nvvm_isspacep_global;
  case Space::Shared: return llvm::Intrinsic::nvvm_isspacep_shared;
  case Space::Local: return llvm::Intrinsic::nvvm_isspacep_local;
  default: return llvm::Intrinsic::not_intrinsic;
  }
}

class Guard {
public:
  Guard(Program& program, LinkedFunction& kernel, const CheckedFunction& copy, const Outcome& proof,
        llvm::ArrayRef<IndexCheck> index_checks)
      : program_(program), kernel_(kernel), copy_(copy), proved_(proof.discharged_in(copy, Property::Bounds)),
        findings_(proved_), calls_(copy.ir), hidden_(kernel.completed, copy.ir), emitter_(copy, hidden_), tags_(copy),
        instructions_(llvm::to_vector(llvm::make_pointer_range(llvm::instructions(copy.ir)))) {
    for (const IndexCheck& check : index_checks) index_checks_[{instructions_[check.instruction], check.part}] = &check;
  }

  GuardResult run(llvm::ArrayRef<OverflowCheck> overflow_checks) {
    for (const OverflowCheck& check : overflow_checks)
      overflow_checks_[{instructions_[check.instruction], check.part}] = {&check};
    for (Instruction* instruction : instructions_) plan(*instruction);
    plan_overflow_checks();
    findings_.add(Finding::guarded("an access is checked as the kernel runs", first_check_));
    Outcome outcome = Outcome::conclude(copy_, Property::Bounds, findings_);
    if (!has_checks() && kernel_.ir != nullptr) return {outcome};

    std::vector<FastPath> fast_paths;
    for (const IndexCheck* check : llvm::make_first_range(cold_checks_)) fast_paths.push_back(fast_path(*check));
    for (const auto& emit : checks_) {
      try {
        emit();
      } catch (const Error& error) {
        outcome.add(Finding::undecided(error.diagnostics().front().headline, {}));
      }
    }
    for (const auto& [instruction, objects] : deferred_) emitter_.defer(*instruction, objects);
    add_fast_paths(copy_, fast_paths);
    for (const auto& emit : llvm::make_second_range(cold_checks_)) emit();
    replace_kernel();
    return {outcome, may_cross_arrays_};
  }

private:
  using Objects = llvm::SmallVector<Value*, 2>;

  bool has_checks() const { return !checks_.empty() || !cold_checks_.empty() || !deferred_.empty(); }

  const Interface& callee_of(const llvm::CallBase& marker) const {
    return *callee_starting_at(copy_.interfaces, marker);
  }

  void plan(Instruction& instruction) {
    const Effects effects = copy_.effects(instruction);
    const Interface* callee = callee_starting_at(copy_.interfaces, instruction);
    if (callee == nullptr && effects.accesses.empty() && !effects.unmodelled && !is_assumption(instruction)) return;
    const llvm::SmallVector<llvm::CallBase*, 1> markers = calls_.around(instruction);
    const auto is_excused = [](const Interface& each) { return each.contract.find_trust(Property::Bounds) != nullptr; };
    if ((callee != nullptr && is_excused(*callee)) ||
        llvm::any_of(markers, [&](const llvm::CallBase* marker) { return is_excused(callee_of(*marker)); }))
      return;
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
    if (effects.unmodelled && copy_.is_affected(Property::Bounds, instruction, *effects.unmodelled) &&
        !proved_.is_discharged({&instruction}))
      findings_.doubt(effects.unmodelled->reason, instruction);
    if (callee != nullptr && callee->has_stated_contract && !is_safe(instruction) &&
        !proved_.is_discharged({&instruction}))
      plan_call(llvm::cast<llvm::CallBase>(instruction), callee->contract);
    for (const auto& [part, access] : llvm::enumerate(effects.accesses))
      plan_access(instruction, part, access, markers);
    if (first_check_.file.empty() && has_checks()) first_check_ = location_of(instruction);
  }

  /// Nothing unless they are all known, with their sizes.
  std::optional<Objects> objects_of(Value* address) {
    const Pointees pointees = copy_.provenance().of(address);
    Objects objects;
    for (const Origin& origin : pointees.origins) {
      const auto* variable = llvm::dyn_cast<llvm::GlobalVariable>(origin.object);
      if (!copy_.slot_of(origin.object) && !copy_.size_of(origin.object) &&
          (variable == nullptr || !is_dynamic_shared(*variable)))
        return std::nullopt;
      if (!llvm::is_contained(objects, origin.object)) objects.push_back(const_cast<Value*>(origin.object));
    }
    return pointees.is_traceable() && !objects.empty() ? std::optional(objects) : std::nullopt;
  }

  /// With a `tag`, only the object that it names is allowed.
  std::vector<AllowedMemory> memories_of(Instruction& place, llvm::ArrayRef<Value*> objects, Value* tag = nullptr) {
    emitter_.ir.SetInsertPoint(&place);
    std::vector<AllowedMemory> memories;
    for (Value* object : objects) {
      memories.push_back(emitter_.memory_of(*object));
      if (tag != nullptr) memories.back().is_meant = emitter_.ir.CreateICmpEQ(tag, tags_.of_object(*object));
    }
    return memories;
  }

  /// Null if a check can defend it.
  const char* why_unguardable(const Instruction& instruction, unsigned part, const MemoryAccess& access,
                              llvm::ArrayRef<Value*> objects) const {
    const Operation operation = effects_of(instruction).operation;
    if (operation == Operation::Mbarrier || operation == Operation::TensorCopy ||
        (operation == Operation::BulkCopy && part == 2))
      return "an access to an mbarrier or by a tensor copy is not proved, and to skip it would strand those who wait";
    const auto is_strided = [&](const Value* object) {
      const auto slot = copy_.slot_of(object);
      return slot && !copy_.contract.parameters[*slot].array->strides.empty();
    };
    if (access.rows)
      return llvm::any_of(objects, is_strided) ? "a 'wmma' access to a strided array cannot be checked" : nullptr;
    return access.bytes == 0 && access.length == nullptr ? "the size of an access is not known" : nullptr;
  }

  void plan_access(Instruction& instruction, unsigned part, const MemoryAccess& access,
                   llvm::ArrayRef<llvm::CallBase*> markers) {
    if (!is_safe(instruction) && !proved_.is_discharged({&instruction, Obligation::in_field + part}))
      plan_field_checks(instruction, part, access);
    const bool is_open = !proved_.is_discharged({&instruction, part});
    const auto straying = llvm::filter_to_vector(markers, [&](llvm::CallBase* marker) {
      return callee_of(*marker).has_stated_contract && callee_of(*marker).bounds == Status::Trusted &&
             !proved_.is_discharged({marker, Obligation::callee_stays_inside});
    });
    if (!is_open && straying.empty()) return;
    const std::optional<Objects> objects = objects_of(access.address);
    if (!objects)
      return findings_.doubt(concat("it ", verb(access.kind), " a pointer whose array is not known"), instruction);
    if (const char* reason = why_unguardable(instruction, part, access, *objects))
      return findings_.doubt(reason, instruction);
    for (llvm::CallBase* marker : straying) plan_borrow_check(instruction, part, *objects, *marker);
    if (!is_open) return;
    // Code that casts an array of floats to `float4` counts on the compiler to have aligned it.
    for (Value* object : *objects)
      if (auto* local = llvm::dyn_cast<llvm::AllocaInst>(object))
        local->setAlignment(std::max(local->getAlign(), llvm::Align(access.align)));

    const bool is_choice = objects->size() > 1;
    Value* tag = is_choice ? tags_.of_address(*access.address) : nullptr;
    may_cross_arrays_ |= is_choice && tag == nullptr;
    const unsigned space = access.address->getType()->getPointerAddressSpace();
    const auto is_elsewhere = [&](const Value* object) { return CheckedFunction::space_of(*object) != space; };
    if (space != 0 && !is_safe(instruction) && llvm::any_of(*objects, is_elsewhere))
      return plan_check_across_spaces(instruction, part, *objects, tag);
    findings_.discharge({&instruction, part});
    const IndexCheck* index_check = is_choice ? nullptr : index_checks_.lookup({&instruction, part});
    if (!is_choice && index_check == nullptr && !is_safe(instruction) &&
        !index_checks_.contains({&instruction, 1 - part}) && emitter_.can_defer(instruction, *objects->front())) {
      deferred_[&instruction].at(part) = objects->front();
      return;
    }
    const auto overflow = overflow_checks_.find({&instruction, part});
    const bool tests_overflow = index_check == nullptr && overflow != overflow_checks_.end();
    if (tests_overflow) overflow->second.is_part_of_address_check = true;
    const auto emit = [=, this, &instruction] {
      emitter_.protect(instruction, part, memories_of(instruction, *objects, tag),
                       index_check != nullptr ? Place::Cold : Place::Hot,
                       {.fits = tests_overflow ? overflow->second.fits : nullptr});
    };
    if (index_check != nullptr)
      cold_checks_.emplace_back(index_check, emit);
    else
      checks_.emplace_back(emit);
  }

  /// Of `ld.shared` and its like, where the address may be that of some other memory.
  void plan_check_across_spaces(Instruction& instruction, unsigned part, const Objects& objects, Value* tag) {
    const auto address = [&instruction, part, this] { return copy_.effects(instruction).accesses[part].address; };
    const unsigned space = address()->getType()->getPointerAddressSpace();
    const auto here =
        llvm::filter_to_vector(objects, [&](Value* each) { return CheckedFunction::space_of(*each) == space; });
    if (!here.empty() && (before_cast(address()) == nullptr || test_for(space) == llvm::Intrinsic::not_intrinsic))
      return findings_.doubt("it takes an address to be in a state space that it may not be in", instruction);
    findings_.discharge({&instruction, part});
    checks_.emplace_back([=, this, &instruction] {
      const std::vector<AllowedMemory> memories =
          memories_of(instruction, here.empty() ? llvm::ArrayRef(objects) : here, tag);
      llvm::IRBuilder<>& ir = emitter_.ir;
      Value* is_here = here.empty() ? static_cast<Value*>(ir.getFalse())
                                    : ir.CreateIntrinsic(test_for(space), {}, before_cast(address()));
      emitter_.protect(instruction, part, memories, Place::Hot, {.is_in_space = is_here});
    });
  }

  void plan_field_checks(Instruction& instruction, unsigned part, const MemoryAccess& access) {
    for (const auto& choices : array_fields_around(access.address, copy_.ir.getDataLayout())) {
      // Libraries take an array of structs with a single field for one long array.
      if (llvm::none_of(choices, std::mem_fn(&ArrayField::has_neighbours))) continue;
      std::vector<AllowedMemory> memories;
      for (const ArrayField& field : choices) {
        if (field.size == unbounded_field || (access.bytes == 0 && access.length == nullptr) ||
            !copy_.analyses.getResult<llvm::DominatorTreeAnalysis>(copy_.ir).dominates(field.start, &instruction))
          return findings_.doubt("it cannot be checked which array field an access must stay in", instruction);
        memories.push_back({"a struct's array field", field.start, std::max<std::uint64_t>(access.bytes, 1),
                            emitter_.ir.getInt64(field.size)});
      }
      checks_.emplace_back([=, this, &instruction] { emitter_.protect(instruction, part, memories); });
    }
    findings_.discharge({&instruction, Obligation::in_field + part});
  }

  /// That an access of a callee stays in what the callee was given. It may also have variables of its own.
  void plan_borrow_check(Instruction& instruction, unsigned part, const Objects& objects, llvm::CallBase& marker) {
    const Contract& contract = callee_of(marker).contract;
    std::vector<std::size_t> slots;
    Objects own = objects;
    for (const auto& [slot, parameter] : llvm::enumerate(contract.parameters)) {
      if (!parameter.array) continue;
      const Pointees given = copy_.provenance().of(marker.getArgOperand(slot));
      if (llvm::none_of(given.origins,
                        [&](const Origin& origin) { return llvm::is_contained(objects, origin.object); }))
        continue;
      if (!CallChecks::is_stated(parameter)) return;
      slots.push_back(slot);
      for (const Origin& origin : given.origins) llvm::erase(own, origin.object);
    }
    if (slots.empty()) return;
    checks_.emplace_back([=, this, &instruction, &marker, &contract] {
      std::vector<AllowedMemory> memories = memories_of(instruction, own);
      for (const std::size_t slot : llvm::reverse(slots))
        memories.insert(memories.begin(), CallChecks(emitter_, marker, contract).memory_of(slot));
      emitter_.protect(instruction, part, memories);
    });
  }

  void plan_call(llvm::CallBase& marker, const Contract& contract) {
    findings_.discharge({&marker});
    for (const Expression& requirement : contract.requirements)
      checks_.emplace_back([this, &marker, &contract, &requirement] {
        CallChecks(emitter_, marker, contract).check_requirement(requirement);
      });
    for (const auto& [slot, parameter] : llvm::enumerate(contract.parameters)) {
      if (!CallChecks::is_stated(parameter) ||
          (parameter.array->optional && llvm::isa<llvm::ConstantPointerNull>(marker.getArgOperand(slot))))
        continue;
      if (const std::optional<Objects> objects = objects_of(marker.getArgOperand(slot)))
        checks_.emplace_back(
            [=, this, &marker, &contract] { CallChecks(emitter_, marker, contract).check_argument(slot, *objects); });
      else
        findings_.doubt(concat("it cannot be checked whether ", quote(contract.name), " gets enough elements as ",
                               quote(parameter.name)),
                        marker);
    }
  }

  /// Their tests are written at once, while the loops are those that were proved.
  void plan_overflow_checks() {
    OverflowTests tests(instructions_, copy_.analyses.getResult<llvm::LoopAnalysis>(copy_.ir), hidden_);
    for (auto& [access, overflow] : overflow_checks_) {
      const auto [instruction, part] = access;
      overflow.fits = tests.emit(*overflow.check);
      if (overflow.is_part_of_address_check) continue;
      const std::optional<Objects> objects = objects_of(copy_.effects(*instruction).accesses[part].address);
      may_cross_arrays_ |= !objects;
      if (objects)
        checks_.emplace_back([=, this, fits = overflow.fits] {
          emitter_.stop_overflow(*instruction, part, memories_of(*instruction, *objects), fits);
        });
    }
  }

  FastPath fast_path(const IndexCheck& check) {
    // If the value is a load that gets a check itself, this use will see what that check leaves.
    const auto use = [&](unsigned position) -> Value* {
      Instruction* value = instructions_[position];
      return new llvm::FreezeInst(value, "",
                                  llvm::isa<llvm::PHINode>(value) ? value->getParent()->getFirstInsertionPt()
                                                                  : std::next(value->getIterator()));
    };
    FastPath path{instructions_[check.instruction]};
    for (const IndexCheck::Index& index : check.indices) {
      Value* value = use(index.instruction);
      path.indices.emplace_back(
          value, hidden_.get(index.bound, value->getType()->getIntegerBitWidth() <= 32 ? Scalar::I32 : Scalar::I64));
    }
    if (check.mask) std::tie(path.mask, path.is_made_if) = std::pair(use(check.mask->instruction), check.mask->is_true);
    return path;
  }

  void replace_kernel() {
    for (Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(copy_.ir)))
      if (is_marker(instruction)) instruction.eraseFromParent();
    llvm::Function* guarded = hidden_.move_body(llvm::GlobalValue::ExternalLinkage);
    // The copy has lost `__restrict__`, of which a later pass keeps what a launch ensures.
    const llvm::Function& original =
        *(kernel_.ir != nullptr ? kernel_ : program_.functions.at(kernel_.past_limits_of)).ir;
    for (const llvm::Argument& parameter : original.args())
      if (parameter.hasNoAliasAttr()) guarded->addParamAttr(parameter.getArgNo(), llvm::Attribute::NoAlias);
    if (kernel_.ir != nullptr) {
      guarded->setLinkage(kernel_.ir->getLinkage());
      kernel_.ir->replaceAllUsesWith(guarded);
      kernel_.ir->eraseFromParent();
    }
    // The kernel that has the limits can stay as it came, unless the two would each have a copy of a variable.
    if (kernel_.ir != nullptr || llvm::any_of(reachable_from({guarded}), is_shared_state))
      std::erase(program_.untouched, kernel_.definition().unit);
    guarded->setName(kernel_.symbol);
    kernel_.ir = guarded;
    // What `inspect` prints of a source is a contract for that source.
    if (program_.mode == LinkMode::Module) {
      Recipe recipe = kernel_.completed.effective_recipe();
      llvm::append_range(recipe, hidden_.steps());
      kernel_.completed.recipe = std::move(recipe);
    }
    // A skipped access gives a value that the proof of the kernel's assumptions did not allow for.
    kernel_.was_executed = kernel_.has_proper_divisors = false;
  }

  Program& program_;
  LinkedFunction& kernel_;
  const CheckedFunction& copy_;
  const Findings proved_;
  Findings findings_;
  const InlinedCalls calls_;
  HiddenParameters hidden_;
  CheckEmitter emitter_;
  ObjectTags tags_;
  llvm::SmallVector<Instruction*, 0> instructions_;
  llvm::DenseMap<std::pair<const Instruction*, unsigned>, const IndexCheck*> index_checks_;
  struct Overflow {
    const OverflowCheck* check;
    Value* fits = nullptr;
    bool is_part_of_address_check = false;
  };
  llvm::MapVector<std::pair<Instruction*, unsigned>, Overflow> overflow_checks_;

  std::vector<std::function<void()>> checks_;
  /// Those that are made only where an index check fails.
  std::vector<std::pair<const IndexCheck*, std::function<void()>>> cold_checks_;
  /// For each part of the instruction, the object that it must stay in.
  llvm::MapVector<Instruction*, std::array<Value*, 2>> deferred_;
  Location first_check_;
  bool may_cross_arrays_ = false;
};

} // namespace

GuardResult guard_kernel(Program& program, LinkedFunction& kernel, const CheckedFunction& copy, const Outcome& proof,
                         llvm::ArrayRef<IndexCheck> index_checks, llvm::ArrayRef<OverflowCheck> overflow_checks) {
  return Guard(program, kernel, copy, proof, index_checks).run(overflow_checks);
}

} // namespace ferrule
