#include "linker/proof/smt/sparse.hpp"

#include <llvm/ADT/STLExtras.h>

namespace ferrule::proof {
namespace {

constexpr std::size_t max_parts = 96;

bool is_modest(Integer factor) { return factor < Range::endless && factor > -Range::endless; }

} // namespace

bool Powers::has(Unknown unknown) const {
  for (Powers left = *this; left.highest() >= unknown; left = left.without_highest())
    if (left.highest() == unknown) return true;
  return false;
}

llvm::SmallVector<Unknown, 8> Powers::unknowns() const {
  llvm::SmallVector<Unknown, 8> all;
  for (Powers left = *this; !left.is_one(); left = left.without_highest()) all.push_back(left.highest());
  return all;
}

std::optional<Powers> Powers::times(Powers other) const {
  if (degree() + other.degree() > 8) return std::nullopt;
  std::uint64_t bytes = 0;
  Powers own = *this;
  for (int shift = 56; !own.is_one() || !other.is_one(); shift -= 8) {
    Powers& higher = own.highest() >= other.highest() ? own : other;
    bytes |= std::uint64_t{higher.highest()} << shift;
    higher = higher.without_highest();
  }
  return from_bytes(bytes);
}

Powers Powers::beyond(Powers other) const {
  std::uint64_t bytes = 0;
  int shift = 64;
  for (Powers own = *this; !own.is_one(); own = own.without_highest()) {
    while (other.highest() > own.highest()) other = other.without_highest();
    if (other.highest() == own.highest())
      other = other.without_highest();
    else
      bytes |= std::uint64_t{own.highest()} << (shift -= 8);
  }
  return from_bytes(bytes);
}

Sparse::Sparse(Integer factor, Powers powers) : is_lost_(!is_modest(factor)) {
  if (factor != 0 && !is_lost_) parts_.push_back({factor, powers});
}

Sparse Sparse::lost() { return {Range::endless}; }

std::optional<Integer> Sparse::constant() const {
  if (is_lost_ || (!parts_.empty() && !parts_.front().powers.is_one())) return std::nullopt;
  return parts_.empty() ? 0 : parts_.front().factor;
}

bool Sparse::has(Unknown unknown) const {
  return llvm::any_of(parts_, [&](const Part& part) { return part.powers.has(unknown); });
}

Integer Sparse::content(bool with_constant) const {
  Integer common = 0;
  for (const auto& [factor, powers] : parts_)
    if (common != 1 && (with_constant || !powers.is_one())) common = greatest_common_divisor(factor, common);
  return common;
}

Sparse operator+(const Sparse& a, const Sparse& b) {
  if (a.is_lost_ || b.is_lost_) return Sparse::lost();
  Sparse total;
  llvm::ArrayRef left = a.parts_;
  llvm::ArrayRef right = b.parts_;
  while (!left.empty() && !right.empty()) {
    if (left.front().powers != right.front().powers) {
      total.parts_.push_back((left.front().powers > right.front().powers ? left : right).consume_front());
      continue;
    }
    Sparse::Part both = left.consume_front();
    both.factor += right.consume_front().factor;
    if (!is_modest(both.factor)) return Sparse::lost();
    if (both.factor != 0) total.parts_.push_back(both);
  }
  llvm::append_range(total.parts_, left.empty() ? right : left);
  return total.parts_.size() > max_parts ? Sparse::lost() : total;
}

Sparse operator*(const Sparse& a, const Sparse& b) {
  if (a.is_lost_ || b.is_lost_) return Sparse::lost();
  if (a.parts_.size() < b.parts_.size()) return b * a;
  Sparse total;
  for (const Sparse::Part& scale : b.parts_) {
    // Multiplying by one part keeps the order.
    Sparse row = a;
    for (auto& [factor, powers] : row.parts_) {
      const std::optional<Powers> product = scale.powers.is_one() ? powers : powers.times(scale.powers);
      if (!product || __builtin_mul_overflow(factor, scale.factor, &factor) || !is_modest(factor))
        return Sparse::lost();
      powers = *product;
    }
    total = total.is_zero() ? std::move(row) : total + row;
  }
  return total;
}

Sparse Sparse::filtered(llvm::function_ref<bool(const Part&)> is_kept) const {
  Sparse kept = *this;
  llvm::erase_if(kept.parts_, std::not_fn(is_kept));
  return kept;
}

Sparse Sparse::cofactor(const Part& divisor) const {
  Sparse result = filtered(
      [&](const Part& part) { return divisor.powers.divides(part.powers) && part.factor % divisor.factor == 0; });
  for (Part& part : result.parts_) part = {part.factor / divisor.factor, part.powers.beyond(divisor.powers)};
  return result;
}

std::pair<Sparse, Sparse> Sparse::divided_by(const Sparse& divisor) const {
  if (divisor.parts_.empty()) return {0, *this};
  Sparse quotient;
  Sparse rest = *this;
  for (Sparse more = cofactor(divisor.parts_.front()); !more.parts_.empty();
       more = rest.cofactor(divisor.parts_.front())) {
    quotient = quotient + more;
    rest = rest - more * divisor;
  }
  if (const auto number = divisor.constant(); number && !rest.parts_.empty() && rest.parts_.back().powers.is_one()) {
    const Integer more = floor_divide(rest.parts_.back().factor, *number);
    return {quotient + more, rest - more * *number};
  }
  return {quotient, rest};
}

Sparse Sparse::tightened() const {
  const Integer divisor = content(false);
  Sparse result = *this;
  if (divisor <= 1) return result;
  for (Part& part : result.parts_) part.factor = floor_divide(part.factor, divisor);
  if (result.parts_.back().factor == 0) result.parts_.pop_back();
  return result;
}

Sparse Sparse::with(Unknown unknown, const Sparse& value, Integer factor) const {
  const Sparse multiple = cofactor({factor, Powers(unknown)});
  if (multiple.parts_.empty()) return *this;
  return *this - multiple * Sparse(factor, Powers(unknown)) + multiple.with(unknown, value, factor) * value;
}

} // namespace ferrule::proof
