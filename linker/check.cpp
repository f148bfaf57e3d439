// How a function gets its verdicts.
//
// Functions are taken level by level, callees first. Each goes through the static checks, and what those leave open
// goes to the prover. A level's proofs run in parallel, and the next level can rely on them.
//
// Checks return findings and discharged obligations, and never a verdict. A property is `proved` where an Outcome has
// nothing against it, which takes a discharged obligation for each access. Every other source of `proved` is one of the
// few rules in this file.
#include "linker/check.hpp"

#include "abi/support/text.hpp"
#include "frontends/ir/analyses.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/ir/safe_code.hpp"
#include "linker/analysis/divisors.hpp"
#include "linker/analysis/modular_copy.hpp"
#include "linker/analysis/noncoherent.hpp"
#include "linker/analysis/original_ptx.hpp"
#include "linker/checks/static/checks.hpp"
#include "linker/counterexamples.hpp"
#include "linker/guard/guard.hpp"
#include "linker/proofs.hpp"
#include "linker/resolve/passes.hpp"

#include <llvm/IR/InstIterator.h>

namespace ferrule {

class VerdictWriter {
public:
  static Verdicts& of(LinkedFunction& function) { return function.verdicts.verdicts_; }
};

namespace {

using enum Property;
using proof::Proof;
using proof::ProofResult;

constexpr std::array provable = {Aliasing, Barriers, Bounds, Races, Initialisation};
constexpr std::array about_code = {Property::Access, Aliasing, Barriers, Bounds, Races, Initialisation};

Verdict verdict_of(const Outcome& outcome) {
  const Finding* worst = outcome.worst();
  if (worst == nullptr) return Verdict::proved();
  return {outcome.holds() ? Status::Guarded : Status::Trusted, worst->reason, worst->location};
}

bool has_unsafe_block(const LinkedFunction& function) {
  const std::optional<Safety>& safety = function.definition().symbol->safety;
  return safety && safety->unsafe_block;
}

// Rules that adjust what the static checks have found

/// NVIDIA's maths library is taken to keep to its own tables, and to the elements that it is given.
void apply_library_rule(const LinkedFunction& function, Summary& summary) {
  if (!function.is_libdevice() || llvm::any_of(summary.usage.arrays, std::mem_fn(&ArrayUsage::has_variable_offsets)))
    return;
  summary.verdicts.all.fill(Verdict::proved());
  summary.races_beyond_arguments = Verdict::proved();
  summary.needs_caller = false;
}

/// An array that safe code passes for writing is the calling thread's alone.
void apply_safe_callers_rule(const Program& program, const LinkedFunction& function, Summary& summary) {
  const auto is_safe_call = [](const llvm::User* user) {
    return llvm::isa<llvm::CallInst>(user) && is_safe(*llvm::cast<llvm::CallInst>(user));
  };
  if (program.mode == LinkMode::Module && !function.ir->use_empty() && llvm::all_of(function.ir->users(), is_safe_call))
    summary.verdicts[Races] = summary.races_beyond_arguments;
}

void apply_safety(const Safety& safety, Summary& summary) {
  // The phases of shared memory are kept apart by barriers.
  summary.verdicts[Races].weaken(summary.verdicts[Barriers]);
  // Its caller could show that they hold, but PTX no longer tells the phases, to check them again under them.
  if (safety.is_compiled && summary.collective.may_split_barrier && !summary.usage.globals.empty())
    summary.needs_caller = false;
  if (!safety.unsafe_block) return;
  summary.races_beyond_arguments = Verdict::trusted("it has an unsafe block", *safety.unsafe_block);
  for (const Property property : about_code) summary.verdicts[property] = summary.races_beyond_arguments;
}

void apply_trust_clauses(const Contract& contract, Summary& summary) {
  for (const Trust& trust : contract.trusts)
    summary.verdicts[trust.property] = Verdict::trusted(trust.reason, trust.location);
  // Its callers go by its contract, so they cannot know what it writes if it is not held to that.
  for (const Property property : {Races, Property::Access})
    if (contract.find_trust(property) != nullptr) summary.races_beyond_arguments.weaken(summary.verdicts[property]);
}

// Rules for what the prover has found

/// The proofs lean on each other. If all hold, the first fault of a launch would contradict one of them.
std::optional<Property> find_missing_support(Property property, const Proof& result, const Verdicts& before) {
  const bool needs_barriers =
      property == Races || (property == Initialisation && result.orders_stores) || result.assumes_whole_warps;
  const bool needs_races = result.assumes_no_races && (needs_barriers || property == Barriers);
  const bool needs_bounds = needs_races || property == Races || property == Aliasing || property == Initialisation;
  const bool needs_initialisation = result.assumes_initialisation && (needs_barriers || property == Barriers);
  for (const auto& [other, is_needed] : {std::pair(Bounds, needs_bounds),
                                         {Barriers, needs_barriers},
                                         {Races, needs_races},
                                         {Initialisation, needs_initialisation}}) {
    const auto outcome = result.outcomes.find(other);
    const bool holds =
        outcome != result.outcomes.end() ? outcome->second.holds() : before[other].status != Status::Trusted;
    if (is_needed && !holds) return other;
  }
  return std::nullopt;
}

void apply_proofs(const Proof& result, Verdicts& verdicts) {
  const Verdicts before = verdicts;
  for (const auto& [property, outcome] : result.outcomes) {
    const auto missing = outcome.holds() ? find_missing_support(property, result, before) : std::nullopt;
    verdicts[property] =
        missing ? Verdict::trusted(concat("its proof relies on ", to_string(*missing),
                                          *missing == Initialisation ? ", which is trusted" : ", which are trusted"))
                : verdict_of(outcome);
  }
}

/// What holds only within a kernel's limits is `guarded`: by the launch's choice of a body.
void apply_limits_rule(Verdicts& within, const Verdicts& past) {
  for (const Property property : provable)
    if (within[property].status == Status::Proved && (property == Bounds || past[property].status != Status::Proved))
      within[property] = {Status::Guarded, "it is proved within the kernel's limits", {}};
}

// Rules for the whole program

using Callers = llvm::MapVector<LinkedFunction*, std::vector<const LinkedFunction*>>;

/// The kernels that reach each device function. A guarded kernel no longer shows that.
Callers find_calling_kernels(Program& program) {
  Callers callers;
  for (const auto& [symbol, kernel] : program.functions) {
    if (!kernel.is_kernel || !kernel.is_defined || kernel.ir == nullptr) continue;
    for (const llvm::GlobalValue* value : reachable_from({kernel.ir})) {
      const auto* function = llvm::dyn_cast<llvm::Function>(value);
      const LinkedFunction* callee = function != nullptr ? program.find(*function) : nullptr;
      if (callee != nullptr && !callee->is_kernel && program.is_listed(*callee))
        callers[&program.functions.at(callee->symbol)].push_back(&kernel);
    }
  }
  return callers;
}

/// In a whole module, a device function also gets the verdicts that hold in all the kernels that call it.
void credit_callees(const Program& program, const Callers& callers) {
  for (const auto& [function, kernels] : callers) {
    for (const Property property : provable) {
      Verdict in_context = Verdict::proved();
      for (const LinkedFunction* kernel : kernels) {
        in_context.weaken(kernel->verdicts[property]);
        if (const LinkedFunction* other = program.find_past_limits(*kernel))
          in_context.weaken(other->verdicts[property]);
      }
      Verdict& verdict = VerdictWriter::of(*function)[property];
      if (function->contract.find_trust(property) == nullptr && !has_unsafe_block(*function) &&
          verdict.status == Status::Trusted && in_context.status != Status::Trusted)
        verdict = in_context;
    }
  }
}

/// Nothing that reaches machine code is proved.
void distrust_binaries(Program& program) {
  if (!has_binaries(program)) return;
  for (auto& [symbol, function] : program.functions) {
    if (function.ir == nullptr || !program.is_listed(function)) continue;
    const auto distrust = [&](Property property, const std::string& reason) {
      if (!reason.empty() && function.contract.find_trust(property) == nullptr)
        VerdictWriter::of(function)[property] = Verdict::trusted(reason);
    };
    distrust(Property::Signature, why_types_are_unseen(function));
    const std::string reason = why_code_is_unseen(program, function);
    for (const Property property : about_code) distrust(property, reason);
  }
}

class Checker {
public:
  explicit Checker(Program& program)
      : program_(program), analyses_(builder_), copy_(program, analyses_.functions), markers_(*program.ir),
        counterexamples_(program) {
    for (const auto& [symbol, function] : program.functions) interfaces_.add(Interface::of(program, function));
  }

  void run() {
    for (const std::vector<llvm::Function*>& level : copy_.levels()) {
      std::deque<Pending> pending;
      std::vector<proof::ProofTask> tasks;
      for (llvm::Function* ir : level) {
        copy_.prepare(*ir, [this](const llvm::Function& callee) { return inlining_of(callee); });
        if (const LinkedFunction* linked = program_.find(*ir); linked != nullptr && program_.is_listed(*linked)) {
          check_statically(pending.emplace_back(program_.functions.at(linked->symbol), *ir));
          plan_proof(pending.back(), tasks);
        }
        analyses_.functions.clear(*ir, "");
      }
      std::vector<ProofResult> results = prove_all(program_, tasks);
      for (; !pending.empty(); pending.pop_front()) finish(pending.front(), results);
    }
  }

private:
  /// A function whose verdicts are not final yet.
  struct Pending {
    LinkedFunction& function;
    /// In the modular copy.
    llvm::Function& ir;
    PtxDifference ptx_difference = PtxDifference::None;
    /// Its place among the level's proofs.
    std::optional<std::size_t> proof;
    /// It is kept only if checks may go into it.
    std::unique_ptr<InlinedCopy> inlined;
    /// Its bounds stay `trusted`, whatever checks it gets.
    bool are_bounds_excused = false;
  };

  ModularCopy::Inlining inlining_of(const llvm::Function& callee) const {
    const auto summary = summaries_.find(&callee);
    if (summary == summaries_.end()) return ModularCopy::Inlining::Whole;
    const bool is_wanted =
        summary->second.needs_caller && !summary->second.has_errors && program_.find(callee)->contract.trusts.empty();
    return is_wanted ? ModularCopy::Inlining::BesideTheCall : ModularCopy::Inlining::Never;
  }

  void check_statically(Pending& pending) {
    LinkedFunction& linked = pending.function;
    const CheckedFunction function(interfaces_, *interfaces_.find(linked.symbol), pending.ir,
                                   CheckedFunction::Form::Modular, analyses_.functions);
    const Behaviour behaviour(function, *linked.ir, [this](const llvm::Function& callee) {
      const auto summary = summaries_.find(&callee);
      return summary != summaries_.end() ? &summary->second.usage : nullptr;
    });
    Summary summary =
        run_static_checks({function, linked, behaviour, summaries_, copy_.dangling_address_in(pending.ir)});
    apply_library_rule(linked, summary);
    apply_safe_callers_rule(program_, linked, summary);
    if (const std::optional<Safety>& safety = linked.definition().symbol->safety) apply_safety(*safety, summary);
    apply_trust_clauses(linked.contract, summary);
    linked.completed = static_checks::infer_contract(linked, summary);
    if (summary.has_errors) refused_.insert(linked.symbol);
    withdraw_false_claims(pending, function, behaviour);
    summaries_[&pending.ir] = std::move(summary);
    interfaces_.add(Interface::of(program_, linked));
  }

  Summary run_static_checks(const static_checks::Context& context) {
    using namespace static_checks;
    Summary summary{context.behaviour.usage};
    const auto conclude = [&](Property property, const Result& result) {
      summary.needs_caller |= result.needs_caller;
      summary.has_errors |= report_violations(result.findings, program_.functions.at(context.linked.symbol));
      return verdict_of(Outcome::conclude(context.function, property, result.findings));
    };
    Verdicts& verdicts = summary.verdicts;
    verdicts[Property::Signature] = conclude(Property::Signature, {check_signature(context)});
    verdicts[Property::Access] = conclude(Property::Access, check_access(context));
    const bool knows_all_writes = verdicts[Property::Access].status == Status::Proved;
    verdicts[Bounds] = conclude(Bounds, check_bounds(context));
    verdicts[Aliasing] = conclude(Aliasing, check_aliasing(context));
    verdicts[Barriers] = conclude(Barriers, check_barriers(context, knows_all_writes, summary.collective));
    verdicts[Races] = conclude(Races, check_races(context, knows_all_writes, summary.collective));
    verdicts[Initialisation] = conclude(Initialisation, check_initialisation(context));
    if (!context.linked.is_kernel)
      summary.races_beyond_arguments = conclude(Races, check_races_beyond_arguments(context));
    // What PTX takes as 64 bits may be an address that it only passes on.
    summary.needs_caller |= llvm::any_of(context.linked.logical.parameters, [](const Signature::Entry& entry) {
      return entry.type.is(Type::Kind::Slot) && entry.type.size == 8 && !entry.used_as_float;
    });
    return summary;
  }

  /// Returns whether there are any.
  bool report_violations(const Findings& findings, LinkedFunction& function) {
    for (const Finding& finding : findings.all()) {
      // An unrolled loop commits one fault many times.
      const auto is_same = [&](const Diagnostic& earlier) {
        return earlier.headline == finding.headline || earlier.notes == finding.notes;
      };
      if (finding.kind != Finding::Kind::Certain) continue;
      if (llvm::none_of(program_.diagnostics.all(), is_same))
        program_.diagnostics.error(finding.headline, finding.notes);
      if (!function.refusal) function.refusal = {Severity::Error, {}, finding.headline, finding.notes};
    }
    return findings.has(Finding::Kind::Certain);
  }

  /// Takes from the program's own code what the function's behaviour contradicts.
  void withdraw_false_claims(Pending& pending, const CheckedFunction& function, const Behaviour& behaviour) {
    // A `__grid_constant__` struct is read where the launch put it. One that is written needs its copy after all.
    for (const llvm::Argument* parameter : behaviour.usage.written_parameters)
      pending.function.ir->removeParamAttr(parameter->getArgNo(), "nvvm.grid_constant");
    const Unit* unit = pending.function.definition().unit;
    if (unit->ptx && llvm::is_contained(program_.untouched, unit))
      pending.ptx_difference = compare_with_original(function, behaviour, *unit->ptx);
    if (function.interface.is_libdevice) return;
    for (const llvm::Instruction* load : find_false_noncoherent_loads(function, behaviour)) {
      if (llvm::Instruction* original = copy_.original_of(*load)) make_coherent(*original);
      pending.ptx_difference = PtxDifference::InResults;
    }
  }

  bool wants_guards(const LinkedFunction& function, const Verdicts& verdicts) const {
    return program_.options.guards && function.is_kernel && verdicts[Bounds].status == Status::Trusted &&
           function.contract.find_trust(Bounds) == nullptr &&
           (!has_binaries(program_) || why_code_is_unseen(program_, function).empty());
  }

  void plan_proof(Pending& pending, std::vector<proof::ProofTask>& tasks) {
    const LinkedFunction& function = pending.function;
    const Verdicts& verdicts = summaries_[&pending.ir].verdicts;
    proof::Goals goals{.is_guarding = wants_guards(function, verdicts)};
    for (const Property property : provable)
      if (verdicts[property].status == Status::Trusted &&
          (function.is_kernel || property == Bounds || property == Initialisation))
        goals.open.insert(property);
    if (goals.open.empty() || has_unsafe_block(function) || !(function.has_stated_contract || goals.is_guarding))
      return;

    auto inlined = std::make_unique<InlinedCopy>(interfaces_, *function.ir, analyses_.functions);
    std::vector<const Interface*> parts = {interfaces_.find(function.symbol)};
    llvm::append_range(parts, inlined->callees);
    const bool has_dangling_address = copy_.dangling_address_in(pending.ir) != nullptr;
    bool can_be_proved = !has_dangling_address;
    for (const Interface* part : parts) {
      // What the static checks have refused would only be refused again.
      if (refused_.contains(part->symbol)) return;
      // A `trust` clause anywhere keeps the verdict as it is. And a proof must know which arrays are written.
      for (const Trust& trust : part->contract.trusts) goals.open.erase(trust.property);
      goals.has_trust |= !part->contract.trusts.empty();
      can_be_proved &= part->contract.find_trust(Property::Access) == nullptr;
    }
    goals.are_bounds_excused = verdicts[Bounds].status == Status::Trusted && !goals.open.contains(Bounds);
    pending.are_bounds_excused = goals.are_bounds_excused || has_dangling_address;
    if (can_be_proved && (!goals.open.empty() || goals.is_guarding)) {
      pending.proof = tasks.size();
      tasks.emplace_back(program_, interfaces_, function.symbol, *inlined, goals);
    }
    if (goals.is_guarding) pending.inlined = std::move(inlined);
  }

  void finish(Pending& pending, std::vector<ProofResult>& results) {
    LinkedFunction& function = pending.function;
    Verdicts& verdicts = summaries_[&pending.ir].verdicts;
    ProofResult result = pending.proof ? std::move(results[*pending.proof]) : ProofResult();
    const bool is_guarding = pending.inlined != nullptr;
    counterexamples_.report(function, result, {is_guarding, pending.are_bounds_excused});

    LinkedFunction* past_limits = is_guarding && !result.limits.empty() ? add_body_past_limits(function) : nullptr;
    if (past_limits == nullptr) {
      settle(pending, function, pending.inlined.get(), result.always, verdicts);
    } else {
      InlinedCopy copy(*pending.inlined);
      Verdicts& past = VerdictWriter::of(*past_limits) = verdicts;
      settle(pending, *past_limits, &copy, result.always, past);
      function.completed.conditions.push_back(parse_expression(join(result.limits, " && "), function.completed));
      settle(pending, function, pending.inlined.get(), result.within_limits, verdicts);
      apply_limits_rule(verdicts, past);
    }
    VerdictWriter::of(function) = verdicts;
    Verdict races = verdicts[Races];
    if (past_limits != nullptr) races.weaken(past_limits->verdicts[Races]);
    require_proof_of_unowned_accesses(function, races);
    interfaces_.add(Interface::of(program_, function));
    if (pending.ptx_difference == PtxDifference::InResults ||
        (pending.ptx_difference == PtxDifference::UnderProof && (function.has_proofs() || !function.is_kernel)))
      std::erase(program_.untouched, function.definition().unit);
  }

  /// Safe code has no races under any settings, and only the prover can show that of these accesses.
  void require_proof_of_unowned_accesses(const LinkedFunction& function, const Verdict& races) {
    if (!function.is_safe() || races.status != Status::Trusted || function.refusal ||
        function.contract.find_trust(Races) != nullptr)
      return;
    const auto instructions = llvm::instructions(*function.ir);
    const auto access = llvm::find_if(instructions, is_unowned_access);
    if (access == instructions.end()) return;
    program_.diagnostics.error(
        concat(quote(function.contract.name),
               " uses shared memory by span() or copy_async(), and is not proved to be free of races"),
        {{location_of(*access), "the first such use"}, {races.location, races.reason}});
  }

  /// It has no code yet. Null if its name is taken.
  LinkedFunction* add_body_past_limits(const LinkedFunction& kernel) {
    const std::string symbol = concat(kernel.symbol, past_limits_suffix);
    if (program_.ir->getNamedValue(symbol) != nullptr || program_.functions.contains(symbol)) return nullptr;
    LinkedFunction& body = program_.functions.emplace(symbol, kernel).first->second;
    body.symbol = symbol;
    body.past_limits_of = kernel.symbol;
    body.ir = nullptr;
    return &body;
  }

  /// Gives `body` what the proof has shown, and with a `copy` the checks for the rest.
  void settle(const Pending& pending, LinkedFunction& body, InlinedCopy* copy, Proof& proof, Verdicts& verdicts) {
    body.was_executed = proof.was_executed;
    body.has_proper_divisors = proof.has_proper_divisors;
    if (copy != nullptr) {
      const CheckedFunction code(interfaces_, *interfaces_.find(pending.function.symbol), copy->ir(),
                                 CheckedFunction::Form::Inlined, analyses_.functions);
      Outcome& bounds = proof.outcomes.try_emplace(Bounds, Outcome::conclude(code, Bounds, {})).first->second;
      if (!bounds.holds() || body.ir == nullptr) {
        const GuardResult guarded =
            guard_kernel(program_, body, code, bounds, proof.index_checks, proof.overflow_checks);
        bounds = guarded.bounds;
        // These proofs take each access to stay in the very array that its address is derived from.
        if (guarded.may_cross_arrays)
          for (const Property property : {Aliasing, Races, Initialisation}) proof.outcomes.erase(property);
      }
      body.is_guarded = true;
    }
    if (pending.are_bounds_excused) proof.outcomes.erase(Bounds);
    apply_proofs(proof, verdicts);
  }

  Program& program_;
  llvm::PassBuilder builder_;
  Analyses analyses_;
  ModularCopy copy_;
  /// They go into the program once it has been copied, since only the prover needs them.
  DivisorMarkers markers_;
  CounterexampleReporter counterexamples_;
  Interfaces interfaces_;
  Summaries summaries_;
  /// The symbols of the functions in which the static checks have found an error.
  std::set<std::string> refused_;
};

} // namespace

void check_program(Program& program) {
  const Callers callers = program.mode == LinkMode::Module ? find_calling_kernels(program) : Callers();
  Checker(program).run();
  credit_callees(program, callers);
  distrust_binaries(program);
}

void credit_removed_checks(const Program& program, Module& module) {
  llvm::Function* fault = program.ir->getFunction(fault_function);
  for (Function& function : module.functions) {
    Body& body = function.bodies.front();
    llvm::Function* kernel = function.is_kernel() ? program.ir->getFunction(body.entry) : nullptr;
    if (kernel == nullptr || reachable_from({kernel}).contains(fault) ||
        program.find_past_limits(program.functions.at(body.entry)) != nullptr)
      continue;
    for (Verdict& verdict : body.verdicts.all)
      if (verdict.status == Status::Guarded) verdict = Verdict::proved();
  }
}

} // namespace ferrule
