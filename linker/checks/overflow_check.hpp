// A test that an access's offset has not overflowed. The access is made only where it holds.
#pragma once

#include "abi/expression.hpp"

#include <vector>

namespace ferrule {

/// A formula in exact integers, as steps that each use earlier ones. The last is its truth value. An instruction is
/// named by its position in the function.
struct OverflowCheck {
  struct Step {
    enum class Kind : std::uint8_t {
      Constant,
      /// The contract's expression `size`.
      Size,
      /// The value of instruction `number`, which dominates the access.
      Signed,
      Unsigned,
      /// How often the loop whose header starts with instruction `number` has repeated.
      Iteration,
      /// The Operator `number`, applied to `operands`.
      Operation,
    };
    Kind kind = Kind::Constant;
    std::int64_t number = 0;
    std::vector<unsigned> operands;
    std::string size;
  };

  unsigned instruction;
  unsigned part;
  std::vector<Step> steps;
};

} // namespace ferrule
