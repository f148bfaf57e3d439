// Finds a function's channels, and the protocol that each follows.
//
// The protocols that can be proved are the regular ones. A fixed set of threads arrives at each phase, each equally
// often. Each phase expects equally many bytes. And whoever waits does so for every phase in turn. Then a thread's own
// counts tell which phase it is at:
//
//   producer, step k:  wait(empty[k % 3], (k / 3 + 1) % 2)    its first three waits pass at once, so this is for phase
//   k - 3
//                      arrive_and_expect(full[k % 3], 8192)   phase k, which is its k-th arrival
//                      copy(..., full[k % 3])                 phase k, since it has delivered 8192 k bytes before
//
// The numbers are guessed, and the solver then checks that every event has the address and the parity that its count
// calls for.
#pragma once

#include "linker/proof/context.hpp"
#include "linker/proof/trace.hpp"

namespace ferrule::proof {

/// From a trace that has no channels yet. An event whose address cannot be listed is on none.
std::vector<Channel> find_channels(ProofContext& context, const Trace& trace);

struct Protocol {
  /// Why it is not regular, and where. If there is a flaw, the channel orders nothing.
  std::string flaw;
  const llvm::Instruction* place;

  llvm::BitVector arrivers;
  llvm::BitVector waiters;
  llvm::BitVector deliverers;
  /// For each phase, by each of those threads.
  Integer arrivals = 1;
  /// The bytes that some of the deliverers each bring to a phase.
  struct Share {
    Term is_among;
    Integer bytes;
  };
  llvm::SmallVector<Share, 1> shares;
  /// The waits that come before the one for phase 0.
  Integer lead = 0;

  /// For each of its events, the count that tells the phase, as it is where that event happens.
  llvm::DenseMap<const SyncEvent*, Term> counts;

  bool is_regular() const { return flaw.empty(); }
  /// The phase that an event is about. Of an early wait it is negative.
  Term phase_of(const SyncEvent& event) const;
  /// Whether the thread has so far delivered less than its share of this many phases.
  Term owes_bytes(Term delivered, Term phases, Substitution& thread) const;
  /// How many phases a thread has waited for.
  Term seen(const SyncState::Counts& own) const { return own.waits - lead; }
};

Protocol infer_protocol(ProofContext& context, const Trace& trace, std::size_t channel);

/// "an mbarrier in 'full'", or "barrier 2".
std::string describe(const ProofContext& context, const Channel& channel);

} // namespace ferrule::proof
