#include "linker/proof/drafts/sizes.hpp"

#include <random>

namespace ferrule::proof {
namespace {

using Kind = Node::Kind;

/// One definition may use another.
constexpr int max_definition_depth = 4;

Size combine(Operator op, Size left, Size right) {
  return left && right ? Size(Expression::binary(op, std::move(*left), std::move(*right))) : std::nullopt;
}

} // namespace

Sizes::Sizes(Launch& launch) : launch_(launch), unknown_(launch.terms.variable("?", {1, Range::endless}, on::size)) {
  const Contract& contract = launch.contract;
  for (const Expression& condition : contract.requirements) learn_relation(condition);
  for (const auto& [clause, shape] :
       {std::pair(&contract.block, launch.block_size), {&contract.grid, launch.grid_size}})
    for (const auto& [size, variable] : llvm::zip(*clause, shape))
      if (variable->is_variable() && !is_launch_size(variable)) definitions_.set(variable, launch.value(size));
  for (const Expression& size : llvm::concat<const Expression>(contract.block, contract.grid)) learn_spellings(size);

  // Sizes of very different magnitudes, so that neither of two unrelated ones seems to be the larger.
  std::minstd_rand random; // NOLINT(bugprone-random-generator-seed): a draft must be the same each time
  for (Substitution& sample : samples_) {
    sample.set(unknown_, launch.terms.constant(power_of_two(30)));
    for (const Term size : llvm::map_range(launch.sizes, std::mem_fn(&Monomial::term))) {
      const Integer value = 2 + random() % (random() % 2 == 0 ? 7 : 20'000);
      sample.set(size, launch.terms.constant(std::min(size->range.low + value, size->range.high)));
    }
  }
}

void Sizes::learn_relation(const Expression& condition) {
  if (condition.op == Operator::And)
    for (const Expression& side : condition.operands) learn_relation(side);
  if (condition.op != Operator::Equal || condition.operands[0].op != Operator::Name) return;
  const Polynomial name(launch_.value(condition.operands[0]));
  const Polynomial value(launch_.value(condition.operands[1]));
  // `n == ceil_div(m, 32) * 32` is better known as n.
  if (name.parts.size() != 1 || value.parts.size() != 1 || value.constant != 0 ||
      !llvm::all_of(atoms_of(value.parts.front().term), is_launch_size))
    return;
  definitions_.set(name.parts.front().term, quotient(launch_.terms.sum(value), name.parts.front().factor));
}

void Sizes::learn_spellings(const Expression& expression) {
  for (const Expression& operand : expression.operands) learn_spellings(operand);
  if (!expression.operands.empty()) spellings_.try_emplace(plain(launch_.value(expression)).node(), expression);
}

Term Sizes::plain(Term term) {
  term = without_any_wraps(term);
  for (int depth = 0; depth < max_definition_depth; ++depth) term = definitions_(term);
  Substitution parts;
  for_each_node(term, on::size, [&](Term node) {
    if (node->kind > Kind::Application && !node->is_formula() && is_of_sizes_alone(node)) parts.set(node, hide(node));
  });
  return parts(term);
}

Term Sizes::hide(Term atom) {
  Term& variable = hidden_[atom.node()];
  if (variable) return variable;
  variable = launch_.terms.variable("part", {std::max<Integer>(atom->range.low, 0), Range::endless}, on::size);
  meanings_[variable.node()] = atom;
  for (Substitution& sample : samples_)
    sample.set(variable, launch_.terms.constant(std::max<Integer>(sample(atom).constant().value_or(1), 1)));
  return variable;
}

bool Sizes::seems_at_most(Term first, Term second) {
  return llvm::all_of(samples_, [&](Substitution& sample) { return sample(second - first).constant() >= 0; });
}

Integer Sizes::step_of(Term variable) const {
  const auto size = std::ranges::find(launch_.sizes, variable, &Monomial::term);
  return size != launch_.sizes.end() ? size->factor : 1;
}

Size Sizes::spell(Term term) const {
  Polynomial whole(term);
  std::ranges::sort(whole.parts, {}, [](const Monomial& part) { return std::pair(part.factor < 0, part.term->id); });
  const bool starts_with_constant = whole.parts.empty() || whole.parts.front().factor < 0;
  Size sum = Expression::constant(whole.constant);
  for (const auto& [position, part] : llvm::enumerate(whole.parts)) {
    const Size product = spell_product(part.term, std::max(part.factor, -part.factor));
    sum = position == 0 && !starts_with_constant
              ? product
              : combine(part.factor > 0 ? Operator::Add : Operator::Subtract, sum, product);
  }
  if (starts_with_constant || whole.constant == 0) return sum;
  return combine(whole.constant > 0 ? Operator::Add : Operator::Subtract, sum,
                 Expression::constant(std::max(whole.constant, -whole.constant)));
}

Size Sizes::spell_product(Term product, Integer factor) const {
  Size result;
  for (const auto& [position, atom] : llvm::enumerate(atoms_of(product))) {
    const Integer shared = greatest_common_divisor(factor, step_of(atom));
    factor /= shared;
    Size next = spell_atom(atom);
    if (step_of(atom) != shared) next = combine(Operator::Divide, next, Expression::constant(step_of(atom) / shared));
    result = position == 0 ? next : combine(Operator::Multiply, result, next);
  }
  return factor == 1 ? result : combine(Operator::Multiply, result, Expression::constant(factor));
}

Size Sizes::spell_atom(Term atom) const {
  if (const auto known = spellings_.find(hidden_.lookup_or(atom.node(), atom).node());
      known != spellings_.end() && !meaning(atom)->is_variable())
    return known->second;
  atom = meaning(atom);
  if (const std::optional<Operator> extreme = as_extreme(atom))
    return combine(*extreme, spell(atom->operands[1]), spell(atom->operands[2]));
  switch (atom->kind) {
  case Kind::Quotient: return spell_division(atom->operands[0], launch_.terms.constant(atom->number));
  case Kind::Division: return spell_division(atom->operands[0], atom->operands[1]);
  default: break;
  }
  if (!atom->is_variable()) return std::nullopt;
  if (atom->symbol->name == "device.sm_count") return Expression{.op = Operator::SmCount};
  const std::optional<std::size_t> slot = launch_.contract.find_parameter(atom->symbol->name);
  return slot ? Size(launch_.contract.name_of(*slot)) : std::nullopt;
}

Size Sizes::spell_division(Term dividend, Term divisor) const {
  const Polynomial whole(dividend);
  const Polynomial less(dividend - divisor + 1);
  const bool rounds_up = less.constant == 0 && !less.parts.empty() && less.parts.size() <= whole.parts.size();
  return combine(rounds_up ? Operator::CeilDiv : Operator::Divide, spell(launch_.terms.sum(rounds_up ? less : whole)),
                 spell(divisor));
}

std::optional<Operator> as_extreme(Term atom) {
  if (atom->kind != Kind::Choice) return std::nullopt;
  for (const Term test : {at_most(atom->operands[1], atom->operands[2]), less(atom->operands[1], atom->operands[2])})
    if (atom->operands[0] == test || atom->operands[0] == ~test)
      return atom->operands[0] == test ? Operator::Min : Operator::Max;
  return std::nullopt;
}

} // namespace ferrule::proof
