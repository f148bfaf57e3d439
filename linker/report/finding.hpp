// One reason why a property is not simply proved.
#pragma once

#include "abi/contract.hpp"

namespace ferrule {

/// What would settle a fault that is not certain.
struct Advice {
  std::string text;
  /// The fault takes particular sizes or scalars, so limits on the launch may rule it out.
  bool is_about_launch = false;
};

struct Finding {
  /// From the mildest to the worst.
  enum class Kind : std::uint8_t {
    /// Code in the kernel checks it.
    Guarded,
    /// It holds if the contract's `assume` clauses do.
    Assumed,
    /// It is neither shown nor ruled out.
    Undecided,
    /// It takes particular data, or sizes or values that a contract would usually rule out.
    Possible,
    Certain,
  };

  static Finding guarded(std::string reason, Location location);
  static Finding assumed(Location location);
  static Finding undecided(std::string reason, Location location);
  /// The first note says where it happens.
  static Finding violation(std::string headline, std::vector<Note> notes);
  /// `fault` follows the function's name: "writes index 2 of 't'". Notes without a location describe the launch.
  /// Without advice it is Certain, and else Possible.
  static Finding counterexample(const Contract& contract, const std::string& fault, std::vector<Note> notes,
                                Advice advice);

  Kind kind;
  /// These two go into the verdict.
  std::string reason;
  Location location;
  /// And these into a diagnostic, if it is Possible or Certain.
  std::string headline;
  std::vector<Note> notes;
  Advice advice;
};

} // namespace ferrule
