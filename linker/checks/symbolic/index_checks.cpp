// Moves the check of an access from its address to its indices. In the main loop of a mixture-of-experts matmul,
//
//   row = slots[...] / 2;
//   for (k = 0; k < cols; k += 64)
//     if (slot is no padding) copy(a + row * cols + k + lane);
//
// the address changes in each iteration, but all that is not known of it is `row`. The offset is split by the array's
// axes, and an index that the prover has no hold on is matched with an integer that the kernel computes on the way to
// the address. Then the solver is asked whether the access is in bounds if `0 <= row < extent(a, 0)`. If so, one
// comparison before the loop can replace all the checks in it.
//
// The same serves for an index whose arithmetic is too hard, such as a program id that has been regrouped with `/` and
// `%`. The kernel is then executed again with that integer opaque, so that the solver does not see how it was made.
#include "abi/support/text.hpp"
#include "linker/checks/symbolic/checks.hpp"
#include "linker/proof/executor.hpp"
#include "linker/proof/smt/machine.hpp"

#include <llvm/Analysis/LoopInfo.h>
#include <llvm/Analysis/ScalarEvolution.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>

namespace ferrule::proof {
namespace {

using llvm::Instruction;

/// Of the instructions that are searched for one access.
constexpr std::size_t max_slice = 256;
/// An index may be the checked integer times a constant, plus up to this much.
constexpr Integer max_slack = power_of_two(20);
constexpr Sources unforeseen = on::input | on::memory | on::atomic | on::unmodelled;

struct Index {
  const Instruction* integer;
  std::string bound;
};

/// A check that has yet to be proved.
struct Proposal {
  const SymbolicAccess* access;
  std::vector<Index> indices;
};

class IndexCheckFinder {
public:
  IndexCheckFinder(ProofContext& context, const Trace& trace)
      : context_(context), trace_(trace), function_(context.function.ir),
        loops_(context.function.analyses.getResult<llvm::LoopAnalysis>(function_)),
        dominators_(context.function.analyses.getResult<llvm::DominatorTreeAnalysis>(function_)) {
    for (const Instruction& instruction : llvm::instructions(function_))
      positions_.try_emplace(&instruction, positions_.size());
  }

  void run(llvm::ArrayRef<SymbolicAccess> open, std::vector<IndexCheck>& checks) {
    llvm::DenseSet<std::pair<const Instruction*, unsigned>> seen;
    std::vector<Proposal> proposals;
    for (const SymbolicAccess& access : open)
      if (access.region != nullptr && access.region->layout && !is_better_merged(access) &&
          seen.insert({access.instruction, access.part}).second)
        proposals.push_back({&access, propose(access)});

    const auto keep_proved = [&](const Trace& trace, auto is_wanted) {
      std::erase_if(proposals, [&](const Proposal& proposal) {
        if (!is_wanted(proposal) || !is_sufficient(proposal, trace)) return false;
        checks.push_back(describe(proposal));
        return true;
      });
    };
    keep_proved(trace_, [](const Proposal& proposal) {
      return !proposal.indices.empty() && !has_node(proposal.access->offset, Node::Kind::Division);
    });
    Instructions opaque;
    for (const Proposal& proposal : proposals) {
      for (const Index& index : proposal.indices) {
        opaque.insert(index.integer);
        // The solver would spend its budget on them to no purpose.
        for (const Instruction* source : integers_behind(index.integer, *proposal.access->instruction))
          if (source->isIntDivRem() && !llvm::isa<llvm::Constant>(source->getOperand(1))) opaque.insert(source);
      }
    }
    if (opaque.empty()) return;
    const Trace simpler = execute(context_, {opaque});
    context_.solver.begin(context_.launch.facts);
    // An access may now need no index, if it was only the budget that had run out.
    keep_proved(simpler, [](const Proposal&) { return true; });
  }

private:
  /// A loop with a constant count will be unrolled, and the address checks of its dense accesses then merged.
  bool is_better_merged(const SymbolicAccess& access) const {
    const llvm::Loop* loop = loops_.getLoopFor(access.instruction->getParent());
    const std::optional<std::size_t> slot = access.region->slot;
    return loop != nullptr && llvm::isa<llvm::LoadInst, llvm::StoreInst, llvm::MemCpyInst>(access.instruction) &&
           (!slot || context_.launch.contract.parameters[*slot].array->strides.empty()) &&
           context_.function.analyses.getResult<llvm::ScalarEvolutionAnalysis>(function_).getSmallConstantTripCount(
               loop) != 0;
  }

  /// The integers that go into `roots`, and whose words in the trace are those that they have at the access.
  std::vector<const Instruction*> integers_behind(llvm::ArrayRef<const llvm::Value*> roots,
                                                  const Instruction& access) const {
    llvm::SetVector<const llvm::Value*> slice(roots.begin(), roots.end());
    std::vector<const Instruction*> found;
    for (std::size_t next = 0; next < std::min(slice.size(), max_slice); ++next) {
      const auto* instruction = llvm::dyn_cast_or_null<Instruction>(slice[next]);
      if (instruction == nullptr) continue;
      const llvm::Loop* loop = loops_.getLoopFor(instruction->getParent());
      if (trace_.integers.lookup(instruction) && dominators_.dominates(instruction, &access) &&
          (loop == nullptr || loop->contains(&access)))
        found.push_back(instruction);
      if (effects_of(*instruction).accesses.empty()) slice.insert_range(instruction->operand_values());
    }
    return found;
  }

  static Term number_of(const Instruction& integer, const Trace& trace) {
    const Term word = trace.integers.lookup(&integer);
    return word ? as_signed(word, integer.getType()->getIntegerBitWidth()) : Term();
  }

  /// In the units of that axis of the declared layout. Empty if no expression gives it.
  std::string spell_extent(const Region& region, const Layout& layout, std::size_t axis) const {
    if (const auto constant = layout.axes[axis].extent.constant()) return to_string(*constant);
    const Contract& contract = context_.launch.contract;
    if (!region.slot) return contract.shared ? concat('(', to_string(*contract.shared), ')') : "";
    const std::string extent = concat("extent(", contract.parameters[*region.slot].name, ", ", axis, ')');
    return axis + 1 == layout.axes.size() ? concat(region.element, " * ", extent) : extent;
  }

  std::vector<Index> propose(const SymbolicAccess& access) {
    const Layout layout = context_.launch.declared_layout(*access.region);
    const std::vector<const Instruction*> integers = integers_behind(
        context_.function.effects(*access.instruction).accesses[access.part].address, *access.instruction);
    std::vector<Index> indices;
    for (const auto& [axis, index] : llvm::enumerate(layout.indices(without_any_wraps(access.offset)))) {
      if (!index.depends_on(unforeseen) && !has_node(index, Node::Kind::Division)) continue;
      const Integer width = axis + 1 == layout.axes.size() ? access.bytes->range.high : 1;
      const std::string extent = spell_extent(*access.region, layout, axis);
      if (auto found = !extent.empty() && width < max_slack ? match(index, width, extent, integers) : std::nullopt)
        indices.push_back(std::move(*found));
    }
    // The check of a vector's address is as cheap as that of its index, unless the index stays the same in a loop.
    const auto is_hoisted = [&](const Index& index) {
      return depth_of(*index.integer) < depth_of(*access.instruction);
    };
    return layout.axes.size() > 1 || llvm::all_of(indices, is_hoisted) ? indices : std::vector<Index>();
  }

  unsigned depth_of(const Instruction& instruction) const { return loops_.getLoopDepth(instruction.getParent()); }

  /// The outermost integer, and of those the closest, for which `index` is `factor * integer + slack`.
  std::optional<Index> match(Term index, Integer width, const std::string& extent,
                             llvm::ArrayRef<const Instruction*> integers) {
    const Polynomial whole(index);
    const auto spread = [](const Monomial& part) { return part.term->range.high - part.term->range.low; };
    const Monomial widest = *std::ranges::max_element(whole.parts, {}, spread);
    std::optional<Index> best;
    std::tuple<unsigned, Integer, unsigned> best_cost;
    for (const Instruction* integer : integers) {
      const unsigned bits = integer->getType()->getIntegerBitWidth();
      if (bits == 1) continue;
      const Term number = without_any_wraps(trace_.integers.lookup(integer));
      const Polynomial own(number);
      const auto* part = std::ranges::find(own.parts, widest.term, &Monomial::term);
      if (part == own.parts.end() || widest.factor % part->factor != 0) continue;
      const Integer factor = widest.factor / part->factor;
      const Range slack = (index - number * factor)->range;
      if (factor < 1 || factor > max_extent || !slack.lies_in({0, max_slack})) continue;
      const std::tuple cost(depth_of(*integer), slack.high - slack.low, bits);
      if (best && cost >= best_cost) continue;
      std::string bound = extent;
      if (const Integer room = slack.high + width - 1; room != 0)
        bound = concat("max(", bound, " - ", to_string(room), ", 0)");
      if (factor != 1) bound = concat("ceil_div(", bound, ", ", to_string(factor), ')');
      if (bits <= 32) bound = concat("min(", bound, ", ", to_string(power_of_two(31) - 1), ')');
      best = {integer, bound};
      best_cost = cost;
    }
    return best;
  }

  /// Whether the access is in bounds and aligned, each time that it is made with its indices in range.
  bool is_sufficient(const Proposal& proposal, const Trace& trace) {
    Launch& launch = context_.launch;
    const auto is_it = [&](const SymbolicAccess& other) {
      return other.instruction == proposal.access->instruction && other.part == proposal.access->part;
    };
    const Region& region = *proposal.access->region;
    unsigned& failures = failures_[{&trace, &region}];
    if (failures >= max_failures || llvm::none_of(trace.accesses, is_it)) return false;
    Term in_range = context_.terms.truth(true);
    for (const Index& index : proposal.indices) {
      const Term number = number_of(*index.integer, trace);
      if (!number) return false;
      in_range &= non_negative(number) & less(number, launch.value(parse_expression(index.bound, launch.contract)));
    }
    const auto is_aligned = [&](const SymbolicAccess& access) {
      return access.region == &region &&
             context_.rules_out(access.path_condition & ~BoundsConditions(context_, trace_).aligned(access).holds);
    };
    const auto is_inside = [&](const SymbolicAccess& access) {
      const Term path_condition = access.path_condition & in_range;
      return access.region == &region &&
             is_inside_on_each_axis(context_, access, context_.simplified(access.offset, path_condition),
                                    path_condition);
    };
    // An opaque integer no longer shows what it is a multiple of.
    const bool holds = llvm::all_of(llvm::make_filter_range(trace_.accesses, is_it), is_aligned) &&
                       llvm::all_of(llvm::make_filter_range(trace.accesses, is_it), is_inside);
    failures += holds ? 0 : 1;
    return holds;
  }

  /// A test of the same data as the indices are made of, which decides whether the access is made.
  std::optional<IndexCheck::Mask> find_mask(const Proposal& proposal) {
    const SymbolicAccess& access = *proposal.access;
    const auto is_it = [&](const SymbolicAccess& other) {
      return other.instruction == access.instruction && other.part == access.part;
    };
    if (proposal.indices.empty() || llvm::count_if(trace_.accesses, is_it) != 1) return std::nullopt;
    llvm::SmallPtrSet<const Node*, 4> data;
    unsigned depth = 0;
    for (const Index& index : proposal.indices) {
      depth = std::max(depth, depth_of(*index.integer));
      for_each_node(trace_.integers.lookup(index.integer), unforeseen, [&](Term node) { data.insert(node.node()); });
    }
    const MemoryAccess operands = context_.function.effects(*access.instruction).accesses[access.part];
    const llvm::BasicBlock* before = access.instruction->getParent()->getSinglePredecessor();
    for (const Instruction* flag :
         integers_behind({operands.length, operands.is_skipped, before != nullptr ? before->getTerminator() : nullptr},
                         *access.instruction)) {
      if (!flag->getType()->isIntegerTy(1) || depth_of(*flag) > depth) continue;
      const Term is_true = ~is_zero(trace_.integers.lookup(flag));
      bool is_related = false;
      for_each_node(is_true, unforeseen, [&](Term node) { is_related |= data.contains(node.node()); });
      for (const bool value : {true, false})
        if (is_related && context_.rules_out(value ? ~is_true : is_true, access.path_condition, Lemmas::Few))
          return IndexCheck::Mask{positions_.at(flag), value};
    }
    return std::nullopt;
  }

  IndexCheck describe(const Proposal& proposal) {
    IndexCheck check{positions_.at(proposal.access->instruction), proposal.access->part, {}, find_mask(proposal)};
    for (const Index& index : proposal.indices) check.indices.push_back({positions_.at(index.integer), index.bound});
    return check;
  }

  ProofContext& context_;
  const Trace& trace_;
  llvm::Function& function_;
  const llvm::LoopInfo& loops_;
  const llvm::DominatorTree& dominators_;
  llvm::DenseMap<const Instruction*, unsigned> positions_;
  std::map<std::pair<const Trace*, const Region*>, unsigned> failures_;
};

} // namespace

std::vector<IndexCheck> find_index_checks(ProofContext& context, const Trace& trace,
                                          llvm::ArrayRef<SymbolicAccess> open) {
  std::vector<IndexCheck> checks;
  context.solver.begin(context.launch.facts);
  try {
    IndexCheckFinder(context, trace).run(open, checks);
  } catch (const Undecided&) {
    // Those found so far are proved, and the rest can do without.
    return checks;
  }
  return checks;
}

} // namespace ferrule::proof
