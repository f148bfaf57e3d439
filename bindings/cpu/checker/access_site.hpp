// What the checker is told about an instruction that accesses memory.
#pragma once

#include "abi/support/diagnostic.hpp"
#include "frontends/ir/access_kind.hpp"

namespace ferrule::cpu {

/// The threads that an atomic or a fence is for. One launch cannot tell PTX's `.gpu` from `.sys`.
enum class Scope : std::uint8_t { Block, Device };

/// The memory order of an atomic or a fence. The default is that of a volatile access.
struct Ordering {
  Scope scope = Scope::Device;
  bool acquires = false;
  bool releases = false;
  /// It adds to an integer counter, as the atomic that finds the last block to finish does.
  bool counts = false;
};

/// Asynchronous accesses of one kind. Those of one owner end in the order in which they began, as far as waits can
/// tell.
enum class Queue : std::uint8_t {
  /// The access ends with its instruction.
  None,
  /// The stores of a thread's `cp.async`.
  Copies,
  /// The stores of the bulk copies that signal one mbarrier.
  BulkLoads,
  /// The two sides of a thread's bulk copies to global memory.
  BulkReads,
  BulkWrites,
  /// The reads of a warpgroup's `wgmma`.
  Products,
};

struct AccessSite {
  /// A volatile access counts as an atomic one.
  AccessKind kind;
  std::uint32_t align;
  Ordering ordering;
  /// Of an atomic. A thread that ignores what it read has learnt nothing about other threads.
  bool is_result_used = false;
  Queue queue = Queue::None;
  /// What errors call it, unless it is a plain load, store or atomic.
  std::string_view noun;
  Location location;
  /// The variable that its address comes from, if that shows.
  std::string variable;
  std::uint64_t variable_size = 0;

  bool is_async() const { return queue != Queue::None; }
  /// PTX calls that the async proxy.
  bool bypasses_threads() const { return is_async() && queue != Queue::Copies; }
  bool reads() const { return kind != AccessKind::Store && kind != AccessKind::AtomicStore; }
  bool writes() const { return ferrule::writes(kind); }
  bool is_atomic() const { return ferrule::is_atomic(kind); }
};

} // namespace ferrule::cpu
