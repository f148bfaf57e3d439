// Barriers: all threads that a barrier, a warp operation or a collective function needs get to it together, in a block
// of the size that it needs.
#include "frontends/ir/lines.hpp"
#include "frontends/ir/safe_code.hpp"
#include "linker/checks/static/property_check.hpp"
#include "linker/report/wording.hpp"

namespace ferrule::static_checks {
namespace {

struct Site {
  const llvm::Instruction* instruction;
  Convergence scope;
  /// Null for a barrier or a warp operation of the function's own.
  const Contract* callee = nullptr;
  std::optional<Shape> block;
  /// Why the callee is collective.
  Note cause;
};

Convergence scope_of(const Collective& clause) {
  return clause.scope == Collective::Scope::Warp ? Convergence::Warp : Convergence::Block;
}

class BarrierCheck : public PropertyCheck {
public:
  BarrierCheck(const Context& context, bool knows_all_writes, CollectiveNeeds& needs)
      : PropertyCheck(context, Property::Barriers), knows_all_writes_(knows_all_writes), needs_(needs) {
    const std::vector<Expression>& sizes = contract_.collective ? contract_.collective->block : contract_.block;
    needs_.block = constant_shape(sizes);
    has_block_clause_ = !sizes.empty();
    if (has_block_clause_) block_cause_ = {sizes.front().location, concat("the block of ", name_)};
    if (!contract_.collective) return;
    needs_.convergence = scope_of(*contract_.collective);
    needs_.cause = {contract_.collective->location, concat(name_, " is declared collective")};
  }

private:
  void check_instruction(const Step& step) override {
    // Whom it leaves waiting is seen in its caller.
    result_.needs_caller |= step.effects.operation == Operation::Exit;
    if (!uses_mbarrier(step.effects)) return;
    if (is_tile_code(step.instruction))
      discharge(step.instruction);
    else
      defer_to_caller("it is not known whether the phases of an mbarrier complete", step.instruction);
  }

  void finish() override {
    std::vector<Site> sites;
    for (const Step& step : context_.behaviour.steps)
      if (auto site = step.effects.operation == Operation::Call ? call_site(step) : own_site(step))
        sites.push_back(std::move(*site));
    for (const Site& site : sites) check_block(site);
    if (sites.empty()) return;
    Divergence divergence = make_divergence(needs_.block, knows_all_writes_);
    for (const Site& site : sites) check_site(site, divergence);
    // Its caller may know the block, and that the arguments are the same in all threads.
    result_.needs_caller |= is_in_doubt();
  }

  /// A safe kernel knows its block and has no caller, so what is not proved there is refused.
  bool must_hold(const llvm::Instruction& instruction) const {
    return function_.interface.is_kernel && function_.interface.is_safe && is_safe(instruction);
  }

  std::optional<Site> own_site(const Step& step) {
    const Convergence scope = step.effects.convergence;
    if (scope == Convergence::None) return std::nullopt;
    // The tile frontend has shown that its threads keep together, and a compiled unit was checked when it was made.
    if (is_tile_code(step.instruction) ||
        (must_hold(step.instruction) && context_.linked.definition().symbol->safety->is_compiled))
      discharge(step.instruction);
    else if (scope == Convergence::Partial)
      defer_to_caller("only some threads take part in a barrier or a warp operation", step.instruction);
    else
      return Site{&step.instruction, scope};
    return std::nullopt;
  }

  std::optional<Site> call_site(const Step& step) {
    const auto& call = llvm::cast<llvm::CallBase>(step.instruction);
    const Interface* callee = function_.interfaces.find(*call.getCalledFunction());
    if (callee == nullptr) return std::nullopt;
    const Summary* summary = context_.summary_of(*call.getCalledFunction());
    const auto& clause = callee->contract.collective;
    if (!clause && (summary == nullptr || summary->collective.convergence == Convergence::None)) return std::nullopt;
    const CollectiveNeeds needs =
        summary != nullptr ? summary->collective
                           : CollectiveNeeds{scope_of(*clause), {}, {clause->location, "it is declared collective"}};
    Site site{&call, needs.convergence, &callee->contract, needs.block, needs.cause};
    if (!clause || clause->block.empty()) return site;
    Shape shape = {1, 1, 1};
    for (std::size_t axis = 0; axis < clause->block.size(); ++axis)
      shape[axis] = try_evaluate(clause->block[axis], CallEnvironment(call, callee->contract)).value_or(0);
    if (llvm::all_of(shape, [](Integer size) { return size > 0 && size <= max_block_threads; }) &&
        thread_count(shape) <= max_block_threads)
      site.block = shape;
    else
      doubt(concat("the block that ", quote(callee->contract.name), " needs is not a constant"), call);
    return site;
  }

  static std::string spell(const Site& site) {
    if (site.callee != nullptr) return quote(site.callee->name);
    return site.scope == Convergence::Block ? "a barrier" : "a warp operation";
  }

  std::vector<Note> notes_for(const Site& site) const {
    if (site.callee == nullptr)
      return {note_at(function_, *site.instruction,
                      site.scope == Convergence::Block ? "the barrier" : "the warp operation")};
    return {note_at(function_, *site.instruction, "the call"), site.cause};
  }

  void check_block(const Site& site) {
    const llvm::Instruction& instruction = *site.instruction;
    if (site.block && !has_block_clause_ && !function_.interface.is_kernel && !needs_.block) {
      needs_.block = site.block;
      block_cause_ = note_at(function_, instruction, concat(name_, " also calls ", spell(site)));
    }
    const bool needs_whole_warps = site.scope == Convergence::Warp && (function_.interface.is_kernel || needs_.block);
    if (!site.block && !needs_whole_warps) return;
    const std::string need =
        concat(spell(site), " needs ",
               site.block ? concat("a block of ", spell_shape(*site.block, " x "), " threads") : "whole warps");
    if (!needs_.block) return doubt(need + ", but the block is chosen at launch", instruction);
    const Shape& ours = *needs_.block;
    if (site.block ? ours == *site.block : thread_count(ours) % warp_size == 0) return;
    const std::string fault = concat(need, ", but ", name_, " runs in blocks of ", spell_shape(ours, " x "));
    // As many threads in another shape may do, and so may a last warp that is short, unless a contract says otherwise.
    const bool may_work =
        site.block ? thread_count(ours) == thread_count(*site.block) && (*site.block)[0] == thread_count(ours)
                   : site.callee == nullptr || !site.callee->collective;
    if (may_work && !must_hold(instruction)) return doubt(fault, instruction);
    std::vector<Note> notes = notes_for(site);
    notes.push_back(block_cause_);
    violate(fault, std::move(notes), site.callee);
  }

  void check_site(const Site& site, Divergence& divergence) {
    const llvm::Instruction& instruction = *site.instruction;
    const std::string group = site.scope == Convergence::Block ? "block" : "warp";
    const llvm::Instruction* branch = divergence.find_divergent_branch(*instruction.getParent(), site.scope);
    if (site.scope == Convergence::Warpgroup) return check_warpgroup_site(instruction, branch != nullptr);
    if (branch == nullptr) {
      discharge(instruction);
      return require_of_callers(site);
    }

    needs_.may_split_barrier |= site.scope == Convergence::Block;
    const auto split = divergence.find_split(*instruction.getParent(), site.scope);
    // A GPU does not wait for threads that have left, and lets lanes, and the threads of an unaligned barrier, meet
    // from different branches.
    const bool may_work = split && site.callee == nullptr &&
                          (site.scope == Convergence::Warp || effects_of(instruction).is_unaligned ||
                           (split->absent_only_leaves && function_.interface.is_kernel));
    const std::string risk = concat(spell(site), " may be reached by only some threads of a ", group);
    if ((!split || may_work) && !must_hold(instruction)) return doubt(risk, instruction);
    std::vector<Note> notes = notes_for(site);
    if (!split) {
      notes.push_back(
          {location_of(*branch),
           concat("this condition may differ between them; move what needs all threads out of it, or agree on it with ",
                  group, "_any()")});
      return violate(concat("in ", name_, ", ", risk), std::move(notes), site.callee);
    }
    notes.insert(notes.begin() + 1, {location_of(*branch), "the branch that splits them"});
    violate(concat("all threads of a ", group, " must reach ", spell(site), " together, but in ", name_, " thread ",
                   split->arriving, " does and thread ", split->absent, " does not"),
            std::move(notes), site.callee);
  }

  void check_warpgroup_site(const llvm::Instruction& instruction, bool may_diverge) {
    if (!function_.interface.is_kernel || !needs_.block || thread_count(*needs_.block) % warpgroup_size != 0)
      doubt("a warpgroup operation needs whole warpgroups, which the block may not have", instruction);
    else if (may_diverge)
      doubt("a warpgroup operation may be reached by only some threads of a warpgroup", instruction);
    else
      discharge(instruction);
  }

  void require_of_callers(const Site& site) {
    if (function_.interface.is_kernel || site.scope <= needs_.convergence) return;
    std::vector<Note> notes = notes_for(site);
    if (contract_.collective) {
      notes.push_back(needs_.cause);
      return violate(concat(name_, " is declared 'collective warp', but ", spell(site), " in it needs the whole block"),
                     std::move(notes));
    }
    // Under a condition, it binds only the callers that make it true, which is seen once it is inlined into them.
    if (!function_.runs_on_every_path(*site.instruction))
      return doubt(concat(spell(site), " needs all threads on some paths only"), *site.instruction);
    needs_.convergence = site.scope;
    needs_.cause = notes.back();
  }

  bool knows_all_writes_;
  CollectiveNeeds& needs_;
  bool has_block_clause_ = false;
  Note block_cause_;
};

} // namespace

Result check_barriers(const Context& context, bool knows_all_writes, CollectiveNeeds& needs) {
  return BarrierCheck(context, knows_all_writes, needs).run();
}

} // namespace ferrule::static_checks
