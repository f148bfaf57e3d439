// Which of the prover's counterexamples the user hears of, and with what advice.
#pragma once

#include "linker/checks/symbolic/prover.hpp"

namespace ferrule {

class CounterexampleReporter {
public:
  explicit CounterexampleReporter(Program& program) : program_(program) {}

  struct Bounds {
    /// An access that may leave its array gets a check, and so needs no warning.
    bool are_guarded;
    /// A `trust` clause covers them.
    bool are_excused;
  };
  void report(LinkedFunction& function, const proof::ProofResult& result, Bounds bounds);

private:
  void report(const Contract& contract, const Finding& finding, const std::string& advice);

  Program& program_;
  /// By kernel and advice. Its variants would all say the same, and so may its bounds and its races.
  std::set<std::pair<std::string, std::string>> advised_;
};

} // namespace ferrule
