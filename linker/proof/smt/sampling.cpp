// The variables get values one by one, the sizes first, and each conjunct is tested as soon as it has all of its own.
// A value is small, or at the end of its range, or just where some comparison flips. The last kind solves equations
// such as `stride == cols`, and finds the last block, the last row and the last iteration, where most faults are.
#include "linker/proof/smt/sampling.hpp"

#include <llvm/ADT/STLExtras.h>

#include <random>

namespace ferrule::proof {
namespace {

using Kind = Node::Kind;

constexpr unsigned tries_per_variable = 5;
/// The search starts afresh after so many values for each variable, since the sizes may have been hopeless.
constexpr unsigned tries_per_start = 6;
constexpr Integer page = 4096;

class Sampler {
public:
  // NOLINTNEXTLINE(bugprone-random-generator-seed): a verdict must not depend on chance
  Sampler(Term formula, llvm::ArrayRef<Term> wanted, Sampling sampling) : sampling_(sampling) {
    std::vector<const Node*> nodes;
    const auto collect = [&](const auto& self, Term term) -> void {
      if (!places_.try_emplace(term.node()).second) return;
      if (term->symbol == nullptr || term->symbol->is_function)
        for (const Term operand : term->operands) self(self, operand);
      places_[term.node()] = nodes.size();
      nodes.push_back(term.node());
    };
    collect(collect, formula);
    for (const Term variable : wanted) collect(collect, variable);

    std::vector<const Node*> variables;
    llvm::copy_if(nodes, std::back_inserter(variables), is_free);
    std::ranges::sort(variables, {}, [](const Node* node) {
      return std::pair((node->sources & on::size) == 0 || !node->is_variable(), node->id);
    });
    levels_.resize(variables.size() + 1);
    entries_.resize(nodes.size());
    for (const auto& [level, variable] : llvm::enumerate(variables)) {
      entries_[places_[variable]].level = level + 1;
      levels_[level + 1].variable = places_[variable];
    }
    for (auto&& [place, node, entry] : llvm::enumerate(nodes, entries_)) {
      entry.node = node;
      if (is_free(node)) continue;
      for (const Term operand : node->operands) {
        entry.operands.push_back(places_[operand.node()]);
        entry.level = std::max(entry.level, entries_[entry.operands.back()].level);
      }
      levels_[entry.level].computed.push_back(place);
      if (node->kind == Kind::NonNegative || node->kind == Kind::Zero)
        levels_[entry.level].compared.push_back(entry.operands[0]);
    }
    for (const Term conjunct : conjuncts(formula)) {
      const Entry& entry = entries_[places_[conjunct.node()]];
      levels_[entry.level].required.push_back(places_[conjunct.node()]);
      if (conjunct->kind == Kind::Zero) levels_[entry.level].equation = entry.operands[0];
    }
  }

  bool run() {
    if (!evaluate(levels_[0]) || !holds(levels_[0])) return false;
    const unsigned most_bits = llvm::bit_width(static_cast<std::uint64_t>(sampling_.largest_size));
    for (unsigned start = 0; sampling_.work > 0; ++start) {
      size_bits_ = most_bits <= 12 || start % 2 == 0 ? std::min(most_bits, 1 + pick(12)) : 8 + pick(most_bits - 7);
      tries_left_ = tries_per_start * levels_.size();
      if (assign(1)) return true;
    }
    return false;
  }

  Integer value(Term term) const { return entries_[places_.lookup(term.node())].value; }

private:
  struct Entry {
    const Node* node = nullptr;
    llvm::SmallVector<unsigned, 4> operands;
    /// That of the last variable that it needs.
    unsigned level = 0;
    Integer value = 0;
  };

  /// A variable, and by their places the nodes for which it is the last.
  struct Level {
    unsigned variable = 0;
    std::vector<unsigned> computed;
    std::vector<unsigned> compared;
    std::vector<unsigned> required;
    std::optional<unsigned> equation;
  };

  static bool is_free(const Node* node) {
    return node->is_variable() || (node->symbol != nullptr && !node->symbol->is_function);
  }

  unsigned pick(std::size_t count) { return random_() % count; }
  Integer up_to(Integer most) { return most <= 0 ? 0 : Integer{random_()} % (most + 1); }

  bool assign(std::size_t index) {
    if (index == levels_.size()) return true;
    const Level& level = levels_[index];
    for (unsigned attempt = 0, descents = 0; attempt < tries_per_variable && descents < 2 && tries_left_ > 0;
         ++attempt) {
      --tries_left_;
      if (!set(level, propose(level)) || !holds(level)) continue;
      if (assign(index + 1)) return true;
      ++descents;
    }
    return false;
  }

  Integer propose(const Level& level) {
    const Node& variable = *entries_[level.variable].node;
    const auto clamped = [&](Integer value) { return std::clamp(value, variable.range.low, variable.range.high); };
    if ((variable.sources & on::address) != 0 && variable.is_variable()) return clamped(page * (1 + pick(8)));
    const bool is_size = (variable.sources & on::size) != 0 && variable.is_variable();
    Integer guess = 1 + up_to(power_of_two(pick(2) == 0 ? size_bits_ : pick(size_bits_ + 1)) - 1);
    if (!is_size)
      guess = std::array{Integer{0}, up_to(3), guess, up_to(std::min<Integer>(variable.range.high, 1023))}[pick(4)];
    guess = clamped(guess);
    if (!level.equation && (level.compared.empty() || pick(is_size ? 6 : 2) != 0)) return guess;

    // Where the line through two neighbouring values meets zero.
    const Entry& compared = entries_[level.equation ? *level.equation : level.compared[pick(level.compared.size())]];
    if (guess == variable.range.high) --guess;
    if (!set(level, guess)) return guess;
    const Integer first = compared.value;
    if (!set(level, guess + 1) || compared.value == first) return guess;
    const Integer root = guess + floor_divide(-first, compared.value - first);
    if (level.equation) return clamped(root);
    if (is_size && root > sampling_.largest_size) return guess;
    return clamped(pick(4) == 0 && !is_size ? up_to(root) : root - 1 + pick(3));
  }

  bool set(const Level& level, Integer value) {
    entries_[level.variable].value = value;
    return evaluate(level);
  }

  bool holds(const Level& level) const {
    return llvm::all_of(level.required, [&](unsigned place) { return entries_[place].value != 0; });
  }

  /// False if a value is too large.
  bool evaluate(const Level& level) {
    sampling_.work -= std::ssize(level.computed) + 4;
    return llvm::all_of(level.computed, [&](unsigned place) { return compute(entries_[place]); });
  }

  bool compute(Entry& entry) {
    const Node& node = *entry.node;
    const auto operand = [&](std::size_t index) { return entries_[entry.operands[index]].value; };
    const auto multiply = [](Integer a, Integer b, Integer& product) {
      return !__builtin_mul_overflow(a, b, &product) && product < power_of_two(110) && product > -power_of_two(110);
    };
    Integer& value = entry.value;
    value = node.kind == Kind::Sum ? node.number : 1;
    switch (node.kind) {
    case Kind::Sum:
      for (const auto& [index, factor] : llvm::enumerate(node.factors)) {
        Integer part = 0;
        if (!multiply(operand(index), factor, part)) return false;
        value += part;
      }
      return true;
    case Kind::Product:
    case Kind::And:
      return llvm::all_of(entry.operands,
                          [&](unsigned place) { return multiply(value, entries_[place].value, value); });
    // Each function is a small constant, so equal arguments give equal results.
    case Kind::Application:
      value = std::clamp<Integer>(size_bits_ % 3, node.symbol->range.low, node.symbol->range.high);
      break;
    case Kind::Quotient:
    case Kind::Wrap: value = floor_divide(operand(0), node.number); break;
    case Kind::Division: value = operand(1) > 0 ? operand(0) / operand(1) : 0; break;
    case Kind::BitAnd: value = operand(0) & operand(1); break;
    case Kind::Choice: value = operand(operand(0) != 0 ? 1 : 2); break;
    case Kind::NonNegative: value = operand(0) >= 0 ? 1 : 0; break;
    case Kind::Zero:
    case Kind::Not: value = operand(0) == 0 ? 1 : 0; break;
    }
    return true;
  }

  Sampling sampling_;
  llvm::DenseMap<const Node*, unsigned> places_;
  /// Operands come first.
  std::vector<Entry> entries_;
  /// The first has no variable.
  std::vector<Level> levels_;
  std::mt19937_64 random_;
  unsigned size_bits_ = 0;
  std::size_t tries_left_ = 0;
};

} // namespace

std::optional<std::vector<Integer>> find_sample(Term formula, llvm::ArrayRef<Term> variables, Sampling sampling) {
  Sampler sampler(formula, variables, sampling);
  if (!sampler.run()) return std::nullopt;
  std::vector<Integer> values;
  for (const Term variable : variables) values.push_back(sampler.value(variable));
  return values;
}

} // namespace ferrule::proof
