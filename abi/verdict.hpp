// What the linker established about a function.
#pragma once

#include "abi/support/diagnostic.hpp"

#include <array>
#include <string_view>

namespace ferrule {

// The module file stores these two enumerations by value.
enum class Property : std::uint8_t {
  Signature = 0,
  Access = 1,
  Aliasing = 2,
  Barriers = 3,
  Bounds = 4,
  Races = 5,
  Initialisation = 6
};
/// From strongest to weakest. A violated property is an error, so no module records one.
enum class Status : std::uint8_t { Proved = 0, Guarded = 1, Trusted = 2 };

constexpr std::array<std::string_view, 7> property_names = {"signature", "access", "aliasing",      "barriers",
                                                            "bounds",    "races",  "initialisation"};
constexpr std::array<std::string_view, 3> status_names = {"proved", "guarded", "trusted"};

constexpr std::string_view to_string(Property property) { return property_names[static_cast<std::size_t>(property)]; }
constexpr std::string_view to_string(Status status) { return status_names[static_cast<std::size_t>(status)]; }

/// Trusted until something shows better.
struct Verdict {
  Status status = Status::Trusted;
  std::string reason = "not analysed";
  Location location;

  static Verdict proved() { return {Status::Proved, "", {}}; }
  static Verdict trusted(std::string reason, Location location = {}) {
    return {Status::Trusted, std::move(reason), std::move(location)};
  }
  /// Keeps the weaker of the two, and of equals the first.
  void weaken(const Verdict& other) {
    if (other.status > status) *this = other;
  }
};

struct Verdicts {
  std::array<Verdict, property_names.size()> all;

  Verdict& operator[](Property property) { return all[static_cast<std::size_t>(property)]; }
  const Verdict& operator[](Property property) const { return all[static_cast<std::size_t>(property)]; }
};

} // namespace ferrule
