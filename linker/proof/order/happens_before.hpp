// Happens-before, for any two threads at any two times.
//
// A thread knows directly that an access is over if it is its own and earlier, or before its last barrier, or in a
// group or a phase that it has waited for. Else it may have learnt it from another thread, through a barrier or a
// phase:
//
//   consumer lane:  reads stage k  ->  __syncwarp()
//   its lane 0:                        __syncwarp()  ->  arrives at empty, phase k
//   producer:                                            has waited for that phase  ->  refills the stage
//
// So the question is followed backwards. The producer's wait has ended, so lane 0 has made that arrival, in some
// iteration that the solver may pick. If the read is known at every such arrival, it is known to the producer. Any
// thread that takes part will do as a witness, and a few likely ones are tried.
#pragma once

#include "linker/proof/order/channels.hpp"

namespace ferrule::proof {

/// A thread at one point of its run.
struct Observer {
  Triple thread;
  Time time;
  SyncState state;
  /// Its `cp.async` before this are done too.
  Time copied;
};

/// Something that a thread has started, or a phase.
struct Action {
  struct Phase {
    std::size_t channel;
    Term is_meant;
    Term number;
  };
  Triple thread;
  Time time;
  Completion completion = Completion::Now;
  /// If a phase completes it. Which channel that is on may depend on the thread.
  llvm::SmallVector<Phase, 1> phases;
};

/// Some thread of the same block, in some iteration: a renaming of the trace's variables.
struct Witness {
  Triple thread;
  Substitution renaming;
  Term exists;
};

class HappensBefore {
public:
  HappensBefore(ProofContext& context, const Trace& trace);

  const Trace& trace() const { return trace_; }
  /// By channel.
  llvm::ArrayRef<Protocol> protocols() const { return protocols_; }
  bool has_products() const { return has_products_; }

  Witness any_thread();
  Witness given_thread(const Triple& thread);
  /// Lets the witness be in any iteration of the loops around that moment.
  void vary_iterations(Witness& witness, const Moment& moment);
  Term rank_of(const Triple& thread) const;
  Term in_same(unsigned group, const Triple& a, const Triple& b) const;

  Observer observer(const Moment& moment, Substitution& renaming) const;
  Action action(const SymbolicAccess& access, Substitution& renaming) const;
  Action action(const SyncEvent& event, Substitution& renaming) const;

  /// It holds if the action may not be over for the observer, as far as chains of so many witnesses tell.
  Term unordered(const Action& action, const Observer& observer, unsigned hops);
  /// The same for an ordinary store and a read in the async proxy, which takes a proxy fence by either thread.
  Term unfenced(Action store, const Observer& observer, unsigned hops);

  /// Whether `given` rules out the formula for some number of hops.
  bool rules_out(Term given, llvm::function_ref<Term(unsigned hops)> formula);

private:
  enum class Link : std::uint8_t { None, BlockBarrier, WarpBarrier };

  Term is_known(const Action& action, const Observer& observer) const;
  Term follow(const Action& action, const Observer& observer, unsigned hops, Link last);
  /// Whether it holds of the thread at whichever of the events has this time.
  Term at_event(llvm::ArrayRef<const SyncEvent*> events, const Time& time, const Triple& thread,
                llvm::function_ref<Term(const Observer&)> holds);
  Term follow_channel(const Action& action, const Observer& observer, std::size_t channel, unsigned hops);
  Term at_arrival(std::size_t channel, Term phase, const Witness& arriver,
                  llvm::function_ref<Term(const Observer&)> holds);

  ProofContext& context_;
  Terms& terms_;
  const Trace& trace_;
  std::vector<Protocol> protocols_;
  std::vector<const SyncEvent*> block_barriers_;
  std::vector<const SyncEvent*> warp_barriers_;
  std::vector<const SyncEvent*> proxy_fences_;
  /// By channel: the threads that arrive at each of its instructions.
  std::vector<std::vector<llvm::BitVector>> roles_;
  /// The first thread that waits on each channel.
  llvm::SetVector<unsigned> leaders_;
  bool has_products_ = false;
  bool has_groups_ = false;
  /// How many more witnesses the current question may have.
  int witnesses_left_ = 0;
};

} // namespace ferrule::proof
