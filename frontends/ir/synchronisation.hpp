// What an instruction does to the order between threads, and to its thread's asynchronous work.
#pragma once

#include "frontends/ir/effects.hpp"

namespace ferrule {

/// The asynchronous operations that a thread commits in groups, and awaits in the order of those.
enum class Queue : std::uint8_t { Copies, BulkCopies, Products };

struct Synchronisation {
  enum class Kind : std::uint8_t {
    None,
    /// Of the lanes that the mask in its Effects names.
    WarpBarrier,
    /// One of the block's sixteen, which `barrier` names, for `count` threads or else for all.
    Barrier,

    Commit,
    /// For all groups but the last `pending`.
    WaitForGroups,
    /// It lets bulk copies, tensor copies and `wgmma` see what ordinary stores have written.
    ProxyFence,

    // Of the mbarrier at the address `barrier`
    /// For `count` arrivals in each phase.
    Initialise,
    Invalidate,
    /// It counts as `count` arrivals, or else one. With `bytes` it is an Expect first.
    Arrive,
    /// The phase is to wait for `bytes` more.
    Expect,
    /// A copy, which delivers its bytes once it is done.
    Deliver,
    /// The phase is to wait for this thread's `cp.async` so far.
    AttachCopies,
    /// Tells whether the phase of this `parity` is complete, or that of the arrival which gave the `token`.
    Poll,
  };

  Kind kind = Kind::None;
  llvm::Value* barrier = nullptr;
  llvm::Value* count = nullptr;
  llvm::Value* bytes = nullptr;
  llvm::Value* parity = nullptr;
  llvm::Value* token = nullptr;
  /// False for a Barrier at which the thread only arrives.
  bool waits = true;
  /// An AttachCopies that is an arrival too.
  bool arrives = false;

  Queue queue = Queue::Copies;
  unsigned pending = 0;
  /// `cp.async.wait_all`.
  bool commits_first = false;
  /// The groups need only have read their sources.
  bool awaits_reads_only = false;

  bool is_about_mbarrier() const { return kind >= Kind::Initialise; }
};

/// Nothing if it synchronises, but one of its operands is no plain value.
std::optional<Synchronisation> synchronisation_of(const llvm::Instruction& instruction, const Effects& effects);

} // namespace ferrule
