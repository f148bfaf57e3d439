#include "linker/proof/prover.hpp"

#include "abi/support/text.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/ir/safe_code.hpp"
#include "linker/proof/checks.hpp"

#include <llvm/IR/InstIterator.h>

namespace ferrule::proof {
namespace {

constexpr std::array provable = {Property::Aliasing, Property::Barriers, Property::Bounds, Property::Races};

class Attempt {
public:
  Attempt(Program& program, LinkedFunction& function, Verdicts& verdicts, llvm::FunctionAnalysisManager& analyses)
      : program_(program), function_(function), verdicts_(verdicts), copy_(program, function, analyses),
        subject_(program, function, copy_.ir(), no_summaries_, analyses),
        is_guarding_(program.options.guards && function.is_kernel && is_open(Property::Bounds)) {}

  void run() {
    if (llvm::none_of(provable, [&](Property property) { return is_open(property); })) return;
    std::optional<Gaps> gaps;
    try {
      Solver solver;
      Problem problem(subject_, solver);
      check(problem, gaps);
    } catch (const Undecided& undecided) {
      const Finding finding{Finding::Kind::Undecided, undecided.reason, {{undecided.location, ""}}};
      for (const Property property : {Property::Bounds, Property::Races})
        found_.try_emplace(property).first->second.push_back(finding);
      // What was found of the bounds before then still stands.
      if (gaps) found_[Property::Bounds].pop_back();
    }
    if (is_guarding_ && !found_[Property::Bounds].empty() && !found_[Property::Bounds].has(Finding::Kind::Certain)) {
      found_[Property::Bounds] = guard_kernel(program_, function_, subject_, gaps ? &*gaps : nullptr);
      checked_ = {Status::Guarded, "--guard checks an access as the kernel runs", location_of(*function_.ir)};
    }
    conclude();
  }

private:
  /// A `trust` clause anywhere keeps the verdict as it is.
  bool is_open(Property property) const {
    const auto is_excused = [&](const LinkedFunction* each) {
      return each->contract.find_trust(property) != nullptr || each->contract.find_trust(Property::Access) != nullptr;
    };
    return verdicts_[property].status == Status::Trusted && !is_excused(&function_) &&
           llvm::none_of(copy_.callees, is_excused) && (function_.is_kernel || property == Property::Bounds);
  }

  void check(Problem& problem, std::optional<Gaps>& gaps) {
    for (const llvm::Instruction& instruction : llvm::instructions(subject_.ir))
      if (is_fault_report(instruction))
        checked_.weaken({Status::Guarded, "an index is checked as the kernel runs", location_of(instruction)});
    Trace trace = execute(problem);
    function_.was_executed = true;
    function_.has_proper_divisors = trace.has_proper_divisors;
    assumes_whole_warps_ = trace.assumes_whole_warps;
    if (is_open(Property::Barriers)) found_[Property::Barriers] = check_barriers(problem, trace, assumes_no_races_);
    if (!is_open(Property::Bounds) && !holds(Property::Bounds)) problem.solver.hurry();
    Gaps missing;
    found_[Property::Bounds] = check_bounds(problem, trace, is_guarding_ ? Guarding::Yes : Guarding::No, missing);
    gaps = missing;
    if (is_open(Property::Bounds) && found_[Property::Bounds].has(Finding::Kind::Certain)) return;
    if (is_open(Property::Aliasing) && prove_aliasing(problem, trace)) found_[Property::Aliasing] = {};
    if (is_open(Property::Races)) found_[Property::Races] = check_races(problem, trace, missing);
  }

  bool holds(Property property) const {
    const auto findings = found_.find(property);
    return is_open(property) ? findings != found_.end() && findings->second.empty()
                             : verdicts_[property].status != Status::Trusted;
  }

  /// The proofs lean on each other. If all hold, the first fault of a launch would contradict one of them.
  std::optional<Property> missing_support(Property property) const {
    const bool needs_barriers = property == Property::Races || assumes_whole_warps_;
    const bool needs_races = assumes_no_races_ && (needs_barriers || property == Property::Barriers);
    const bool needs_bounds = needs_races || property == Property::Races || property == Property::Aliasing;
    for (const auto& [other, is_needed] : {std::pair(Property::Bounds, needs_bounds),
                                           {Property::Barriers, needs_barriers},
                                           {Property::Races, needs_races}})
      if (is_needed && !holds(other)) return other;
    return std::nullopt;
  }

  void conclude() {
    Verdicts next = verdicts_;
    for (auto& [property, findings] : found_) {
      if (!is_open(property)) continue;
      const auto weight = [](const Finding& finding) {
        return std::pair(finding.kind, finding.text != rests_on_assume);
      };
      if (!findings.empty())
        next[property] = report(std::ranges::max(findings, {}, weight));
      else if (const auto other = missing_support(property))
        next[property] = Verdict::trusted(concat("it holds if ", to_string(*other), " do, which are trusted"));
      else
        next[property] = property == Property::Bounds ? checked_ : Verdict::proved();
    }
    verdicts_ = next;
  }

  Verdict report(const Finding& finding) {
    const Location& location = finding.notes.front().location;
    if (finding.kind == Finding::Kind::Undecided) return Verdict::trusted(finding.text, location);
    const std::string variant = describe_variant(function_.contract);
    std::vector<Note> notes = finding.notes;
    if (!variant.empty()) notes.push_back({{}, "in its body for " + variant});
    const bool is_error = finding.kind == Finding::Kind::Certain || program_.options.strict;
    program_.diagnostics.add({is_error ? Severity::Error : Severity::Warning,
                              {},
                              concat(quote(function_.contract.name), ' ', finding.text),
                              std::move(notes)});
    const auto is_unplaced = [](const Note& note) { return note.location.file.empty(); };
    return Verdict::trusted(
        concat("it ", finding.text, "; ",
               join(llvm::make_filter_range(finding.notes, is_unplaced), "; ", std::mem_fn(&Note::text))),
        location);
  }

  Program& program_;
  LinkedFunction& function_;
  Verdicts& verdicts_;
  InlinedCopy copy_;
  ownership::Summaries no_summaries_;
  ownership::Subject subject_;
  bool is_guarding_;

  std::map<Property, Findings> found_;
  /// The verdict on bounds, if nothing is found against them.
  Verdict checked_ = Verdict::proved();
  bool assumes_whole_warps_ = false;
  bool assumes_no_races_ = false;
};

} // namespace

Prover::Prover(Program& program, llvm::FunctionAnalysisManager& analyses) : program_(program), analyses_(analyses) {
  for (const auto& [symbol, kernel] : program.functions) {
    if (!kernel.is_kernel || !kernel.is_defined || kernel.ir == nullptr) continue;
    for (const llvm::GlobalValue* value : reachable_from({kernel.ir})) {
      const LinkedFunction* callee =
          llvm::isa<llvm::Function>(value) ? program.find(*llvm::cast<llvm::Function>(value)) : nullptr;
      if (callee != nullptr && !callee->is_kernel && program.is_listed(*callee)) callers_[callee].push_back(&kernel);
    }
  }
}

void Prover::prove(LinkedFunction& function, Verdicts& verdicts) {
  const auto is_trusted = [&](Property property) { return verdicts[property].status == Status::Trusted; };
  const std::optional<Safety>& safety = function.definition().symbol->safety;
  // What the ownership checks have refused would only be refused again.
  const auto count_errors = [&] {
    return std::ranges::count(program_.diagnostics.all(), Severity::Error, &Diagnostic::severity);
  };
  const bool has_errors = count_errors() != own_errors_;
  if (has_errors || (safety && safety->unsafe_block) ||
      !(function.has_stated_contract || (function.is_kernel && program_.options.guards)))
    return;
  if (!(function.is_kernel ? llvm::any_of(provable, is_trusted) : is_trusted(Property::Bounds))) return;
  if (program_.options.progress)
    program_.options.progress(
        concat(to_string(program_.context.architecture), ": proving ", quote(function.contract.name)));
  Attempt(program_, function, verdicts, analyses_).run();
  own_errors_ = count_errors();
}

void Prover::credit_callees() {
  if (program_.mode != LinkMode::Module) return;
  for (auto& [symbol, function] : program_.functions) {
    if (!callers_.contains(&function)) continue;
    const std::optional<Safety>& safety = function.definition().symbol->safety;
    for (const Property property : provable) {
      Verdict in_context = Verdict::proved();
      for (const LinkedFunction* kernel : callers_[&function]) in_context.weaken(kernel->verdicts[property]);
      const bool is_excused = function.contract.find_trust(property) != nullptr || (safety && safety->unsafe_block);
      if (!is_excused && function.verdicts[property].status == Status::Trusted && in_context.status != Status::Trusted)
        function.verdicts[property] = in_context;
    }
  }
}

} // namespace ferrule::proof
