#include "linker/proof/thread_tables.hpp"

#include "frontends/ir/opcodes.hpp"

namespace ferrule::proof {
namespace {

using Kind = Node::Kind;

/// Of all tables together.
constexpr std::size_t max_entries = 20'000'000;

Integer evaluate(const Node& node, llvm::ArrayRef<Integer> operands) {
  Integer result = node.kind == Kind::Sum ? node.number : 1;
  switch (node.kind) {
  case Kind::Sum:
    for (const auto& [operand, factor] : llvm::zip(operands, node.factors)) result += operand * factor;
    return result;
  case Kind::Quotient:
  case Kind::Wrap: return floor_divide(operands[0], node.number);
  case Kind::BitAnd: return operands[0] & operands[1];
  case Kind::Choice: return operands[operands[0] != 0 ? 1 : 2];
  case Kind::NonNegative: return operands[0] >= 0 ? 1 : 0;
  case Kind::Zero:
  case Kind::Not: return operands[0] == 0 ? 1 : 0;
  default: break;
  }
  for (const Integer operand : operands) result *= operand;
  return result;
}

} // namespace

ThreadTables::ThreadTables(const Launch& launch, const Triple& size) : size_(size) {
  const auto count = (size[0] * size[1] * size[2]).constant();
  if (!count || *count < 1 || *count > max_block_threads) return;
  threads_ = static_cast<std::size_t>(*count);
  Integer step = 1;
  for (const auto& [index, extent] : llvm::zip(launch.thread, size)) {
    if (index.constant()) continue;
    Table& table = tables_[index.node()].emplace();
    for (std::size_t thread = 0; thread < threads_; ++thread) table.push_back(thread / step % *extent.constant());
    step *= *extent.constant();
  }
}

const ThreadTables::Table* ThreadTables::of(Term term) {
  if (threads_ == 0 || (term->sources & ~on::thread) != 0) return nullptr;
  auto known = tables_.find(term.node());
  if (known == tables_.end()) known = tables_.emplace(term.node(), compute(term)).first;
  return known->second ? &*known->second : nullptr;
}

std::optional<ThreadTables::Table> ThreadTables::compute(Term term) {
  if (term->kind == Kind::Application || term->kind == Kind::Division || tables_.size() * threads_ > max_entries ||
      !term->range.lies_in({-power_of_two(100), power_of_two(100)}))
    return std::nullopt;
  llvm::SmallVector<const Table*> inputs;
  for (const Term operand : term->operands)
    if (inputs.emplace_back(of(operand)) == nullptr) return std::nullopt;
  Table table(threads_);
  llvm::SmallVector<Integer> operands(inputs.size());
  for (std::size_t thread = 0; thread < threads_; ++thread) {
    for (auto&& [operand, input] : llvm::zip(operands, inputs)) operand = (*input)[thread];
    table[thread] = evaluate(*term.node(), operands);
  }
  return table;
}

Triple ThreadTables::index_of(Term rank) const {
  const Integer across = size_[0].constant().value_or(1);
  const Integer down = size_[1].constant().value_or(1);
  if (across == static_cast<Integer>(threads_)) return {rank, rank->pool->constant(0), rank->pool->constant(0)};
  return {remainder(rank, across), remainder(quotient(rank, across), down), quotient(rank, across * down)};
}

llvm::BitVector ThreadTables::possibly(Term formula) {
  if (!formula.depends_on(on::thread)) return llvm::BitVector(threads_, !formula.is_false());
  if (const auto known = possible_.find(formula.node()); known != possible_.end()) return known->second;
  llvm::BitVector passes(threads_, true);
  if (formula->kind == Kind::And) {
    for (const Term part : formula->operands) passes &= possibly(part);
  } else if (formula->kind == Kind::Not && formula->operands[0]->kind == Kind::And) {
    passes.reset();
    for (const Term part : formula->operands[0]->operands) passes |= possibly(~part);
  } else if (const Table* table = of(formula)) {
    for (std::size_t thread = 0; thread < threads_; ++thread) passes[thread] = (*table)[thread] != 0;
  }
  return possible_[formula.node()] = passes;
}

llvm::BitVector widened(llvm::BitVector threads, unsigned group) {
  for (unsigned first = 0; first < threads.size(); first += group) {
    const unsigned end = std::min<unsigned>(first + group, threads.size());
    if (threads.find_first_in(first, end) >= 0) threads.set(first, end);
  }
  return threads;
}

Term is_among(const llvm::BitVector& threads, Term rank) {
  const auto is_in_runs = [](const llvm::BitVector& set, Term number) {
    Term holds = number->pool->truth(false);
    for (int first = set.find_first(); first >= 0;) {
      const int end = set.find_next_unset(first);
      holds |= within(number, {first, (end < 0 ? static_cast<int>(set.size()) : end) - 1});
      first = end < 0 ? end : set.find_next(end);
    }
    return holds;
  };
  if (threads.all()) return rank->pool->truth(true);
  // Most sets have the same lanes in each of their warps.
  std::map<std::uint32_t, llvm::BitVector> warps_by_lanes;
  const unsigned warps = llvm::divideCeil(threads.size(), warp_size);
  for (unsigned warp = 0; warp < warps; ++warp) {
    std::uint32_t lanes = 0;
    for (unsigned lane = 0; lane < warp_size && warp * warp_size + lane < threads.size(); ++lane)
      lanes |= static_cast<std::uint32_t>(threads[warp * warp_size + lane]) << lane;
    if (lanes != 0) warps_by_lanes.try_emplace(lanes, warps).first->second.set(warp);
  }
  Term holds = rank->pool->truth(false);
  for (const auto& [mask, members] : warps_by_lanes) {
    llvm::BitVector lanes(warp_size);
    lanes.setBitsInMask(&mask, 1);
    holds |= is_in_runs(members, quotient(rank, warp_size)) & is_in_runs(lanes, remainder(rank, warp_size));
  }
  return holds;
}

} // namespace ferrule::proof
