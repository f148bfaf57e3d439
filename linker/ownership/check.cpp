// Checks each function at a boundary against its contract, callees first, on a copy of the program.
//
// Private helpers are inlined, so that what they do is seen in context. A call across a boundary stays a call, and is
// checked against the callee's contract, completed by what its body showed. A callee that cannot be understood alone is
// inlined as well. What is then still trusted goes to the prover.
#include "linker/check.hpp"
#include "frontends/ir/analyses.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/ir/promises.hpp"
#include "frontends/ir/safe_code.hpp"
#include "frontends/ir/target.hpp"
#include "linker/ownership/dangling.hpp"
#include "linker/ownership/noncoherent.hpp"
#include "linker/ownership/normalise.hpp"
#include "linker/ownership/original_ptx.hpp"
#include "linker/ownership/subject.hpp"
#include "linker/ownership/wording.hpp"
#include "linker/proof/divisors.hpp"
#include "linker/proof/prover.hpp"

#include <llvm/ADT/SCCIterator.h>
#include <llvm/Analysis/CallGraph.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/Transforms/Utils/Cloning.h>

namespace ferrule::ownership {
namespace {

/// Inlining can grow a function exponentially. Past this many instructions, its other calls are trusted.
constexpr std::size_t max_inlined_size = 200'000;

/// What the callers' declarations and the producer's attributes promise, the definition must keep.
void check_promises(Subject& subject) {
  const LinkedFunction& function = subject.function;
  for (const auto& [slot, array] : llvm::enumerate(subject.summary.arrays)) {
    const std::string& name = subject.contract.parameters[slot].name;
    const auto hold_to = [&](Access access, const std::string& who, const Note& promise) {
      for (const auto& [use, evidence] : array.uses) {
        if (permits(access, use)) continue;
        const std::string fault = concat(quote(subject.contract.name), ' ', verb(use), ' ', quote(name), ", but ", who);
        if (evidence.is_plausible)
          return subject.violate(Property::Access, fault,
                                 {{evidence.location, concat(noun(use), ", in ", evidence.language)}, promise});
        subject.summary.verdicts[Property::Access].weaken(
            Verdict::trusted("it cannot be ruled out that " + fault, evidence.location));
      }
    };
    if (array.is_read_only)
      hold_to(Access::Read, "its bitcode marks it readonly",
              {function.definition().symbol->location, "the definition"});
    for (const View& view : llvm::drop_begin(function.views)) {
      const Note promise{view.symbol->location, "the declaration, in " + view.symbol->language};
      const auto& declared = view.symbol->signature.parameters;
      const std::optional<ArraySpec> spec =
          view.contract != nullptr ? view.contract->parameters[slot].array : std::nullopt;
      if (spec && spec->access)
        hold_to(*spec->access, concat(view.unit->path, " declares it ", to_string(*spec->access)), promise);
      else if (!view.recipe && !view.has_body && declared[slot].type.to_const)
        hold_to(Access::Read, view.unit->path + " declares it const", promise);
    }
  }
}

void apply_safety(const Safety& safety, Summary& summary) {
  // The phases of shared memory are kept apart by barriers.
  if (const Verdict& barriers = summary.verdicts[Property::Barriers]; barriers.status != Status::Proved)
    summary.verdicts[Property::Races].weaken(barriers);
  // Its caller could show that they hold, but PTX no longer tells the phases, to check them again under them.
  if (safety.is_compiled && summary.may_split_barrier && !summary.globals.empty()) summary.needs_context = false;
  if (!safety.unsafe_block) return;
  summary.races_elsewhere = Verdict::trusted("it has an unsafe block", *safety.unsafe_block);
  for (const Property property :
       {Property::Access, Property::Aliasing, Property::Barriers, Property::Bounds, Property::Races})
    summary.verdicts[property] = summary.races_elsewhere;
}

/// Where a definition states no element types, its arithmetic still shows floats.
void check_elements(Subject& subject) {
  if (!subject.function.has_stated_contract ||
      subject.function.definition().symbol->signature.depth == Signature::Depth::Source)
    return;
  for (const auto& [parameter, array] : llvm::zip(subject.contract.parameters, subject.summary.arrays))
    if (array.element && array.element->is(ScalarClass::Float) && parameter.type.is(ScalarClass::Float) &&
        parameter.type.scalar != array.element->scalar)
      subject.summary.verdicts[Property::Signature].weaken(
          Verdict::trusted(concat("it uses the elements of ", quote(parameter.name), " as ", to_string(*array.element),
                                  ", but they are declared ", to_string(parameter.type)),
                           parameter.location));
}

Access infer_access(const ArraySummary& array, bool is_understood, bool is_declared_const) {
  if (!array.is_written() && (is_declared_const || array.is_read_only)) return Access::Read;
  if (array.is_lost || !is_understood) return Access::Mut;
  for (const Access access : {Access::Read, Access::Write, Access::Atomic})
    if (llvm::all_of(llvm::make_first_range(array.uses), [&](Use use) { return permits(access, use); })) return access;
  return Access::Mut;
}

/// Fills in what the contract leaves unsaid.
Contract complete_contract(const LinkedFunction& function, const Summary& summary) {
  Contract contract = function.contract;
  const View& view = function.definition();
  const bool is_understood = summary.verdicts[Property::Access].status == Status::Proved;
  for (auto&& [slot, parameter, array] : llvm::enumerate(contract.parameters, summary.arrays)) {
    if (!parameter.array) continue;
    const bool is_declared_const = !view.recipe && view.symbol->signature.parameters[slot].type.to_const;
    // What is not understood could write any array, but hardly one that the function never touches in a way that is.
    if (!parameter.array->access)
      parameter.array->access = infer_access(array, is_understood || !array.uses.empty(), is_declared_const);
    if (function.has_stated_contract) continue;
    const Type& declared = function.logical.parameters[slot].type;
    if (array.element && (!declared.element || declared.element->size == 0)) parameter.type = *array.element;
    if (function.is_kernel || parameter.array->extents.size() != 1) continue;
    const std::uint64_t bytes =
        array.has_variable_offsets || array.is_lost ? 0 : std::max(array.reach, array.dereferenceable);
    if (bytes != 0) parameter.array->extents = {Expression::constant(llvm::divideCeil(bytes, parameter.type.size))};
    if (array.align > parameter.type.align) parameter.array->align = array.align;
  }
  if (!contract.collective && summary.meeting != Meeting::None) {
    Collective& clause = contract.collective.emplace();
    if (summary.meeting == Meeting::Warp) clause.scope = Collective::Scope::Warp;
    if (summary.meeting == Meeting::Block && summary.block)
      for (const Integer size : significant_sizes(*summary.block)) clause.block.push_back(Expression::constant(size));
  }
  return contract;
}

class OwnershipChecker {
public:
  explicit OwnershipChecker(Program& program)
      : program_(program), analyses_(builder_), prover_(program, analyses_.functions), noncoherent_loads_(*program.ir) {
    std::vector<llvm::GlobalValue*> roots;
    for (const auto& [symbol, function] : program.functions)
      if (program.is_listed(function) && function.ir != nullptr) roots.push_back(function.ir);
    const GlobalSet live = reachable_from(roots);
    llvm::ValueToValueMapTy copies;
    copy_ =
        llvm::CloneModule(*program.ir, copies, [&](const llvm::GlobalValue* value) { return live.contains(value); });
    for (llvm::Function& function : *copy_) drop_claims(function);
  }

  ~OwnershipChecker() { analyses_.functions.clear(); }
  OwnershipChecker(const OwnershipChecker&) = delete;
  OwnershipChecker& operator=(const OwnershipChecker&) = delete;

  void run() {
    const proof::DivisorMarkers markers(*program_.ir);
    std::vector<llvm::Function*> order;
    const llvm::CallGraph calls(*copy_);
    for (auto group = llvm::scc_begin(&calls); !group.isAtEnd(); ++group) {
      for (const llvm::CallGraphNode* node : *group) {
        llvm::Function* function = node->getFunction();
        if (function == nullptr || function->isDeclaration()) continue;
        order.push_back(function);
        if (group.hasCycle()) recursive_.insert(function);
      }
    }
    for (llvm::Function* function : order) {
      inline_calls(*function);
      normalise(*function, analyses_.functions);
      const LinkedFunction* linked = program_.find(*function);
      const bool is_listed = linked != nullptr && program_.is_listed(*linked);
      if (const llvm::Instruction* escape = is_kernel(*function) ? nullptr : find_dangling_address(*function);
          escape != nullptr && !is_safe(*escape))
        dangling_.try_emplace(function, location_of(*escape));
      // An assumption could make a loop look shorter than it is.
      if (is_listed && !linked->is_kernel && !linked->is_libdevice() && !linked->is_safe() &&
          llvm::none_of(llvm::instructions(*function), is_assumption))
        unroll_short_loops(*function, analyses_.functions);
      sizes_[function] = function->getInstructionCount();
      if (is_listed) check(program_.functions.at(linked->symbol), *function);
      analyses_.functions.clear(*function, "");
    }
    prover_.credit_callees();
  }

private:
  void inline_calls(llvm::Function& caller) {
    std::size_t size = caller.getInstructionCount();
    // Inlining moves the rest of the block, which is short when the calls are taken from the end.
    std::vector<llvm::Instruction*> calls;
    for (llvm::Instruction& instruction : llvm::instructions(caller))
      if (direct_callee(instruction) != nullptr) calls.push_back(&instruction);
    for (llvm::Instruction* instruction : llvm::reverse(calls)) {
      auto& call = llvm::cast<llvm::CallBase>(*instruction);
      llvm::Function* callee = call.getCalledFunction();
      if (callee->isDeclaration() || recursive_.contains(callee) || size + sizes_.lookup(callee) > max_inlined_size)
        continue;
      const auto summary = summaries_.find(callee);
      const bool is_boundary = summary != summaries_.end();
      if (is_boundary && (!summary->second.needs_context || summary->second.has_errors ||
                          !summary->second.function->contract.trusts.empty()))
        continue;
      if (is_boundary) {
        auto* marker = llvm::cast<llvm::CallBase>(call.clone());
        marker->insertBefore(call.getIterator());
        marker->addFnAttr(llvm::Attribute::get(call.getContext(), contract_only_attribute));
        // Shared memory that is lent is in use to the callee's end, past any barrier in it.
        if (!shared_accesses(call).empty()) marker->clone()->insertAfter(call.getIterator());
      }
      if (dangling_.contains(callee)) dangling_.try_emplace(&caller, Location(dangling_[callee]));
      llvm::InlineFunctionInfo info;
      llvm::InlineFunction(call, info, false, nullptr, false);
      size += sizes_.lookup(callee);
    }
  }

  void check(LinkedFunction& function, llvm::Function& ir) {
    Subject subject(program_, function, ir, summaries_, analyses_.functions);
    check_accesses(subject);
    check_collectives(subject);
    check_phases(subject);
    check_promises(subject);
    check_elements(subject);
    Summary& summary = subject.summary;
    if (dangling_.contains(&ir))
      for (const Property property : {Property::Access, Property::Bounds})
        summary.verdicts[property].weaken(
            Verdict::trusted("the address of a local variable outlives its function", dangling_[&ir]));
    const bool had_false_loads = noncoherent_loads_.withdraw_false(subject);
    // What PTX takes as 64 bits may be an address that it only passes on.
    summary.needs_context |= llvm::any_of(function.logical.parameters, [](const Signature::Entry& entry) {
      return entry.type.is(Type::Kind::Slot) && entry.type.size == 8 && !entry.used_as_float;
    });
    // NVIDIA's maths library keeps to its own tables, and to the elements that it is given.
    const auto is_bounded = [](const ArraySummary& array) { return !array.has_variable_offsets; };
    if (function.is_libdevice() && llvm::all_of(summary.arrays, is_bounded)) {
      summary.verdicts.all.fill(Verdict::proved());
      summary.races_elsewhere = Verdict::proved();
      summary.needs_context = false;
    }
    // What safe code lends for writing is the calling thread's alone.
    const auto is_safe_call = [](const llvm::User* user) {
      return llvm::isa<llvm::CallInst>(user) && is_safe(*llvm::cast<llvm::CallInst>(user));
    };
    if (program_.mode == LinkMode::Module && !function.ir->use_empty() &&
        llvm::all_of(function.ir->users(), is_safe_call))
      summary.verdicts[Property::Races] = summary.races_elsewhere;
    if (const std::optional<Safety>& safety = function.definition().symbol->safety) apply_safety(*safety, summary);
    for (const Trust& trust : function.contract.trusts)
      summary.verdicts[trust.property] = Verdict::trusted(trust.reason, trust.location);
    // Its callers go by its contract, so they cannot know what it writes if it is not held to that.
    for (const Property property : {Property::Races, Property::Access})
      if (function.contract.find_trust(property) != nullptr) summary.races_elsewhere.weaken(summary.verdicts[property]);
    function.completed = complete_contract(function, summary);
    if (!dangling_.contains(&ir)) prover_.prove(function, summary.verdicts);
    function.verdicts = summary.verdicts;
    const Unit* unit = function.definition().unit;
    if (llvm::is_contained(program_.untouched, unit) && (had_false_loads || may_differ_as_it_came(subject)))
      std::erase(program_.untouched, unit);
    summaries_[&ir] = std::move(summary);
  }

  Program& program_;
  llvm::PassBuilder builder_;
  Analyses analyses_;
  proof::Prover prover_;
  NoncoherentLoads noncoherent_loads_;
  std::unique_ptr<llvm::Module> copy_;
  /// The functions in which the address of a local variable escapes, or in whose inlined callees it does.
  llvm::DenseMap<const llvm::Function*, Location> dangling_;
  Summaries summaries_;
  llvm::DenseSet<const llvm::Function*> recursive_;
  llvm::DenseMap<const llvm::Function*, std::size_t> sizes_;
};

} // namespace
} // namespace ferrule::ownership

void ferrule::check_ownership(Program& program) { ownership::OwnershipChecker(program).run(); }
