// Proves, for every launch that a contract admits, what the static checks left open. docs/proofs.md says how.
//
// A proof is a function of its task alone. The task has the code as bitcode and refers to nothing else, so it can run
// on any thread, and its fingerprint is all that a cache needs for a key.
#pragma once

#include "linker/analysis/inlined_copy.hpp"
#include "linker/checks/index_check.hpp"
#include "linker/checks/obligations.hpp"
#include "linker/checks/overflow_check.hpp"

namespace ferrule::proof {

struct Goals {
  /// The properties to prove.
  std::set<Property> open;
  /// Bounds are trusted, and are to stay so.
  bool are_bounds_excused = false;
  /// What is not proved of the bounds will be checked.
  bool is_guarding = false;
  /// A `trust` clause has taken some property out of `open`.
  bool has_trust = false;
};

struct ProofTask {
  /// `interfaces` are the whole program's, of which it takes those that the proof can come across.
  ProofTask(const Program& program, const Interfaces& interfaces, const std::string& symbol, const InlinedCopy& copy,
            Goals goals);

  std::string fingerprint() const;

  std::string symbol;
  std::string bitcode;
  Interfaces interfaces;
  Goals goals;
};

/// What holds for a set of launches.
struct Proof {
  /// Of the open properties that were tried. Each may rest on others, as the following say.
  std::map<Property, Outcome> outcomes;
  /// A lane's value was taken for its warp's, which is right only if barriers hold.
  bool assumes_whole_warps = false;
  bool assumes_no_races = false;
  /// It has mbarriers, which mean nothing unless they are initialised.
  bool assumes_initialisation = false;
  /// It has shared memory, where one thread reads what another has written before a barrier.
  bool orders_stores = false;

  /// All paths were followed, so the code's assumptions hold.
  bool was_executed = false;
  /// No divisor is 0, or -1 in a signed division.
  bool has_proper_divisors = false;
  /// For accesses whose bounds are open.
  std::vector<IndexCheck> index_checks;
  /// The proof of races rests on them.
  std::vector<OverflowCheck> overflow_checks;
};

struct ProofResult {
  /// For every launch that the contract admits.
  Proof always;
  /// Conditions on the launch under which more of the bounds are proved, in the contract language. There may be none.
  std::vector<std::string> limits;
  Proof within_limits;
  /// False if the solver died or hung, so that another try may prove more.
  bool is_repeatable = true;

  std::string encode() const;
  static std::optional<ProofResult> decode(llvm::StringRef text);
};

/// If `queries` is not null, it gets all that the solver was asked, as a script that Z3 can run.
ProofResult prove(const ProofTask& task, std::string* queries);

} // namespace ferrule::proof
