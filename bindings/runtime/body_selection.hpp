// Finds the first of a kernel's bodies that a launch's arguments fit, in the order of their costs if they have any.
#pragma once

#include "bindings/runtime/bound_arguments.hpp"

namespace ferrule {

/// The selected body, with the arguments bound to it and checked.
struct BodySelection {
  /// If none fits, throws the error of the closest one. The arguments must outlive it. If the first that fits
  /// would overrun a row by storing through a descriptor, one of `without_descriptor_stores` takes its place.
  BodySelection(std::span<const LaunchPlan* const> bodies, std::span<const Argument> arguments,
                const DeviceProperties& device, const LaunchOptions& options,
                std::span<const LaunchPlan* const> without_descriptor_stores = {});

  const BoundArguments& bound() const {
    return *bound_;
  } // NOLINT(bugprone-unchecked-optional-access): it is always made

  const LaunchPlan* body = nullptr;
  LaunchShape shape;
  /// False if an earlier body was rejected for a reason that the launch cache does not compare.
  bool is_cacheable = true;

private:
  bool find_first(std::span<const LaunchPlan* const> bodies, std::span<const Argument> arguments,
                  const DeviceProperties& device, const LaunchOptions& options);

  std::optional<BoundArguments> bound_;
};

/// The first body whose types the most arguments have.
const LaunchPlan& nearest_by_type(std::span<const LaunchPlan* const> bodies, std::span<const Argument> arguments);

} // namespace ferrule
