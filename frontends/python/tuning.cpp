#include "frontends/python/tuning.hpp"

#include <algorithm>

namespace ferrule {

void record_tuning(Contract& contract, std::string_view option, Integer value) {
  Expression number = Expression::constant(value);
  number.location = contract.location;
  const auto stated = std::ranges::find(contract.options, option, &Constant::name);
  if (stated == contract.options.end())
    contract.options.push_back({std::string(option), number});
  else if (evaluate(stated->value) != value)
    stated->value = number;

  if (option != "num_ctas" || value == 1 || !contract.cluster.empty()) return;
  contract.cluster = {number};
  if (!contract.grid.empty())
    contract.grid.front() = Expression::binary(Operator::Multiply, contract.grid.front(), number);
}

} // namespace ferrule
