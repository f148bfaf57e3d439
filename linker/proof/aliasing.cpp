// Whether the arrays that a call lends are apart, where its callee needs them to be.
#include "frontends/ir/safe_code.hpp"
#include "linker/proof/checks.hpp"

namespace ferrule::proof {
namespace {

class CallAliasing {
public:
  CallAliasing(Problem& problem, const Call& call)
      : problem_(problem), call_(call), contract_(call.callee->completed),
        scope_(contract_, call.arguments, problem.terms) {}

  bool run() {
    const GlobalSet named = reachable_from({call_.callee->ir});
    for (std::size_t first = 0; first < call_.loans.size(); ++first) {
      for (const Pointer& one : call_.loans[first]) {
        if (one.region == nullptr && one.offset.constant() != 0) return false;
        const auto* variable = one.region != nullptr ? llvm::dyn_cast<llvm::GlobalValue>(one.region->object) : nullptr;
        if (variable != nullptr && named.contains(const_cast<llvm::GlobalValue*>(variable))) return false;
        for (std::size_t second = 0; second < first; ++second)
          for (const Pointer& other : call_.loans[second])
            if (!are_apart(first, one, second, other)) return false;
      }
    }
    return true;
  }

private:
  bool are_apart(std::size_t first, const Pointer& one, std::size_t second, const Pointer& other) {
    if (one.region == nullptr || other.region == nullptr ||
        may_share(contract_.parameters[first].access(), contract_.parameters[second].access()))
      return true;
    const Contract& ours = problem_.launch.contract;
    if (one.region != other.region) {
      if (!one.region->slot || !other.region->slot) return true;
      const std::size_t left = *one.region->slot;
      const std::size_t right = *other.region->slot;
      return !ours.allows_inplace(left, right) &&
             !may_share(ours.parameters[left].access(), ours.parameters[right].access());
    }
    const Layout left = scope_.layout(first);
    const Layout right = scope_.layout(second);
    if (!left.is_dense() || !right.is_dense()) return false;
    const Term one_size = left.axes[0].extent;
    const Term other_size = right.axes[0].extent;
    Term overlap = less(one.offset, other.offset + other_size) & less(other.offset, one.offset + one_size) &
                   non_negative(one_size - 1) & non_negative(other_size - 1);
    if (contract_.allows_inplace(first, second))
      overlap &= ~(equal(one.offset, other.offset) & equal(one_size, other_size));
    return problem_.rules_out(call_.guard & one.condition & other.condition & overlap);
  }

  Problem& problem_;
  const Call& call_;
  const Contract& contract_;
  Scope scope_;
};

} // namespace

bool prove_aliasing(Problem& problem, const Trace& trace) {
  return llvm::all_of(trace.calls,
                      [&](const Call& call) { return is_safe(*call.marker) || CallAliasing(problem, call).run(); });
}

} // namespace ferrule::proof
