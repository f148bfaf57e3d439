#include "linker/proof/limits/limit_set.hpp"

#include "abi/support/text.hpp"

namespace ferrule::proof {
namespace {

/// A longer clause would help no reader, and the launch would pay for it.
constexpr std::size_t max_limits = 32;

/// What a limit gains beyond a power of two is not worth the digits.
Integer rounded(Integer bound) {
  for (const unsigned exponent : {31, 32, 63})
    if (bound > power_of_two(exponent) && bound < power_of_two(exponent) + power_of_two(24))
      return power_of_two(exponent);
  return bound;
}

std::string spell(const std::string& left, const std::string& right, Integer constant) {
  if (left.empty()) return concat(right, " >= ", to_string(-constant));
  if (right.empty()) return concat(left, " <= ", to_string(constant));
  if (constant == 0 || constant == -1) return concat(left, constant == 0 ? " <= " : " < ", right);
  return constant > 0 ? concat(left, " <= ", right, " + ", to_string(constant))
                      : concat(left, " + ", to_string(-constant), " <= ", right);
}

/// The sizes of an optional array are not known to a launch that leaves it out.
std::string unless_absent(const Contract& contract, const std::string& limit) {
  std::set<std::string> tests;
  for_each_name(parse_expression(limit, contract), [&](const Expression& name) {
    std::vector<const Parameter*> arrays;
    for (const auto& [slot, parameter] : llvm::enumerate(contract.parameters)) {
      const auto binds = [&](const Size& size) {
        return name.slot >= contract.parameters.size() && size && size->op == Operator::Name && size->slot == name.slot;
      };
      if (parameter.array && (slot == name.slot || llvm::any_of(parameter.array->extents, binds) ||
                              llvm::any_of(parameter.array->strides, binds)))
        arrays.push_back(&parameter);
    }
    if (!arrays.empty() && llvm::all_of(arrays, [](const Parameter* array) { return array->array->optional; }))
      tests.insert(join(arrays, " && ", [](const Parameter* array) { return concat("!present(", array->name, ')'); }));
  });
  return tests.empty() ? limit : concat('(', join(tests, " || "), " || ", limit, ')');
}

} // namespace

void LimitSet::add(Term inequality) {
  // A size that is a multiple of 16 is 16 times its variable.
  const auto step_of = [&](Term monomial) {
    Integer step = 1;
    for (const Term atom : atoms_of(monomial))
      step *= std::ranges::find(context_.launch.sizes, atom, &Monomial::term)->factor;
    return step;
  };
  Polynomial whole(inequality);
  Integer scale = 1;
  for (const Monomial& part : whole.parts)
    scale *= step_of(part.term) / greatest_common_divisor(scale, step_of(part.term));
  whole = Polynomial(inequality * scale);
  for (Monomial& part : whole.parts) part.factor /= step_of(part.term);
  const Integer divisor = whole.common_factor();
  if (divisor == 0) return;

  std::array<std::vector<std::string>, 2> sides;
  for (const auto& [monomial, factor] : whole.parts) {
    const Integer count = (factor < 0 ? -factor : factor) / divisor;
    if (count > max_integer) return;
    sides[factor < 0 ? 0 : 1].push_back(
        concat(count == 1 ? "" : to_string(count) + " * ",
               join(atoms_of(monomial), " * ", [](Term atom) { return atom->symbol->name; })));
  }
  const Integer constant = std::clamp(rounded(floor_divide(whole.constant, divisor)), min_integer + 1, max_integer);
  Integer& known = constants_.try_emplace({join(sides[0], " + "), join(sides[1], " + ")}, constant).first->second;
  known = std::min(known, constant);
}

void LimitSet::add(const std::string& condition) { conditions_.insert(condition); }

std::vector<std::string> LimitSet::simplified() {
  std::vector<std::string> texts;
  texts.reserve(constants_.size() + conditions_.size());
  for (const auto& [sides, constant] : constants_)
    texts.push_back(unless_absent(context_.launch.contract, spell(sides.first, sides.second, constant)));
  llvm::append_range(texts, conditions_);
  texts.resize(std::min(texts.size(), max_limits));
  std::vector<Term> formulas;
  formulas.reserve(texts.size());
  for (const std::string& text : texts)
    formulas.push_back(context_.launch.holds(parse_expression(text, context_.launch.contract)));
  if (texts.empty() || context_.rules_out(conjunction(context_.terms, formulas))) return {};

  // Lower bounds stand first, and are the last to go.
  for (std::size_t index = texts.size(); index-- > 0;) {
    const Term limit = std::exchange(formulas[index], context_.terms.truth(true));
    if (context_.rules_out(~limit & conjunction(context_.terms, formulas)))
      texts.erase(texts.begin() + static_cast<std::ptrdiff_t>(index));
    else
      formulas[index] = limit;
  }
  return texts;
}

} // namespace ferrule::proof
