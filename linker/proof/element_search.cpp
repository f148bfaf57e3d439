// Whether given bytes belong to a strided array of given sizes. Division cannot tell where axes overlap or interleave,
// or run backwards, so this searches for the indices.
//
// It takes the axes by falling stride, and on each tries only the indices from which the remaining axes can reach the
// offset. In an array whose elements are apart, that is usually one index or none.
#include "linker/proof/launch.hpp"
#include "linker/proof/smt/sparse.hpp"

namespace ferrule::proof {
namespace {

/// With larger sizes, the sum of the axes' spans might not fit an Integer.
constexpr Integer max_size = Integer{1} << 56;
constexpr int max_steps = 1'000'000;

class ElementSearch {
public:
  /// Its extents and strides are constants, and its extents are positive.
  explicit ElementSearch(const Layout& layout) : run_(layout.axes.back().extent.constant().value_or(0)) {
    for (const Layout::Axis& axis : llvm::drop_end(layout.axes)) {
      const Integer last = axis.extent.constant().value_or(0) - 1;
      const Integer stride = axis.stride.constant().value_or(0);
      // An axis that runs backwards has the same elements as one that starts at its other end.
      if (stride < 0) lowest_ += last * stride;
      if (stride != 0) axes_.push_back({last, magnitude(stride)});
      reach_ += last * magnitude(stride);
    }
    std::ranges::sort(axes_, std::greater(), &Axis::stride);
  }

  /// A vector may span elements that the strides happen to put side by side. Nothing if the search gives up.
  std::optional<bool> finds(Integer offset, Integer bytes) {
    bool is_found = true;
    for (Integer start = 0; is_found && start < std::max<Integer>(bytes, 1); start += run_)
      is_found = finds(axes_, reach_, offset - lowest_ + start, std::min(run_, bytes - start));
    return steps_ < 0 ? std::nullopt : std::optional(is_found);
  }

private:
  struct Axis {
    Integer last;
    Integer stride;
  };

  /// `reach` is the highest offset that `axes` give.
  bool finds(llvm::ArrayRef<Axis> axes, Integer reach, Integer offset, Integer bytes) {
    if (--steps_ < 0) return false;
    if (axes.empty()) return offset >= 0 && offset + bytes <= run_;
    const auto [last, stride] = axes.front();
    const Integer rest = reach - last * stride;
    for (Integer index = std::min(last, floor_divide(offset, stride));
         steps_ >= 0 && index >= 0 && offset - index * stride + bytes <= rest + run_; --index)
      if (finds(axes.drop_front(), rest, offset - index * stride, bytes)) return true;
    return false;
  }

  std::vector<Axis> axes_;
  /// The bytes of the layout's last axis.
  Integer run_;
  Integer lowest_ = 0;
  Integer reach_ = 0;
  int steps_ = max_steps;
};

} // namespace

Term Layout::contains_exactly(Term offset, Term bytes) const {
  const auto is_constant = [](const Axis& axis) { return axis.extent.constant() && axis.stride.constant(); };
  const auto is_empty = [](const Axis& axis) { return axis.extent.constant() <= 0; };
  const auto is_huge = [](const Axis& axis) {
    return axis.extent.constant() > max_size || magnitude(axis.stride.constant().value_or(0)) > max_size;
  };
  const std::optional<Integer> start = offset.constant();
  const std::optional<Integer> count = bytes.constant();
  if (is_dense() || !start || !count || !llvm::all_of(axes, is_constant)) return contains(offset, bytes);
  Terms& terms = *offset->pool;
  if (llvm::any_of(axes, is_empty)) return terms.truth(false);
  if (const auto is_found = llvm::any_of(axes, is_huge) ? std::nullopt : ElementSearch(*this).finds(*start, *count))
    return is_present & terms.truth(*is_found);
  // Neither a proof nor a certain fault can rest on this.
  return contains(offset, bytes) | (is_present & is_zero(terms.variable("is an element", {0, 1}, on::unmodelled)));
}

} // namespace ferrule::proof
