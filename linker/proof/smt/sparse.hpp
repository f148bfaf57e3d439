// Polynomials over a few numbered unknowns. A search makes and drops thousands of them, so unlike terms they are plain
// values that no pool remembers.
#pragma once

#include "linker/proof/smt/term.hpp"

namespace ferrule::proof {

constexpr Integer magnitude(Integer value) { return value < 0 ? -value : value; }

/// From 1.
using Unknown = std::uint8_t;

/// A product of up to eight unknowns, one in each byte, the highest first. As numbers they are in lexicographic order.
class Powers {
public:
  Powers() = default;
  explicit Powers(Unknown unknown) : bytes_(std::uint64_t{unknown} << 56) {}

  auto operator<=>(const Powers&) const = default;
  bool is_one() const { return bytes_ == 0; }
  unsigned degree() const { return 8 - llvm::countr_zero(bytes_) / 8; }
  Unknown highest() const { return bytes_ >> 56; }
  Powers without_highest() const { return from_bytes(bytes_ << 8); }
  bool has(Unknown unknown) const;
  llvm::SmallVector<Unknown, 8> unknowns() const;

  /// Nothing if it would have too many unknowns.
  std::optional<Powers> times(Powers other) const;
  /// Without the unknowns that it shares with `other`.
  Powers beyond(Powers other) const;
  bool divides(Powers other) const { return beyond(other).is_one(); }

private:
  static Powers from_bytes(std::uint64_t bytes) {
    Powers powers;
    powers.bytes_ = bytes;
    return powers;
  }

  std::uint64_t bytes_ = 0;
};

class Sparse {
public:
  struct Part {
    Integer factor;
    Powers powers;
    auto operator<=>(const Part&) const = default;
  };

  Sparse() = default;
  Sparse(Integer factor, Powers powers = {}); // NOLINT(google-explicit-constructor): a number is a polynomial
  static Sparse of(Unknown unknown) { return {1, Powers(unknown)}; }
  /// What is left of one that has grown too large. All that is computed from it is lost too, and proves nothing.
  static Sparse lost();

  bool is_lost() const { return is_lost_; }
  /// The highest first, so the constant is last.
  llvm::ArrayRef<Part> parts() const { return parts_; }
  bool is_zero() const { return parts_.empty() && !is_lost_; }
  std::optional<Integer> constant() const;
  bool has(Unknown unknown) const;
  /// The greatest common divisor of the factors, with or without the constant.
  Integer content(bool with_constant) const;

  friend Sparse operator+(const Sparse& a, const Sparse& b);
  friend Sparse operator*(const Sparse& a, const Sparse& b);
  friend Sparse operator-(const Sparse& a, const Sparse& b) { return a + b * -1; }
  bool operator==(const Sparse& other) const { return !is_lost_ && !other.is_lost_ && parts_ == other.parts_; }
  bool operator<(const Sparse& other) const { return parts_ < other.parts_; }

  Sparse filtered(llvm::function_ref<bool(const Part&)> is_kept) const;
  /// The parts that `divisor` divides, each divided by it.
  Sparse cofactor(const Part& divisor) const;
  /// A quotient and a rest, which has no part that the divisor's highest divides. A constant is rounded down.
  std::pair<Sparse, Sparse> divided_by(const Sparse& divisor) const;
  /// With the smallest factors for which it is at least zero at the same integers.
  Sparse tightened() const;
  /// With `value` for `factor * unknown`, in the parts whose factors allow that.
  Sparse with(Unknown unknown, const Sparse& value, Integer factor = 1) const;

private:
  llvm::SmallVector<Part, 6> parts_;
  bool is_lost_ = false;
};

} // namespace ferrule::proof
