// Whether all threads that a barrier, a warp operation or a collective function needs get to it together, in a block of
// the size that it needs.
#include "abi/support/text.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/ir/safe_code.hpp"
#include "linker/ownership/divergence.hpp"

#include <llvm/IR/InstIterator.h>

namespace ferrule::ownership {
namespace {

struct Site {
  llvm::Instruction* instruction;
  Meeting scope;
  /// Null for a barrier or a warp operation of the function's own.
  const Contract* callee = nullptr;
  std::optional<Shape> block;
  /// Why the callee is collective.
  Note cause;
};

Meeting scope_of(const Collective& clause) {
  return clause.scope == Collective::Scope::Warp ? Meeting::Warp : Meeting::Block;
}

class CollectiveChecker {
public:
  explicit CollectiveChecker(Subject& subject)
      : subject_(subject), summary_(subject.summary), name_(quote(subject.contract.name)) {
    const Contract& contract = subject.contract;
    const std::vector<Expression>& sizes = contract.collective ? contract.collective->block : contract.block;
    summary_.block = constant_shape(sizes);
    if (!sizes.empty()) block_cause_ = {sizes.front().location, concat("the block of ", name_)};
    has_block_clause_ = !sizes.empty();
    if (contract.collective) summary_.meeting = scope_of(*contract.collective);
    if (contract.collective)
      summary_.meeting_cause = {contract.collective->location, concat(name_, " is declared collective")};
  }

  void run() {
    std::vector<Site> sites;
    for (llvm::Instruction& instruction : llvm::instructions(subject_.ir))
      if (auto site = site_at(instruction)) sites.push_back(std::move(*site));
    for (const Site& site : sites) check_block(site);
    if (sites.empty()) return;
    Divergence divergence(subject_, summary_.block);
    for (const Site& site : sites) check_site(site, divergence);
    // Its caller may know the block, and that the arguments are the same in all threads.
    summary_.needs_context |= summary_.verdicts[Property::Barriers].status != Status::Proved;
  }

private:
  /// A safe kernel knows its block and has no caller, so what is not proved there is refused.
  bool must_hold(const llvm::Instruction& instruction) const {
    return subject_.function.is_kernel && subject_.function.is_safe() && is_safe(instruction);
  }

  std::optional<Site> site_at(llvm::Instruction& instruction) {
    const llvm::Function* ir = direct_callee(instruction);
    if (ir == nullptr) {
      if (is_tile_code(instruction)) return std::nullopt;
      if (must_hold(instruction) && subject_.function.definition().symbol->safety.value_or(Safety()).is_compiled)
        return std::nullopt;
      const Meeting meeting = effects_of(instruction).meeting;
      if (meeting == Meeting::Some)
        subject_.doubt(Property::Barriers, "only some threads take part in a barrier or a warp operation", instruction);
      return meeting == Meeting::Warp || meeting == Meeting::Block ? std::optional(Site{&instruction, meeting})
                                                                   : std::nullopt;
    }
    const auto& call = llvm::cast<llvm::CallBase>(instruction);
    const LinkedFunction* callee = subject_.linked(*ir);
    if (callee == nullptr) return std::nullopt;
    const Summary* known = subject_.summary_of(*ir);
    const auto& clause = callee->contract.collective;
    if (!clause && (known == nullptr || known->meeting == Meeting::None)) return std::nullopt;
    Site site{&instruction, known != nullptr ? known->meeting : scope_of(*clause), &callee->contract};
    site.cause = known != nullptr ? known->meeting_cause : Note{clause->location, "it is declared collective"};
    if (known != nullptr) site.block = known->block;
    if (!clause || clause->block.empty()) return site;
    Shape shape = {1, 1, 1};
    for (std::size_t axis = 0; axis < clause->block.size(); ++axis)
      shape[axis] = try_evaluate(clause->block[axis], CallEnvironment(call, callee->contract)).value_or(0);
    if (llvm::all_of(shape, [](Integer size) { return size > 0 && size <= max_block_threads; }) &&
        thread_count(shape) <= max_block_threads)
      site.block = shape;
    else
      subject_.doubt(Property::Barriers,
                     concat("the block that ", quote(callee->contract.name), " needs is not a constant"), instruction);
    return site;
  }

  static std::string describe(const Site& site) {
    if (site.callee != nullptr) return quote(site.callee->name);
    return site.scope == Meeting::Block ? "a barrier" : "a warp operation";
  }

  std::vector<Note> notes_for(const Site& site) const {
    if (site.callee == nullptr)
      return {subject_.note(*site.instruction, site.scope == Meeting::Block ? "the barrier" : "the warp operation")};
    return {subject_.note(*site.instruction, "the call"), site.cause};
  }

  void check_block(const Site& site) {
    const llvm::Instruction& instruction = *site.instruction;
    if (site.block && !has_block_clause_ && !subject_.function.is_kernel && !summary_.block) {
      summary_.block = site.block;
      block_cause_ = subject_.note(instruction, concat(name_, " also calls ", describe(site)));
    }
    const bool needs_whole_warps = site.scope == Meeting::Warp && (subject_.function.is_kernel || summary_.block);
    if (!site.block && !needs_whole_warps) return;
    const std::string need =
        concat(describe(site), " needs ",
               site.block ? concat("a block of ", spell_shape(*site.block, " x "), " threads") : "whole warps");
    if (!summary_.block)
      return subject_.doubt(Property::Barriers, need + ", but the block is chosen at launch", instruction);
    const Shape& ours = *summary_.block;
    if (site.block ? ours == *site.block : thread_count(ours) % 32 == 0) return;
    const std::string fault = concat(need, ", but ", name_, " runs in blocks of ", spell_shape(ours, " x "));
    // As many threads in another shape may do, and so may a last warp that is short, unless a contract says otherwise.
    const bool may_work =
        site.block ? thread_count(ours) == thread_count(*site.block) && (*site.block)[0] == thread_count(ours)
                   : site.callee == nullptr || !site.callee->collective;
    if (may_work && !must_hold(instruction)) return subject_.doubt(Property::Barriers, fault, instruction);
    std::vector<Note> notes = notes_for(site);
    notes.push_back(block_cause_);
    subject_.violate(Property::Barriers, fault, std::move(notes), site.callee);
  }

  void check_site(const Site& site, Divergence& divergence) {
    const llvm::Instruction& instruction = *site.instruction;
    const std::string group = site.scope == Meeting::Block ? "block" : "warp";
    const llvm::Instruction* branch = divergence.find_divergent_branch(*instruction.getParent(), site.scope);
    if (branch == nullptr) return require_of_callers(site);

    summary_.may_split_barrier |= site.scope == Meeting::Block;
    const auto split = divergence.find_split(*instruction.getParent(), site.scope);
    // A GPU does not wait for threads that have left, and lets lanes meet from different branches.
    const bool may_work = split && site.callee == nullptr &&
                          (site.scope == Meeting::Warp || (split->absent_only_leaves && subject_.function.is_kernel));
    const std::string risk = concat(describe(site), " may be reached by only some threads of a ", group);
    if ((!split || may_work) && !must_hold(instruction)) return subject_.doubt(Property::Barriers, risk, instruction);
    std::vector<Note> notes = notes_for(site);
    if (!split) {
      notes.push_back(
          {location_of(*branch),
           concat("this condition may differ between them; move what needs all threads out of it, or agree on it with ",
                  group, "_any()")});
      return subject_.violate(Property::Barriers, concat("in ", name_, ", ", risk), std::move(notes), site.callee);
    }
    notes.insert(notes.begin() + 1, {location_of(*branch), "the branch that splits them"});
    subject_.violate(Property::Barriers,
                     concat("all threads of a ", group, " must reach ", describe(site), " together, but in ", name_,
                            " thread ", split->arriving, " does and thread ", split->absent, " does not"),
                     std::move(notes), site.callee);
  }

  void require_of_callers(const Site& site) {
    if (subject_.function.is_kernel || site.scope <= summary_.meeting) return;
    std::vector<Note> notes = notes_for(site);
    if (subject_.contract.collective) {
      notes.push_back(summary_.meeting_cause);
      return subject_.violate(
          Property::Barriers,
          concat(name_, " is declared 'collective warp', but ", describe(site), " in it needs the whole block"),
          std::move(notes));
    }
    // Under a condition, it binds only the callers that make it true, which is seen once it is inlined into them.
    if (!subject_.is_certain(*site.instruction))
      return subject_.doubt(Property::Barriers, concat(describe(site), " needs all threads on some paths only"),
                            *site.instruction);
    summary_.meeting = site.scope;
    summary_.meeting_cause = notes.back();
  }

  Subject& subject_;
  Summary& summary_;
  std::string name_;
  bool has_block_clause_ = false;
  Note block_cause_;
};

} // namespace

void check_collectives(Subject& subject) { CollectiveChecker(subject).run(); }

} // namespace ferrule::ownership
