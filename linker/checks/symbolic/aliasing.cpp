// Aliasing: the arrays that a call passes are apart, where its callee needs them to be.
#include "frontends/ir/safe_code.hpp"
#include "linker/checks/symbolic/checks.hpp"

namespace ferrule::proof {
namespace {

class CallAliasing {
public:
  CallAliasing(ProofContext& context, const Call& call)
      : context_(context), call_(call), contract_(call.callee->completed),
        scope_(contract_, call.arguments, context.terms) {}

  bool run() {
    for (std::size_t first = 0; first < call_.borrows.size(); ++first) {
      for (const Pointer& one : call_.borrows[first]) {
        if (one.region == nullptr && one.offset.constant() != 0) return false;
        const auto* variable = one.region != nullptr ? llvm::dyn_cast<llvm::GlobalValue>(one.region->object) : nullptr;
        if (variable != nullptr && call_.callee->variables.contains(std::string_view(variable->getName())))
          return false;
        for (std::size_t second = 0; second < first; ++second)
          for (const Pointer& other : call_.borrows[second])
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
    const Contract& ours = context_.launch.contract;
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
    return context_.rules_out(call_.path_condition & one.condition & other.condition & overlap);
  }

  ProofContext& context_;
  const Call& call_;
  const Contract& contract_;
  Scope scope_;
};

} // namespace

Findings check_aliasing(ProofContext& context, const Trace& trace) {
  Findings findings = discharge_unreached(context, trace, Property::Aliasing);
  for (const Call& call : trace.calls) {
    if (is_safe(*call.marker)) continue;
    const bool holds = CallAliasing(context, call).run();
    findings.record({call.marker}, holds);
    if (!holds) break;
  }
  return findings;
}

} // namespace ferrule::proof
