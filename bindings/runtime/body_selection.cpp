// `BoundArguments` refuses by throwing, which costs more than a launch. So the bodies are first filtered, without
// exceptions, by what usually tells them apart: element types and `when` conditions. Bodies of one family (see
// `LaunchPlan::family`) share one `BoundArguments` for that.
#include "bindings/runtime/body_selection.hpp"

#include "abi/support/text.hpp"

#include <algorithm>
#include <ranges>
#include <utility>

namespace ferrule {
namespace {

/// A quick test of the argument's kind and element type. The full checks may still refuse what passes it.
bool seems_to_take(const LaunchPlan& plan, std::size_t slot, std::span<const Argument> arguments) {
  if (slot >= arguments.size()) return true;
  const Argument& given = arguments[slot];
  const LaunchPlan::Slot& needed = plan.slots[slot];
  if (given.kind != Argument::Kind::Array) return given.kind != Argument::Kind::None || needed.array->optional;
  if (given.type == needed.type) return true;
  return given.size == needed.type->size &&
         (given.type == nullptr || !given.type->is(Type::Kind::Scalar) || !needed.type->is(Type::Kind::Scalar) ||
          given.type->scalar == needed.type->scalar);
}

std::ptrdiff_t count_taken(const LaunchPlan& plan, std::span<const Argument> arguments) {
  return std::ranges::count_if(plan.arrays, [&](std::size_t slot) { return seems_to_take(plan, slot, arguments); });
}

/// The bodies in the order in which to try them: those that are preferred, then those with a cost from the least up,
/// then the rest. Equals keep their order, so a body with limits stays before the one that takes over past them.
std::vector<const LaunchPlan*> rank(std::span<const LaunchPlan* const> bodies, std::span<const Argument> arguments,
                                    const DeviceProperties& device) {
  constexpr Integer beyond_any_cost = Integer{1} << 64;
  std::vector<std::pair<Integer, const LaunchPlan*>> ranked;
  std::optional<BoundArguments> bound;
  std::size_t family = 0;
  for (const LaunchPlan* body : bodies) {
    Integer& cost = ranked.emplace_back(beyond_any_cost, body).first;
    if (count_taken(*body, arguments) != std::ssize(body->arrays)) continue;
    // Whatever is wrong with the arguments is reported once a body is tried.
    Diagnostics().attempt([&] {
      if (std::exchange(family, body->family) != body->family || !bound) bound.emplace(*body, arguments, device);
      const auto holds = [&](const Expression& condition) { return evaluate(condition, *bound).value_or(0) != 0; };
      if (std::ranges::any_of(body->contract.preferences, holds))
        cost = -beyond_any_cost;
      else if (body->contract.cost)
        cost = evaluate(*body->contract.cost, *bound).value_or(beyond_any_cost);
    });
  }
  // The plans lie in one array, in their order.
  std::ranges::sort(ranked);
  const auto plans = std::views::values(ranked);
  return {plans.begin(), plans.end()};
}

/// "'x' can hold f16 or bf16"
std::optional<Note> offer_types(std::span<const LaunchPlan* const> bodies, const LaunchPlan& nearest,
                                std::span<const Argument> arguments) {
  const auto slot =
      std::ranges::find_if(nearest.arrays, [&](std::size_t each) { return !seems_to_take(nearest, each, arguments); });
  std::vector<std::string> types;
  for (const LaunchPlan* body : slot != nearest.arrays.end() ? bodies : bodies.first(0))
    if (std::string type = to_string(*body->slots[*slot].type); std::ranges::count(types, type) == 0)
      types.push_back(std::move(type));
  if (types.size() < 2) return std::nullopt;
  return Note{{}, concat("in one body or another, ", quote(nearest.name_of(*slot)), " holds ", join(types, " or "))};
}

[[noreturn, gnu::cold]] void refuse_all(std::span<const LaunchPlan* const> all, std::span<const Argument> arguments,
                                        const DeviceProperties& device, const LaunchOptions& options) {
  // Limits never refuse a launch.
  std::vector<const LaunchPlan*> bodies(all.begin(), all.end());
  std::erase_if(bodies, [](const LaunchPlan* body) { return body->has_limits; });
  // Bodies tend to go from the special to the general, so of those that fail a `when` the last has missed by least.
  std::pair<std::ptrdiff_t, std::ptrdiff_t> best = {-1, 0};
  const LaunchPlan* nearest = bodies.front();
  for (const LaunchPlan* body : bodies) {
    std::pair score = {count_taken(*body, arguments), -std::ssize(body->contract.conditions) - 1};
    Diagnostics().attempt([&] {
      const BoundArguments bound(*body, arguments, device);
      score.second = -std::ranges::count_if(
          body->contract.conditions, [&](const Expression& condition) { return evaluate(condition, bound) == 0; });
    });
    if (score > best || (score == best && score.second != -std::ssize(body->contract.conditions) - 1))
      std::tie(best, nearest) = std::pair(score, body);
  }
  Diagnostics reasons;
  reasons.attempt([&] { BoundArguments(*nearest, arguments, device).check(options); });
  Diagnostic reason = reasons.all().at(0);
  if (bodies.size() == 1) throw Error(std::vector{reason});
  const std::string variant = describe_variant(nearest->contract);
  reason.notes.push_back(
      {{}, concat("this is the nearest of its ", bodies.size(), " bodies", variant.empty() ? "" : ": ", variant)});
  if (const auto offer = offer_types(bodies, *nearest, arguments)) reason.notes.push_back(*offer);
  throw Error(std::vector{reason});
}

} // namespace

BodySelection::BodySelection(std::span<const LaunchPlan* const> bodies, std::span<const Argument> arguments,
                             const DeviceProperties& device, const LaunchOptions& options,
                             std::span<const LaunchPlan* const> without_descriptor_stores) {
  if (bodies.size() == 1)
    shape = bound_.emplace(*(body = bodies.front()), arguments, device).check(options);
  else if (!find_first(bodies, arguments, device, options))
    refuse_all(bodies, arguments, device, options);
  const LaunchPlan& preferred = *body;
  for (const std::uint32_t slot : preferred.descriptor_outputs) {
    const std::optional<std::uint64_t> bytes = bound().ragged_output_row(slot);
    if (!bytes) continue;
    if (find_first(without_descriptor_stores, arguments, device, options)) return;
    preferred.refuse(concat(quote(preferred.name_of(slot)), " has rows of ", plural(*bytes, "byte"),
                            ", and a store through its tensor descriptor would overrun them to a multiple of 16; "
                            "pad the rows, or link for sm_80 too, whose code needs no descriptor"),
                     slot);
  }
}

bool BodySelection::find_first(std::span<const LaunchPlan* const> bodies, std::span<const Argument> arguments,
                               const DeviceProperties& device, const LaunchOptions& options) {
  std::vector<const LaunchPlan*> ranked;
  if (!bodies.empty() && bodies.front()->is_ranked) bodies = ranked = rank(bodies, arguments, device);
  bound_.reset();
  const LaunchPlan* bound_plan = nullptr;
  bool has_types = false;
  for (std::size_t index = 0; index < bodies.size(); ++index) {
    const LaunchPlan& plan = *(body = bodies[index]);
    if (index == 0 || plan.family != bodies[index - 1]->family)
      has_types =
          std::ranges::all_of(plan.arrays, [&](std::size_t slot) { return seems_to_take(plan, slot, arguments); });
    if (!has_types) continue;
    try {
      if (!bound_ || bound_plan->family != plan.family) bound_.emplace(*(bound_plan = &plan), arguments, device);
      if (!bound_->may_suit(plan)) continue;
      bound_->adopt(plan);
      shape = bound_->check(options);
      return true;
    } catch (const Error&) {
      bound_.reset();
      is_cacheable = false;
    }
  }
  return false;
}

const LaunchPlan& nearest_by_type(std::span<const LaunchPlan* const> bodies, std::span<const Argument> arguments) {
  return **std::ranges::max_element(bodies, {}, [&](const LaunchPlan* body) { return count_taken(*body, arguments); });
}

} // namespace ferrule
