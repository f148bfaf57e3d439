// A contract's expressions and arrays, as terms.
#include "abi/support/text.hpp"
#include "linker/proof/launch.hpp"

namespace ferrule::proof {
namespace {

Term minimum(Term a, Term b) {
  return narrow(choose(at_most(a, b), a, b), Range{.high = std::min(a->range.high, b->range.high)});
}

Term divide_up(Term a, Term b) {
  if (const Integer divisor = b.constant().value_or(0); divisor > 0) return quotient(a + (divisor - 1), divisor);
  const Term down = divide(a, b);
  // This form is one atom where the operands are sizes.
  return choose(non_negative(a) & non_negative(b - 1), divide(a + b - 1, b),
                down + as_number(non_negative((a - down * b) * b - 1)));
}

Term next_power_of_two(Term a) {
  Term result = a->pool->constant(power_of_two(63));
  for (unsigned exponent = 63; exponent-- > 0;)
    result = choose(non_negative(-a + power_of_two(exponent)), a->pool->constant(power_of_two(exponent)), result);
  return result;
}

Term apply(Operator op, Term a, Term b) {
  switch (op) {
  case Operator::Negate: return -a;
  case Operator::Not: return as_number(is_zero(a));
  case Operator::Present: return as_number(~is_zero(a));
  case Operator::Multiply: return a * b;
  case Operator::Divide: return divide(a, b);
  case Operator::Remainder: return a - divide(a, b) * b;
  case Operator::Aligned: return as_number(equal(a, divide(a, b) * b));
  case Operator::Add: return a + b;
  case Operator::Subtract: return a - b;
  case Operator::Less: return as_number(less(a, b));
  case Operator::LessEqual: return as_number(at_most(a, b));
  case Operator::Greater: return as_number(less(b, a));
  case Operator::GreaterEqual: return as_number(at_most(b, a));
  case Operator::Equal: return as_number(equal(a, b));
  case Operator::NotEqual: return as_number(~equal(a, b));
  case Operator::And: return as_number(~is_zero(a) & ~is_zero(b));
  case Operator::Or: return as_number(~(is_zero(a) & is_zero(b)));
  case Operator::Min: return minimum(a, b);
  case Operator::Max: return -minimum(-a, -b);
  case Operator::CeilDiv: return divide_up(a, b);
  default: return next_power_of_two(a);
  }
}

/// The part of a stride that tells most about which parts of an offset are its multiples.
Monomial leading_part(Term stride) {
  const Polynomial whole(stride);
  return *std::ranges::max_element(whole.parts, {}, [](const Monomial& part) { return atoms_of(part.term).size(); });
}

} // namespace

llvm::SmallVector<Term, 2> Layout::indices(Term offset) const {
  auto order = llvm::to_vector(llvm::seq(axes.size() - 1));
  std::ranges::sort(order, std::greater(), [&](std::size_t axis) {
    const Term stride = axes[axis].stride;
    return std::tuple(stride.constant() ? 0 : atoms_of(leading_part(stride).term).size(), stride.constant().value_or(0),
                      axes.size() - axis);
  });
  llvm::SmallVector<Term, 2> found(axes.size());
  for (const std::size_t axis : order) {
    const Term stride = axes[axis].stride;
    if (const auto bytes = stride.constant())
      found[axis] = *bytes > 0 ? quotient(offset, *bytes) : offset->pool->constant(0);
    else
      found[axis] = cofactor(offset, leading_part(stride));
    offset = offset - found[axis] * stride;
  }
  found.back() = offset;
  return found;
}

Term Layout::contains(Term offset, Term bytes) const {
  Term inside = is_present;
  for (const auto& [axis, index] : llvm::zip(axes, indices(offset)))
    inside &=
        non_negative(index) & (&axis == &axes.back() ? at_most(index + bytes, axis.extent) : less(index, axis.extent));
  return inside;
}

Term Layout::is_beyond(Term offset) const {
  const Term zero = offset->pool->constant(0);
  Term lowest = zero, highest = zero;
  for (const Axis& axis : axes) {
    const Term reach = (axis.extent - 1) * axis.stride;
    lowest = lowest + choose(non_negative(axis.stride), zero, reach);
    highest = highest + choose(non_negative(axis.stride), reach, zero);
  }
  return less(offset, lowest) | less(highest, offset);
}

Layout Layout::substituted(Substitution& substitution) const {
  Layout result{{}, substitution(is_present)};
  for (const Axis& axis : axes) result.axes.push_back({substitution(axis.extent), substitution(axis.stride)});
  return result;
}

Scope::Scope(const Contract& contract, std::vector<Term> slots, Terms& terms)
    : slots(std::move(slots)), contract_(contract), terms_(terms) {
  make_open = [&terms](const std::string& name, Range range) { return terms.variable(name, range, on::unmodelled); };
}

Term Scope::open(const std::string& name, Range range) {
  Term& known = open_[name];
  return known ? known : known = make_open(name, range);
}

Term Scope::size(std::size_t slot, std::size_t axis, bool is_stride) {
  const Parameter& parameter = contract_.parameters[slot];
  const ArraySpec& array = *parameter.array;
  if (is_stride && array.strides.empty())
    return axis + 1 == array.extents.size() ? terms_.constant(1) : extent(slot, axis + 1) * stride(slot, axis + 1);
  if (const Size& stated = (is_stride ? array.strides : array.extents)[axis]) {
    const auto [known, is_new] = sizes_.try_emplace({slot, axis, is_stride});
    if (is_new) known->second = value(*stated);
    // It has no value yet if it is stated in terms of itself, and is then whatever meets that.
    if (known->second) return known->second;
  }
  return open(concat(is_stride ? "stride(" : "extent(", parameter.name, ", ", axis, ')'),
              is_stride ? Range::of_bits(64, true) : Range{0, power_of_two(63) - 1});
}

Term Scope::value(const Expression& expression) {
  const auto& operands = expression.operands;
  switch (expression.op) {
  case Operator::Constant: return terms_.constant(expression.value);
  case Operator::Name: return slots[expression.slot] ? slots[expression.slot] : open(expression.name, {});
  case Operator::SmCount: return open("device.sm_count", {1, 1 << 16});
  case Operator::Choose: return choose(holds(operands[0]), value(operands[1]), value(operands[2]));
  case Operator::Extent:
  case Operator::Stride: break;
  default:
    const Term first = value(operands.front());
    return apply(expression.op, first, operands.size() == 1 ? first : value(operands.back()));
  }
  const std::size_t slot = operands[0].slot;
  const ArraySpec& array = *contract_.parameters[slot].array;
  const auto axis = static_cast<std::size_t>(operands[1].value);
  Term result = size(slot, axis, expression.op == Operator::Stride);
  if (array.optional) result = choose(is_zero(slots[slot]), terms_.constant(0), result);
  return result;
}

Layout Scope::layout(std::size_t slot, Axes axes) {
  const Parameter& parameter = contract_.parameters[slot];
  Layout layout = Layout::of_bytes(terms_.constant(parameter.type.size));
  if (parameter.array->optional) layout.is_present = ~is_zero(slots[slot]);
  for (std::size_t axis = parameter.array->extents.size(); axis-- > 0;) {
    const Layout::Axis outer{extent(slot, axis), stride(slot, axis) * parameter.type.size};
    Layout::Axis& inner = layout.axes.front();
    // The last axis may be joined with the bytes of an element in any case.
    if (outer.stride == inner.extent * inner.stride &&
        (axes == Axes::Joined || axis + 1 == parameter.array->extents.size()))
      inner.extent = inner.extent * outer.extent;
    else
      layout.axes.insert(layout.axes.begin(), outer);
  }
  return layout;
}

} // namespace ferrule::proof
