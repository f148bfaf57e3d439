#include "linker/checks/static/property_check.hpp"

#include "frontends/ir/assembly.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/ir/safe_code.hpp"
#include "linker/report/wording.hpp"

namespace ferrule::static_checks {
namespace {

/// The SIMT frontend has checked its kernels' clusters.
bool is_safe_cluster_operation(const llvm::Instruction& instruction) {
  const auto* call = llvm::dyn_cast<llvm::CallBase>(&instruction);
  if (call == nullptr || !call->isInlineAsm() || !is_safe(instruction)) return false;
  const llvm::StringRef opcode = opcode_of(*call).empty() ? unmodelled_opcode_in(*call) : opcode_of(*call);
  return (opcode.starts_with("barrier.cluster.") || opcode.starts_with("mapa."));
}

FaultKind fault_kind_of(const llvm::Instruction& report) {
  const auto* constant = llvm::dyn_cast<llvm::ConstantInt>(report.getOperand(0));
  return constant != nullptr ? static_cast<FaultKind>(constant->getZExtValue()) : FaultKind::Index;
}

/// Nothing if the failed check is of something else, such as an assertion.
std::optional<Property> property_guarded_by(const llvm::Instruction& report) {
  const FaultKind kind = fault_kind_of(report);
  if (llvm::is_contained({FaultKind::Assertion, FaultKind::Division, FaultKind::NoResult, FaultKind::Panic}, kind))
    return std::nullopt;
  return kind == FaultKind::Overlap ? Property::Aliasing : Property::Bounds;
}

Finding finding_of_guard(const llvm::Instruction& report) {
  const bool is_index = llvm::is_contained({FaultKind::Index, FaultKind::Range}, fault_kind_of(report));
  return Finding::guarded(
      concat(is_index ? "an index" : "what a function needs of its arguments", " is checked as the kernel runs"),
      location_of(report));
}

} // namespace

PropertyCheck::PropertyCheck(const Context& context, Property property)
    : context_(context), function_(context.function), contract_(function_.contract), name_(quote(contract_.name)),
      property_(property) {}

Result PropertyCheck::run() {
  for (const Step& step : context_.behaviour.steps) check_step(step);
  finish();
  if (context_.dangling_address != nullptr && (property_ == Property::Access || property_ == Property::Bounds))
    result_.findings.add(
        Finding::undecided("the address of a local variable outlives its function", *context_.dangling_address));
  return std::move(result_);
}

void PropertyCheck::check_step(const Step& step) {
  const llvm::Instruction& instruction = step.instruction;
  if (is_fault_report(instruction)) {
    if (property_guarded_by(instruction) == property_) result_.findings.add(finding_of_guard(instruction));
    return;
  }
  check_instruction(step);
  if (step.effects.unmodelled && (is_tile_code(instruction) || is_safe_cluster_operation(instruction)))
    discharge(instruction);
  else if (step.effects.unmodelled && function_.is_affected(property_, instruction, *step.effects.unmodelled))
    defer_to_caller(step.effects.unmodelled->reason, instruction);

  // A safe frontend has verified the addresses of its own code.
  const bool follows_addresses = property_ != Property::Barriers && !is_safe(instruction);
  for (const LocatedAccess& access : step.accesses) {
    if (follows_addresses && !access.pointees.is_traceable() && !access.is_unused)
      defer_to_caller(concat("it ", verb(access.kind), " a pointer of unknown origin"), instruction);
    check_access(step, access);
  }
  // A kernel's `ptr` parameter gives access to nothing that its contract speaks of.
  const auto is_opaque = [&](const Origin& origin) {
    const auto* parameter = llvm::dyn_cast<llvm::Argument>(origin.object);
    if (!function_.interface.is_kernel || parameter == nullptr || parameter->hasByValAttr() ||
        function_.slot_of(parameter))
      return false;
    const Recipe recipe = function_.contract.effective_recipe();
    return parameter->getArgNo() < recipe.size() && recipe[parameter->getArgNo()].kind == RecipeStep::Kind::Argument;
  };
  const auto matters = [&](const Escape& escape) {
    return !escape.stored.traces.empty() || !llvm::all_of(escape.stored.origins, is_opaque);
  };
  if (follows_addresses && property_ != Property::Initialisation && llvm::any_of(step.escapes, matters))
    defer_to_caller("it stores an address in memory that others can read", instruction);
  if (step.call && follows_addresses) check_origins(*step.call);
  if (step.call && step.call->is_inlined && property_ != Property::Barriers) check_shared_arguments(*step.call);
  if (step.call) check_arguments(*step.call);
  if (const llvm::Function* callee = direct_callee(instruction))
    check_callee(llvm::cast<llvm::CallBase>(instruction), *callee);
}

void PropertyCheck::check_origins(const CallSite& site) {
  const std::string callee = quote(site.callee.contract.name);
  const auto is_private = [](const Origin& origin) { return is_thread_private(origin.object); };
  for (const Pointees& source : site.copied)
    if (property_ != Property::Aliasing && (!source.is_traceable() || !llvm::all_of(source.origins, is_private)))
      doubt(concat("a struct for ", callee, " is copied straight from memory"), site.call);
  for (const Borrow& borrow : site.borrows) {
    const bool is_used = borrow.stated_access() || !borrow.usage->accesses.empty() || borrow.usage->escapes;
    if (is_used && (borrow.pointees.may_be_number || !borrow.pointees.traces.empty()))
      defer_to_caller(concat("it passes ", callee, " a pointer of unknown origin"), site.call);
  }
}

/// In a kernel, an instruction without a model that reaches only shared memory leaves the arrays alone. That is not so
/// of the arrays that an inlined callee has there.
void PropertyCheck::check_shared_arguments(const CallSite& site) {
  const auto is_shared = [](const Borrow& borrow) {
    return llvm::any_of(borrow.pointees.origins,
                        [](const Origin& origin) { return is_in_shared_memory(origin.object); });
  };
  if (is_in_doubt() || llvm::none_of(site.borrows, is_shared)) return;
  for (const Step& step : context_.behaviour.steps)
    if (const auto& unmodelled = step.effects.unmodelled;
        unmodelled && unmodelled->accessed() != spaces::none && !is_tile_code(step.instruction))
      return doubt(unmodelled->reason, step.instruction);
}

/// A caller's verdicts are no better than those of its callees.
void PropertyCheck::check_callee(const llvm::CallBase& call, const llvm::Function& callee) {
  // Its body follows.
  if (call.hasFnAttr(contract_only_attribute)) return discharge(call);
  const std::string name = quote_symbol(callee.getName());
  if (calls_driver(call)) {
    if (property_ == Property::Bounds && !is_safe(call))
      return doubt(concat("it calls ", name, ", which the driver provides"), call);
    return discharge(call);
  }
  const Summary* summary = context_.summary_of(callee);
  if (summary == nullptr)
    return defer_to_caller(
        concat("it calls ", name, ", which ",
               callee.isDeclaration() ? "is defined elsewhere" : "is recursive or too large to follow"),
        call);

  // What the callee does to its arguments counts as the caller's own accesses.
  const Verdict& theirs = property_ == Property::Races ? summary->races_beyond_arguments : summary->verdicts[property_];
  if (theirs.status != Status::Proved && !is_in_doubt()) {
    std::string reason = theirs.reason.starts_with("in '") ? theirs.reason : concat("in ", name, ", ", theirs.reason);
    result_.findings.add(
        (theirs.status == Status::Guarded ? Finding::guarded : Finding::undecided)(std::move(reason), theirs.location));
  }
  // A callee that wanted inlining, and did not get it, may hand back or stash any address.
  if (summary->needs_caller && !summary->has_errors)
    return defer_to_caller(property_ == Property::Barriers
                               ? concat("the threads that enter ", name, " are not followed")
                               : concat("the addresses that ", name, " handles are not followed"),
                           call);
  if (theirs.status != Status::Trusted) discharge(call);
}

void PropertyCheck::doubt(std::string reason, const llvm::Instruction& place) {
  if (!is_in_doubt()) result_.findings.doubt(std::move(reason), place);
}

void PropertyCheck::defer_to_caller(std::string reason, const llvm::Instruction& place) {
  doubt(std::move(reason), place);
  result_.needs_caller = true;
}

void PropertyCheck::violate(std::string headline, std::vector<Note> notes, const Contract* callee) {
  if (contract_.find_trust(property_) != nullptr || (callee != nullptr && callee->find_trust(property_) != nullptr))
    result_.findings.add(Finding::undecided(std::move(headline), notes.front().location));
  else
    result_.findings.add(Finding::violation(std::move(headline), std::move(notes)));
}

void PropertyCheck::violate(const CallSite& site, std::string headline, std::vector<Note> notes) {
  notes.insert(notes.begin(), note_at(function_, site.call, "the call"));
  violate(std::move(headline), std::move(notes), &site.callee.contract);
}

Divergence PropertyCheck::make_divergence(std::optional<Shape> block, bool knows_all_writes) const {
  return {function_, block, [this, knows_all_writes](const llvm::Value* parameter) {
            const auto slot = function_.slot_of(parameter);
            return (knows_all_writes || function_.interface.is_safe) &&
                   (!slot || !context_.behaviour.usage.arrays[*slot].is_written());
          }};
}

Note callees_side(const CallSite& site, const Borrow& borrow) {
  const Interface& callee = site.callee;
  const std::string name = quote(callee.contract.name);
  if (!callee.has_stated_contract) return {callee.location, concat(name, " is defined here, in ", callee.language)};
  return {borrow.parameter->location, concat(name, " takes ", to_string(*borrow.parameter),
                                             callee.defined_in.empty() ? "" : "; defined in ", callee.defined_in)};
}

} // namespace ferrule::static_checks
