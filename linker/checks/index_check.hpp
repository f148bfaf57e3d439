// A cheap test that stands in for the check of an access, where it passes.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace ferrule {

/// The prover has shown that the access is in bounds and aligned if each of some integers lies in a range. Those are
/// often known before a loop, as `row` is in `for (k...) a[row * cols + k]`. An instruction is named by its position
/// in the function, and each one here dominates the access.
struct IndexCheck {
  struct Index {
    unsigned instruction;
    /// It is at least zero, and less than this expression of the contract's.
    std::string bound;
  };
  /// A truth value, and the one that it has whenever the access is made.
  struct Mask {
    unsigned instruction;
    bool is_true;
  };

  unsigned instruction;
  unsigned part;
  std::vector<Index> indices;
  /// The indices need not be in range where the access is masked off, as that of a padded row is.
  std::optional<Mask> mask;
};

} // namespace ferrule
