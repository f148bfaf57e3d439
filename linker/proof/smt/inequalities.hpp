// Proves that a polynomial is not negative, from others that are known not to be, without a solver.
#pragma once

#include "linker/proof/smt/sparse.hpp"

namespace ferrule::proof {

/// Polynomials over integers, each of which is at least zero.
class InequalitySystem {
public:
  /// One of the values that an unknown may have, and what holds when it does.
  struct Case {
    Sparse value;
    llvm::SmallVector<Sparse, 1> conditions;
  };

  /// It takes what it does from `work_left`, and proves nothing once that is spent.
  explicit InequalitySystem(std::int64_t& work_left) : work_left_(work_left), unknowns_(1), ranges_(1) {}

  static constexpr std::size_t max_unknowns = 255;
  std::size_t size() const { return unknowns_.size() - 1; }
  /// A size is the same for all threads. Those are the last that a proof does away with.
  Unknown declare(Range range, bool is_size);
  bool is_size(Unknown unknown) const { return unknowns_[unknown].is_size; }
  bool is_size(Powers powers) const;
  bool is_replaced(Unknown unknown) const;

  void assume(const Sparse& fact);
  /// The unknown always has one of these values.
  void assume_cases(Unknown unknown, std::vector<Case> cases) { unknowns_[unknown].cases = std::move(cases); }
  /// Assumes that `factor * unknown` is `value`, which does not have the unknown, and writes all in terms of that.
  void replace(Unknown unknown, Integer factor, const Sparse& value);
  /// Narrows the ranges of the unknowns by the facts.
  void propagate();

  /// The same value, with the replacements made.
  Sparse rewritten(Sparse polynomial) const;
  llvm::ArrayRef<Sparse> facts() const { return facts_; }
  Range range_of(const Sparse& polynomial) const { return range_of(polynomial, ranges_); }
  /// In terms of sizes alone, such as `rows * cols - 1` for `row * cols + col`. It is lost if none is found.
  Sparse upper_bound(Sparse polynomial) const;
  /// Whether the ranges alone show that it is not negative.
  bool is_evident(const Sparse& goal) const;
  /// With the `Least` it takes only the likeliest steps.
  enum class Effort : std::uint8_t { Least, Some, Full };
  bool proves(const Sparse& goal, Effort effort = Effort::Some);

private:
  class Search;

  /// By unknown.
  using Box = llvm::SmallVector<Range, 32>;

  struct Variable {
    bool is_size = false;
    std::vector<Case> cases;
  };
  struct Replacement {
    Unknown unknown;
    Integer factor;
    Sparse value;
  };

  /// An inequality that holds at the same points, with the replacements made.
  Sparse restated(Sparse inequality) const;
  static Range range_of(Powers powers, const Box& box);
  static Range range_of(const Sparse& polynomial, const Box& box);
  /// False if the fact holds nowhere in the box.
  static bool narrow_by(const Sparse& fact, Box& box);
  /// A box of one point, at which the facts hold.
  std::optional<Box> find_witness(Integer size, bool is_late) const;
  void find_witnesses();
  bool is_refuted(const Sparse& goal) const;

  std::int64_t& work_left_;
  std::vector<Variable> unknowns_;
  Box ranges_;
  std::vector<Sparse> facts_;
  /// They are looked for when a proof needs them, and dropped when they break a new fact.
  std::vector<Box> witnesses_;
  bool has_sought_witnesses_ = false;
  std::vector<Replacement> replacements_;
  bool is_contradictory_ = false;
};

} // namespace ferrule::proof
