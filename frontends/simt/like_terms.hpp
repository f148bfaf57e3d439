// Shortens a sum by collecting its like terms.
#pragma once

#include "abi/expression.hpp"

namespace ferrule::simt {

/// An expression of the same value, as a sum of multiples of distinct terms: `2 * (n + m / 4) + n - 1` becomes
/// `3 * n + 2 * (m / 4) - 1`. Nothing if a coefficient does not fit an i64.
std::optional<Expression> collect_like_terms(const Expression& expression);

} // namespace ferrule::simt
