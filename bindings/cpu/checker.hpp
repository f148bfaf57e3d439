// Watches a launch for accesses out of bounds, races and reads of unwritten shared memory.
//
// Blocks run one after another, so a launch does the same each time. A read that races, or that finds nothing written,
// is a fault only if its value matters. That is found out by running the launch again with other values for it.
#pragma once

#include "bindings/cpu/block.hpp"
#include "frontends/ir/access_kind.hpp"

#include <map>
#include <unordered_map>

namespace ferrule::cpu {

/// An instruction that accesses memory.
struct AccessSite {
  /// A read-modify-write counts as an AtomicStore.
  AccessKind kind;
  std::uint32_t align;
  Location location;
  /// The variable that its address comes from, if that shows.
  std::string variable;
  std::uint64_t variable_size = 0;

  bool writes() const { return ferrule::writes(kind); }
  bool is_atomic() const { return ferrule::is_atomic(kind); }
};

class Checker {
public:
  /// All the global memory that a kernel may use. With `has_heap`, any other address is let through.
  Checker(std::vector<NamedMemory> memory, bool has_heap);

  /// Throws KernelFault. `launch` runs the whole grid, and is called several times.
  void run(const std::string& kernel, const std::function<void()>& launch);
  /// Its output has been printed already.
  bool is_repeating() const { return pass_ != Pass::Writes; }

  // For the block:
  void start_block(std::uint64_t index, std::span<std::byte> shared);
  /// At a barrier, and at the block's end.
  void end_phase();
  void order_warp(unsigned warp) { ++warp_phases_[warp]; }
  /// Threads may then be ordered by flags and locks, which is not followed.
  void note_fence() { has_fences_ = true; }

  /// Returns the address to use instead. `variable` is where the site's variable starts.
  std::uint64_t before(ThreadState& thread, const AccessSite& site, std::uint64_t address, std::uint64_t bytes,
                       std::uint64_t variable);
  /// Follows each plain store.
  void after_store();

private:
  static constexpr std::size_t max_bytes = 32;
  using Value = std::array<std::byte, max_bytes>;

  enum class Pass : std::uint8_t { Writes, Reads, Trial };

  struct Party {
    const AccessSite* site = nullptr;
    std::array<std::uint32_t, 3> thread{};
    std::array<std::uint32_t, 3> block{};
  };
  struct Event {
    std::uint64_t address;
    std::uint32_t thread;
    std::uint32_t warp_phase;
    std::uint32_t bytes;
    Party party;
    Value value{};
  };
  /// The first write to a byte of global memory.
  struct Writer {
    std::uint32_t party = 0;
    bool has_other_blocks = false;
  };
  /// A read: its block, phase, thread, address and instruction.
  using Key = std::tuple<std::uint64_t, std::uint32_t, std::uint32_t, std::uint64_t, const AccessSite*>;
  struct Suspect {
    const AccessSite* site;
    Diagnostic fault;
  };

  void check_bounds(ThreadState& thread, const AccessSite& site, std::uint64_t address, std::uint64_t bytes,
                    std::uint64_t variable);
  const NamedMemory* nearest(std::uint64_t address) const;
  std::string spell_place(std::uint64_t address) const;
  bool is_shared(std::uint64_t address) const { return address - address_of(shared_.data()) < shared_.size(); }

  Writer* writer_of(std::uint64_t address, bool creates);
  void record_write(const Event& event, const Value* old);
  void inspect_read(const Event& event);
  void compare(const Event& write, const Event& other);
  Diagnostic describe_race(std::uint64_t address, const Party& first, const Party& second) const;
  void suspect(const Event& read, std::uint32_t bytes, const std::function<Diagnostic()>& describe);
  Key key_of(const Event& event) const { return {block_, phase_, event.thread, event.address, event.party.site}; }

  std::vector<std::string> save() const;
  void restore(const std::vector<std::string>& contents) const;

  std::vector<NamedMemory> memory_;
  bool has_heap_;
  std::string kernel_;
  Pass pass_ = Pass::Writes;
  bool has_fences_ = false;
  std::uint64_t accesses_ = 0;
  std::uint64_t most_accesses_ = ~std::uint64_t{0};

  // Of the running block:
  std::uint64_t block_ = 0;
  std::uint32_t phase_ = 0;
  std::array<std::uint32_t, max_block_threads / warp_size> warp_phases_{};
  std::span<std::byte> shared_;
  std::vector<bool> is_written_;
  std::vector<Event> events_;
  bool awaits_value_ = false;

  std::unordered_map<std::uint64_t, std::vector<Writer>> writers_;
  std::vector<Party> parties_{1};
  std::optional<Diagnostic> race_;
  /// The first of each instruction, and the doubtful bytes of all.
  std::vector<Suspect> suspects_;
  std::map<Key, std::uint32_t> doubtful_;

  // Of a trial: the instruction whose doubtful reads are changed, or null for all, and what they then find.
  const AccessSite* on_trial_ = nullptr;
  std::byte filler_{};
  alignas(max_bytes) Value stand_in_{};
};

} // namespace ferrule::cpu
