// Aliasing: the arrays that a callee needs for itself overlap neither each other, nor a variable that it uses by name.
#include "frontends/ir/safe_code.hpp"
#include "linker/checks/static/property_check.hpp"
#include "linker/report/wording.hpp"

namespace ferrule::static_checks {
namespace {

using llvm::Value;

bool excludes(const Borrow& borrow, const Borrow& other) {
  if (borrow.usage->is_noalias && (borrow.is_written || other.is_written)) return true;
  const std::optional<Access> access = borrow.stated_access();
  if (!access || access == Access::Read) return false;
  return access != Access::Atomic || other.stated_access().value_or(Access::Atomic) != Access::Atomic;
}

class AliasingCheck : public PropertyCheck {
public:
  explicit AliasingCheck(const Context& context) : PropertyCheck(context, Property::Aliasing) {}

private:
  void check_arguments(const CallSite& site) override {
    for (const Borrow& borrow : site.borrows) check_variables(site, borrow);
    // Safe code tests the rest before the call.
    if (is_safe(site.call)) return;
    for (const auto& [index, first] : llvm::enumerate(site.borrows))
      for (const Borrow& second : llvm::drop_begin(site.borrows, index + 1))
        if ((excludes(first, second) || excludes(second, first)) && first.span != 0 && second.span != 0)
          check_overlap(site, first, second);
  }

  void check_variables(const CallSite& site, const Borrow& borrow) {
    if (site.usage == nullptr || !(borrow.usage->is_noalias || borrow.stated_access())) return;
    for (const Origin& origin : borrow.pointees.origins)
      if (site.usage->globals.contains(origin.object))
        doubt(
            concat(quote(site.callee.contract.name), " also reaches ", describe(function_, origin.object), " by name"),
            site.call);
  }

  /// Whether two different objects of the caller's can be told apart.
  bool are_disjoint(const Value* first, const Value* second) const {
    const bool is_kernel = function_.interface.is_kernel;
    if (is_thread_private(first) || is_thread_private(second) ||
        (llvm::isa<llvm::GlobalVariable>(first) && llvm::isa<llvm::GlobalVariable>(second)))
      return true;
    const auto left = function_.slot_of(first);
    const auto right = function_.slot_of(second);
    if (!left || !right)
      return is_kernel && (llvm::isa<llvm::GlobalVariable>(first) || llvm::isa<llvm::GlobalVariable>(second));
    if (contract_.allows_inplace(*left, *right)) return false;
    const auto is_exclusive = [&](std::size_t slot, std::size_t other) {
      const Parameter& parameter = contract_.parameters[slot];
      const bool is_stated = parameter.array && parameter.array->access && parameter.access() != Access::Read;
      // A launch checks the access that is inferred, too.
      return context_.behaviour.usage.arrays[slot].is_noalias || (is_kernel && parameter.access() == Access::Mut) ||
             (is_stated && !may_share(parameter.access(), contract_.parameters[other].access()));
    };
    return is_exclusive(*left, *right) || is_exclusive(*right, *left);
  }

  void check_overlap(const CallSite& site, const Borrow& first, const Borrow& second) {
    const std::string callee = quote(site.callee.contract.name);
    const std::string pair = concat(quote(first.parameter->name), " and ", quote(second.parameter->name));
    const auto distance =
        first.pointees.origins.empty() ? std::nullopt : function_.addresses().distance(first.address, second.address);
    if (!distance) {
      // A caller that has no contract only passes the question on.
      result_.needs_caller |= !function_.interface.has_stated_contract;
      for (const Origin& left : first.pointees.origins)
        for (const Origin& right : second.pointees.origins)
          if (left.object == right.object || !are_disjoint(left.object, right.object))
            doubt(concat("the arrays that it passes to ", callee, " as ", pair, " may overlap"), site.call);
      return;
    }
    const Borrow& lower = *distance >= 0 ? first : second;
    const Integer gap = std::abs(*distance);
    if ((lower.span && gap >= *lower.span) ||
        (gap == 0 && site.callee.contract.allows_inplace(first.slot, second.slot)))
      return;
    if (gap != 0 && (!lower.parameter->array->strides.empty() || gap >= lower.required))
      return doubt(concat("the parts of one array that it passes to ", callee, " as ", pair, " may overlap"),
                   site.call);
    violate(site,
            concat(callee, " needs ", pair, " not to overlap, but ", name_, " passes ",
                   gap == 0 ? "" : "overlapping parts of ", describe(function_, first.pointees.origins.front().object),
                   " for both"),
            {callees_side(site, first.is_written ? first : second)});
  }
};

} // namespace

Result check_aliasing(const Context& context) { return AliasingCheck(context).run(); }

} // namespace ferrule::static_checks
