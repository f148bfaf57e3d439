// The host's values are restated in the kernel's own parameters. For
//
//   kernel<<<dim3((cols + 255) / 256, rows), 256>>>(x, cols, cols * rows);       // (float* x, int n, int total)
//
// `cols` is passed as n, so the grid starts with ceil_div(n, 256). No parameter has `rows`, so the contract gains one
// of that name, which a recipe keeps from the code. The last argument can then be stated too: total == n * rows.
#include "frontends/cuda/launches/clauses.hpp"

#include "abi/support/text.hpp"
#include "frontends/ir/draft.hpp"

#include <set>

namespace ferrule::host {
namespace {

using enum Operator;

bool is_same(const Expression& first, const Expression& second) { return to_string(first) == to_string(second); }
bool is_constant(const Expression& expression, Integer number) {
  return expression.op == Constant && expression.value == number;
}

/// `a + b - 1`, as what is added, and a constant.
void collect_addends(const Expression& sum, std::vector<Expression>& addends, Integer& constant) {
  if (sum.op == Constant) {
    constant += sum.value;
  } else if (sum.op == Add) {
    for (const Expression& side : sum.operands) collect_addends(side, addends, constant);
  } else if (sum.op == Subtract && sum.operands[1].op == Constant) {
    collect_addends(sum.operands[0], addends, constant);
    constant -= sum.operands[1].value;
  } else {
    addends.push_back(sum);
  }
}

/// Recognises `(a + b - 1) / b`, or with `is_followed_by_one` the first part of `(a - 1) / b + 1`.
std::optional<Expression> as_ceil_div(const Expression& division, bool is_followed_by_one) {
  if (division.op != Divide) return std::nullopt;
  const Expression& divisor = division.operands[1];
  std::vector<Expression> addends;
  Integer constant = 0;
  collect_addends(division.operands[0], addends, constant);
  if (!is_followed_by_one && divisor.op == Constant) {
    constant -= divisor.value;
  } else if (!is_followed_by_one) {
    const auto same = llvm::find_if(addends, [&](const Expression& addend) { return is_same(addend, divisor); });
    if (same == addends.end()) return std::nullopt;
    addends.erase(same);
  }
  if (constant != -1 || addends.empty()) return std::nullopt;
  Expression dividend = addends.front();
  for (const Expression& addend : llvm::drop_begin(addends)) dividend = Expression::binary(Add, dividend, addend);
  return Expression::binary(CeilDiv, dividend, divisor);
}

/// Recognises `a < b ? a : b` and its like.
std::optional<Expression> as_extreme(const Expression& choice) {
  const Expression& test = choice.operands[0];
  if (test.op < Less || test.op > GreaterEqual) return std::nullopt;
  for (const std::size_t side : {0, 1})
    if (is_same(test.operands[side], choice.operands[1]) && is_same(test.operands[1 - side], choice.operands[2]))
      return Expression::binary((test.op <= LessEqual) == (side == 0) ? Min : Max, choice.operands[1],
                                choice.operands[2]);
  return std::nullopt;
}

/// As a person would write it. Its operands are so already.
Expression idiomatic(Expression expression) {
  const auto& operands = expression.operands;
  const Operator op = expression.op;
  if (op == Choose) {
    if (operands[0].op == Constant) return operands[operands[0].value != 0 ? 1 : 2];
    return is_same(operands[1], operands[2]) ? operands[1] : as_extreme(expression).value_or(expression);
  }
  if (operands.size() != 2) return expression;
  if (op == Remainder && is_constant(operands[1], 1)) return Expression::constant(0);
  if (is_constant(operands[1], op == Subtract ? 0 : 1) && (op == Subtract || op == Divide || op == CeilDiv))
    return operands[0];
  for (const std::size_t side : {0, 1}) {
    if ((op == Add || op == Multiply) && is_constant(operands[side], op == Add ? 0 : 1)) return operands[1 - side];
    if (op == Add && is_constant(operands[side], 1))
      if (auto rounded = as_ceil_div(operands[1 - side], true)) return std::move(*rounded);
  }
  return as_ceil_div(expression, false).value_or(expression);
}

class ClauseWriter {
public:
  ClauseWriter(Contract& contract, const Launch& launch, const Values& values)
      : contract_(contract), launch_(launch), values_(values) {
    for (const auto& [parameter, argument] : llvm::zip(contract.parameters, launch.arguments))
      if (is_number(parameter) && !argument->constant()) parameters_.try_emplace(argument->key, parameter.name);
  }

  void run() {
    const Recipe own = contract_.effective_recipe();
    contract_.block = shape(launch_.block, "block");
    contract_.grid = shape(launch_.grid, "grid");
    if (const Expression shared = size(launch_.shared, "shared_bytes"); !is_constant(shared, 0))
      contract_.shared = shared;
    contract_.is_cooperative = launch_.is_cooperative;
    if (contract_.parameters.size() > own.size()) contract_.recipe = own;
    for (const Value condition : launch_.conditions) require(condition->expression);
    for (std::size_t slot = 0; slot < own.size(); ++slot) describe_argument(slot);
  }

private:
  enum class Adds : bool { Nothing, Parameters };

  static bool is_number(const Parameter& parameter) {
    return !parameter.array && (parameter.type.is_integer() || parameter.type.is(ScalarClass::Boolean));
  }
  static Expression name(const std::string& text) { return {.op = Name, .name = text}; }

  std::vector<Expression> shape(const std::array<Value, 3>& sizes, const std::string& role) {
    std::vector<Expression> clause;
    for (const auto& [axis, each] : llvm::zip(llvm::StringRef("xyz"), sizes))
      clause.push_back(size(each, concat(role, '_', axis)));
    while (clause.size() > 1 && is_constant(clause.back(), 1)) clause.pop_back();
    return clause;
  }

  Expression size(Value value, const std::string& role) {
    // A dry run, so that a try that fails halfway leaves no parameters behind.
    Contract scratch = contract_;
    ClauseWriter trial(scratch, launch_, values_);
    trial.parameters_ = parameters_;
    const std::optional<Expression> restated = trial.restate(value->expression, Adds::Parameters);
    if (!restated) return add_parameter(value->expression, role);
    for_each_name(*restated, [&](const Expression& used) {
      if (contract_.find_parameter(used.name)) return;
      contract_.parameters.push_back({used.name, Type::of(Scalar::I64)});
      for (const auto& entry : trial.parameters_)
        if (entry.second == used.name) parameters_.insert(entry);
    });
    return *restated;
  }

  Expression add_parameter(const Expression& value, std::string wanted) {
    while (contract_.find_parameter(wanted)) wanted += '_';
    contract_.parameters.push_back({wanted, Type::of(Scalar::I64)});
    return name(parameters_[to_string(value)] = wanted);
  }

  /// An unknown that is no argument becomes a parameter, or else the innermost part around it that has a name does.
  std::optional<Expression> restate(const Expression& value, Adds adds) {
    if (const auto known = parameters_.find(to_string(value)); known != parameters_.end()) return name(known->second);
    if (std::optional<Expression> restated = restate_parts(value, adds)) return restated;
    const std::string variable = adds == Adds::Parameters ? identifier(values_.name_of(value), "") : "";
    return variable.empty() ? std::nullopt : std::optional(add_parameter(value, variable));
  }

  std::optional<Expression> restate_parts(const Expression& value, Adds adds) {
    Expression result{.op = value.op, .value = value.value};
    for (const Expression& operand : value.operands) {
      const bool is_test = value.op == Choose && result.operands.empty();
      std::optional<Expression> restated = restate(operand, is_test ? Adds::Nothing : adds);
      // Of two shapes between which the arguments do not decide, either is one that the host launches.
      if (!restated && is_test && adds == Adds::Parameters)
        return restate(value.operands[values_.known_value(operand) == 0 ? 2 : 1], adds);
      if (!restated) return std::nullopt;
      result.operands.push_back(std::move(*restated));
    }
    const auto is_fixed = [](const Expression& operand) { return operand.op == Constant; };
    if (value.op == SmCount || !llvm::all_of(result.operands, is_fixed)) return idiomatic(std::move(result));
    const std::optional<Integer> number = values_.known_value(value.op == Name ? value : result);
    return number ? std::optional(Expression::constant(*number)) : std::nullopt;
  }

  void require(const Expression& condition) {
    if (condition.op == And) {
      for (const Expression& side : condition.operands) require(side);
    } else if (const std::optional<Expression> restated = restate(condition, Adds::Nothing)) {
      add_requirement(*restated);
    }
  }

  void add_requirement(const Expression& condition) {
    if (condition.op != Constant && required_.insert(to_string(condition)).second)
      contract_.requirements.push_back(condition);
  }

  void describe_argument(std::size_t slot) {
    Parameter& parameter = contract_.parameters[slot];
    const Value argument = launch_.arguments[slot];
    if (parameter.array && argument->constant()) {
      parameter.array->optional = true;
    } else if (parameter.array) {
      for (std::size_t earlier = 0; earlier < slot; ++earlier)
        if (contract_.parameters[earlier].array && launch_.arguments[earlier]->key == argument->key)
          contract_.inplace.push_back({name(parameter.name), name(contract_.parameters[earlier].name)});
    } else if (is_number(parameter)) {
      const Expression own = name(parameter.name);
      const auto first = parameters_.find(argument->key);
      const bool is_first = first != parameters_.end() && first->second == parameter.name;
      const std::optional<Expression> value =
          is_first ? restate_parts(argument->expression, Adds::Nothing) : restate(argument->expression, Adds::Nothing);
      // The `n` of `const int n = 1 << 20` is an example, and the contract is for any.
      if (!value || (is_first && value->op == Constant)) return;
      if (!parameter.type.is(ScalarClass::Boolean) || value->op != Constant)
        add_requirement(Expression::binary(Equal, own, *value));
      else
        add_requirement(value->value != 0 ? own : Expression{.op = Not, .operands = {own}});
    }
  }

  Contract& contract_;
  const Launch& launch_;
  const Values& values_;
  /// By the key of the value that each gets.
  std::map<std::string, std::string> parameters_;
  std::set<std::string> required_;
};

} // namespace

void add_launch_clauses(Contract& contract, const Launch& launch, const Values& values) {
  ClauseWriter(contract, launch, values).run();
}

} // namespace ferrule::host
