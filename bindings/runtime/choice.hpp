// Finds the first of a kernel's bodies that a launch's arguments fit.
#pragma once

#include "bindings/runtime/binding.hpp"

namespace ferrule {

/// A launch that has passed the checks of one body.
struct Choice {
  /// Throws, with the reason for the nearest, if none fits. The arguments must outlive it. If the first that fits
  /// would overrun a row by storing through a descriptor, one of `without_descriptor_stores` takes its place.
  Choice(std::span<const LaunchPlan* const> bodies, std::span<const Argument> arguments, const DeviceProperties& device,
         const LaunchOptions& options, std::span<const LaunchPlan* const> without_descriptor_stores = {});

  const Binding& binding() const { return *binding_; } // NOLINT(bugprone-unchecked-optional-access): it is always made

  const LaunchPlan* body = nullptr;
  LaunchShape shape;
  /// False if an earlier body was passed over for a reason that a Precedent would not look at.
  bool is_repeatable = true;

private:
  bool find_first(std::span<const LaunchPlan* const> bodies, std::span<const Argument> arguments,
                  const DeviceProperties& device, const LaunchOptions& options);

  std::optional<Binding> binding_;
};

/// The first body whose types the most arguments have.
const LaunchPlan& nearest_by_type(std::span<const LaunchPlan* const> bodies, std::span<const Argument> arguments);

} // namespace ferrule
