// A function's own loads, stores and atomics against its contract, and the escape of its borrows.
#include "abi/support/text.hpp"
#include "frontends/ir/fields.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/ir/safe_code.hpp"
#include "frontends/ir/types.hpp"
#include "frontends/ptx/assembly.hpp"
#include "frontends/ptx/syntax.hpp"
#include "linker/ownership/subject.hpp"
#include "linker/ownership/wording.hpp"

#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

namespace ferrule::ownership {
namespace {

using llvm::Instruction;
using llvm::Value;

bool is_constant_memory(const Value* object) {
  const auto* global = llvm::dyn_cast<llvm::GlobalVariable>(object);
  return global != nullptr &&
         (global->isConstant() || global->getAddressSpace() == static_cast<unsigned>(Space::Const));
}

bool is_unused_load(const Instruction& instruction) {
  const auto* load = llvm::dyn_cast<llvm::LoadInst>(&instruction);
  return load != nullptr && load->isSimple() && load->use_empty();
}

bool is_swap(const Instruction& instruction) {
  const auto* call = llvm::dyn_cast<llvm::CallBase>(&instruction);
  return llvm::isa<llvm::AtomicCmpXchgInst>(instruction) ||
         (call != nullptr && (ptx::assembly_opcode(*call).contains(".cas.") ||
                              call->getCalledOperand()->getName().starts_with("llvm.nvvm.atomic.cas")));
}

/// The type that a PTX load or store moves. Where it moves bits, the arithmetic beside it may tell more.
std::optional<Type> accessed_type(const Instruction& instruction) {
  if (const auto* call = llvm::dyn_cast<llvm::CallBase>(&instruction)) {
    std::string name = ptx::assembly_opcode(*call).rsplit('.').second.str();
    if (name.size() == 3 && name[0] != 'f') name[0] = 'i';
    const auto scalar = scalar_named(name);
    return scalar ? std::optional(Type::of(*scalar)) : std::nullopt;
  }
  if (!llvm::isa<llvm::LoadInst, llvm::StoreInst>(instruction)) return std::nullopt;
  llvm::Type* type = llvm::getLoadStoreType(&instruction)->getScalarType();
  llvm::SmallVector<const Value*> neighbours(instruction.users());
  neighbours.push_back(instruction.getOperand(0));
  for (const Value* neighbour : neighbours)
    if (const auto* cast = llvm::dyn_cast<llvm::BitCastInst>(neighbour))
      for (llvm::Type* side : {cast->getSrcTy(), cast->getDestTy()})
        if (side->isFloatingPointTy() && side->getPrimitiveSizeInBits() == type->getPrimitiveSizeInBits()) type = side;
  const Type found = type_of(type, instruction.getDataLayout());
  return found.is(Type::Kind::Scalar) ? std::optional(Type::of(found.scalar)) : std::nullopt;
}

class AccessChecker {
public:
  explicit AccessChecker(Subject& subject)
      : subject_(subject), summary_(subject.summary), name_(quote(subject.contract.name)) {}

  void run() {
    for (Instruction& instruction : llvm::instructions(subject_.ir))
      if (is_swap(instruction))
        for (const Origin& origin : subject_.provenance.of(instruction.getOperand(0)).origins)
          swapped_.insert(origin.object);
    for (Instruction& instruction : llvm::instructions(subject_.ir)) {
      if (is_fault_report(instruction)) {
        record_guard(llvm::cast<llvm::CallInst>(instruction));
        continue;
      }
      const Effects effects = effects_of(instruction);
      // Whom it leaves waiting is seen in its caller.
      if (const auto* call = llvm::dyn_cast<llvm::CallBase>(&instruction))
        summary_.needs_context |= call->getIntrinsicID() == llvm::Intrinsic::nvvm_exit;
      if (is_assumption(instruction))
        subject_.doubt(Property::Bounds, "it tells the optimiser something that is not shown", instruction);
      if (!effects.unknown.empty() && !is_tile_code(instruction)) give_up(instruction, effects.unknown);
      for (const MemoryAccess& access : effects.accesses) check_access(instruction, access);
      check_escape(instruction, effects);
      if (llvm::Function* callee = direct_callee(instruction))
        check_call(llvm::cast<llvm::CallBase>(instruction), *callee);
      const auto* exit = llvm::dyn_cast<llvm::ReturnInst>(&instruction);
      if (exit != nullptr && exit->getReturnValue() != nullptr) check_result(*exit);
    }
  }

private:
  void lose(const Pointees& pointees) {
    const auto mark = [&](const Value* object) {
      if (const auto slot = subject_.slot_of(object)) summary_.arrays[*slot].is_lost = true;
    };
    for (const Origin& origin : pointees.origins) mark(origin.object);
    llvm::for_each(pointees.traces, mark);
  }

  void record_guard(const llvm::CallInst& report) {
    const auto* constant = llvm::dyn_cast<llvm::ConstantInt>(report.getArgOperand(0));
    const auto kind = constant != nullptr ? static_cast<FaultKind>(constant->getZExtValue()) : FaultKind::Index;
    if (llvm::is_contained({FaultKind::Assertion, FaultKind::Division, FaultKind::NoResult, FaultKind::Panic}, kind))
      return;
    const bool is_index = kind == FaultKind::Index || kind == FaultKind::Range;
    summary_.verdicts[kind == FaultKind::Overlap ? Property::Aliasing : Property::Bounds].weaken(
        {Status::Guarded,
         concat(is_index ? "an index" : "what a function needs of its arguments", " is checked as the kernel runs"),
         location_of(report)});
  }

  void doubt_memory(const Instruction& instruction, const std::string& reason) {
    for (const Property property : {Property::Access, Property::Aliasing, Property::Bounds, Property::Races})
      subject_.doubt(property, reason, instruction);
    summary_.races_elsewhere.weaken(Verdict::trusted(reason, location_of(instruction)));
    summary_.needs_context = true;
  }

  void give_up(const Instruction& instruction, const std::string& reason) {
    doubt_memory(instruction, reason);
    subject_.doubt(Property::Barriers, reason, instruction);
    for (const Value* operand : instruction.operands()) {
      lose(subject_.provenance.of(operand));
      lose(subject_.provenance.behind(operand));
    }
  }

  void check_access(const Instruction& instruction, const MemoryAccess& access) {
    const Pointees pointees = subject_.provenance.of(access.address);
    // A load whose value goes nowhere needs no rights, and races with nothing.
    if (is_unused_load(instruction)) {
      if (pointees.is_traceable()) return check_bounds(instruction, access, pointees);
      return subject_.doubt(Property::Bounds, "it reads through a pointer of unknown origin", instruction);
    }
    if (!pointees.is_traceable()) {
      if (!is_safe(instruction))
        doubt_memory(instruction, concat("it ", verb(access.use), " a pointer of unknown origin"));
      lose({.traces = pointees.traces});
    }
    for (const Origin& origin : pointees.origins) {
      check_scope(instruction, access, origin.object);
      // Libraries build their atomics as a plain load, and then a loop of compare-and-swap.
      const bool may_seed_swap = access.use == Use::Load && swapped_.contains(origin.object);
      const Parameter* forbidden =
          record_use(subject_, {origin.object, origin.is_plausible && !may_seed_swap}, access.use, instruction);
      if (forbidden != nullptr)
        subject_.violate(
            Property::Access,
            concat(name_, ' ', verb(access.use), ' ', quote(forbidden->name), ", which ", limit(forbidden->access())),
            {subject_.note(instruction, noun(access.use)), declared(*forbidden)});
      if (const auto slot = subject_.slot_of(origin.object)) {
        ArraySummary& array = summary_.arrays[*slot];
        array.align = std::max(array.align, access.align);
        if (const auto type = accessed_type(instruction); type && (!array.element || type->is(ScalarClass::Float)))
          array.element = type;
      }
    }
    if (pointees.is_traceable()) check_bounds(instruction, access, pointees);
  }

  /// Callers take an `atomic` array to be one that all threads may update at once.
  void check_scope(const Instruction& instruction, const MemoryAccess& access, const Value* object) {
    if (!is_atomic(access.use) || access.scope == AtomicScope::Device || is_private(object) || is_safe(instruction))
      return;
    const std::string reason = concat("the scope of an atomic on ", subject_.describe(object), " may be too narrow");
    subject_.doubt(Property::Races, reason, instruction);
    summary_.races_elsewhere.weaken(Verdict::trusted(reason, location_of(instruction)));
  }

  /// Whether an access in this state space reaches the object. A device function's array may be in any.
  bool is_in_space(const Value* object, unsigned space) const {
    if (space == 0 || space == object->getType()->getPointerAddressSpace()) return true;
    if (is_private(object)) return space == static_cast<unsigned>(Space::Local);
    return space == static_cast<unsigned>(Space::Global) && subject_.function.is_kernel &&
           llvm::isa<llvm::Argument>(object);
  }

  /// The same for each step from the object to an address at a constant offset.
  bool stays_in_space(const Value* object, const Value* address) const {
    for (; address != object; address = llvm::cast<llvm::User>(address)->getOperand(0))
      if (!is_in_space(object, address->getType()->getPointerAddressSpace())) return false;
    return true;
  }

  void check_bounds(const Instruction& instruction, const MemoryAccess& access, const Pointees& pointees) {
    llvm::APInt distance(64, 0);
    const Value* object =
        access.address->stripAndAccumulateConstantOffsets(subject_.ir.getDataLayout(), distance, true);
    const bool is_constant =
        object == pointees.origins.front().object && access.bytes != 0 && distance.isSignedIntN(48);
    const std::int64_t start = distance.getSExtValue();
    const auto end = static_cast<std::uint64_t>(start) + access.bytes;
    for (const Origin& origin : pointees.origins) {
      const auto slot = subject_.slot_of(origin.object);
      if (!slot) continue;
      ArraySummary& array = summary_.arrays[*slot];
      array.has_variable_offsets |= !is_constant || start < 0 || start % access.align != 0;
      if (is_constant && start >= 0) array.reach = std::max(array.reach, end);
      if (is_constant && start >= 0 && subject_.is_certain(instruction) && !is_unused_load(instruction))
        array.certain_reach = std::max(array.certain_reach, end);
    }
    if (is_safe(instruction)) return;
    const std::string what = subject_.describe(pointees.origins.front().object);
    if (!is_constant)
      return subject_.doubt(Property::Bounds, concat("an index into ", what, " is not a constant"), instruction);

    const auto slot = subject_.slot_of(object);
    const auto size = subject_.size_of(object);
    if (size && (start < 0 || end > *size)) {
      const std::string fault = concat(name_, ' ', writes(access.use) ? "writes" : "reads", " at byte ", start, " of ",
                                       what, ", which has ", plural(*size, "byte"));
      if (!subject_.is_certain(instruction) || is_unused_load(instruction))
        return subject_.doubt(Property::Bounds, fault + ", if it gets there", instruction);
      return subject_.violate(Property::Bounds, fault, {subject_.note(instruction, noun(access.use))});
    }
    if (!stays_in_array_fields(access.address, access.bytes, subject_.ir.getDataLayout()))
      subject_.doubt(Property::Bounds, concat("an access may leave an array field of ", what), instruction);
    if (!stays_in_space(object, access.address)) {
      subject_.doubt(Property::Bounds, concat("it takes ", what, " to be in a state space that it may not be in"),
                     instruction);
      summary_.needs_context |= !subject_.function.is_kernel;
    }
    // A device function without a contract gets the extent and the alignment that it needs, and its callers are
    // checked.
    const bool is_inferred =
        slot && !subject_.function.has_stated_contract && !subject_.function.is_kernel && start >= 0;
    const ArraySpec spec = slot ? subject_.contract.parameters[*slot].array.value_or(ArraySpec()) : ArraySpec();
    if ((!size && !is_inferred) || spec.optional || !spec.strides.empty())
      subject_.doubt(Property::Bounds, concat("the extent of ", what, " is not a constant"), instruction);
    else if (start % access.align != 0 || (!is_inferred && subject_.alignment_of(object) < access.align))
      subject_.doubt(Property::Bounds, concat("an access to ", what, " needs ", access.align, "-byte alignment"),
                     instruction);
  }

  /// An address that is stored where this function's analysis does not follow it.
  void check_escape(const Instruction& instruction, const Effects& effects) {
    const auto* target = llvm::find_if(effects.accesses, [](const MemoryAccess& access) { return writes(access.use); });
    if (target == effects.accesses.end()) return;
    const Pointees destination = subject_.provenance.of(target->address);
    const auto* outside = llvm::find_if(
        destination.origins, [&](const Origin& origin) { return !subject_.provenance.is_tracked(origin.object); });
    if (destination.is_traceable() && outside == destination.origins.end()) return;
    for (const llvm::Use& operand : instruction.operands()) {
      const bool is_source = effects.accesses.size() == 2 && operand == effects.accesses[1].address;
      const bool is_stored_too = llvm::isa<llvm::StoreInst>(instruction) && operand.getOperandNo() == 0;
      if (operand == target->address && !is_stored_too) continue;
      const Pointees stored = is_source ? subject_.provenance.behind(operand) : subject_.provenance.of(operand);
      if (!stored.holds_address()) continue;
      lose(stored);
      if (is_safe(instruction)) continue;
      doubt_memory(instruction, "it stores an address in memory that others can read");
      if (outside == destination.origins.end() || !outside->is_plausible || !subject_.function.has_stated_contract)
        continue;
      for (const Origin& origin : stored.origins) {
        const auto slot = subject_.slot_of(origin.object);
        if (!slot || !origin.is_plausible) continue;
        const Parameter& borrow = subject_.contract.parameters[*slot];
        subject_.violate(
            Property::Access,
            concat(name_, " stores ", quote(borrow.name), " in ", subject_.describe(outside->object),
                   ", where it outlives the ", subject_.function.is_kernel ? "launch" : "call"),
            {subject_.note(instruction, "the store"), {borrow.location, quote(borrow.name) + " is only borrowed"}});
      }
    }
  }

  void check_result(const llvm::ReturnInst& exit) {
    const Pointees returned = subject_.provenance.of(exit.getReturnValue());
    if (!returned.holds_address() || is_safe(exit)) return;
    // What the caller does with it is seen there.
    summary_.needs_context = true;
    if (llvm::any_of(returned.origins, [](const Origin& origin) { return is_private(origin.object); }))
      subject_.doubt(Property::Access, "it returns the address of a local variable", exit);
  }

  void check_call(llvm::CallBase& call, const llvm::Function& callee) {
    const std::string name = quote_symbol(callee.getName());
    const Summary* known = subject_.summary_of(callee);
    const LinkedFunction* linked = subject_.linked(callee);
    if (linked != nullptr && (known != nullptr || linked->has_stated_contract) &&
        call.arg_size() == linked->contract.parameters.size())
      check_lending(subject_, call, *linked);
    if (call.hasFnAttr(contract_only_attribute)) return;
    if (callee.isDeclaration() && is_system_call(callee.getName())) return check_system_call(call, name);
    if (known == nullptr)
      return give_up(call, concat("it calls ", name,
                                  callee.isDeclaration() ? ", which is defined elsewhere"
                                                         : ", which is recursive or too large to follow"));

    const auto inherit = [&](Verdict& ours, const Verdict& theirs) {
      if (theirs.status != Status::Proved)
        ours.weaken({theirs.status,
                     theirs.reason.starts_with("in '") ? theirs.reason : concat("in ", name, ", ", theirs.reason),
                     theirs.location});
    };
    for (const Property property : {Property::Access, Property::Aliasing, Property::Barriers, Property::Bounds})
      inherit(summary_.verdicts[property], known->verdicts[property]);
    inherit(summary_.verdicts[Property::Races], known->races_elsewhere);
    inherit(summary_.races_elsewhere, known->races_elsewhere);
    summary_.globals.insert(known->globals.begin(), known->globals.end());
    // A callee that wanted inlining, and did not get it, may hand back or stash any address.
    if (!known->needs_context || known->has_errors) return;
    doubt_memory(call, concat("the addresses that ", name, " handles are not followed"));
    subject_.doubt(Property::Barriers, concat("the threads that enter ", name, " are not followed"), call);
  }

  /// printf reads what its arguments point to if the format says so.
  void check_system_call(const llvm::CallBase& call, const std::string& name) {
    if (is_safe(call)) return;
    subject_.doubt(Property::Bounds, concat("it calls ", name, ", which the driver provides"), call);
    for (const Value* argument : call.args())
      for (const Pointees& pointees : {subject_.provenance.of(argument), subject_.provenance.behind(argument)})
        for (const Origin& origin : pointees.origins)
          if (subject_.slot_of(origin.object)) record_use(subject_, {origin.object, false}, Use::Load, call);
  }

  Subject& subject_;
  Summary& summary_;
  std::string name_;
  llvm::DenseSet<const Value*> swapped_;
};

} // namespace

const Parameter* record_use(Subject& subject, const Origin& origin, Use use, const Instruction& instruction) {
  Summary& summary = subject.summary;
  const Value* object = origin.object;
  // A `__grid_constant__` struct is read where the launch put it. One that is written needs its copy after all.
  if (const auto* parameter = llvm::dyn_cast<llvm::Argument>(object); parameter != nullptr && writes(use))
    subject.function.ir->removeParamAttr(parameter->getArgNo(), "nvvm.grid_constant");
  if (is_private(object) || (is_constant_memory(object) && !writes(use))) return nullptr;
  const auto slot = subject.slot_of(object);
  const auto race = [&] { return concat("other threads may use ", subject.describe(object), " too"); };
  if (!slot) {
    summary.globals.insert(object);
    if (is_safe(instruction)) return nullptr;
    if (summary.races_elsewhere.status == Status::Proved)
      summary.races_elsewhere = Verdict::trusted(race(), location_of(instruction));
    summary.verdicts[Property::Races].weaken(summary.races_elsewhere);
    if (llvm::isa<llvm::Argument>(object)) {
      subject.doubt(Property::Access, "it uses a pointer that its contract gives no rights for", instruction);
      summary.needs_context = true;
    }
    if (is_constant_memory(object))
      subject.doubt(Property::Access, concat("it may write the constant ", subject.describe(object)), instruction);
    return nullptr;
  }
  if (writes(use) && !is_safe(instruction) && summary.verdicts[Property::Races].status == Status::Proved)
    subject.doubt(Property::Races, race(), instruction);

  auto& uses = summary.arrays[*slot].uses;
  if (const auto earlier = uses.find(use);
      earlier == uses.end() || (origin.is_plausible && !earlier->second.is_plausible)) {
    uses[use] = subject.evidence(instruction);
    uses[use].is_plausible = origin.is_plausible;
  }
  summary.arrays[*slot].places[use].insert(instruction.getParent());
  const Parameter& parameter = subject.contract.parameters[*slot];
  if (permits(parameter.access(), use)) return nullptr;
  if (origin.is_plausible) return &parameter;
  // Safe code keeps to the access that its types state.
  const Contract* own = subject.function.definition().contract;
  if (is_safe(instruction) && own != nullptr && own->parameters[*slot].array.value_or(ArraySpec()).access)
    return nullptr;
  subject.doubt(Property::Access, concat("it cannot be ruled out that it ", verb(use), ' ', quote(parameter.name)),
                instruction);
  return nullptr;
}

void check_accesses(Subject& subject) { AccessChecker(subject).run(); }

} // namespace ferrule::ownership
