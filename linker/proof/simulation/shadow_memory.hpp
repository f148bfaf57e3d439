// Remembers who has accessed each word, and notices accesses that meet without order, and reads of what is unwritten.
// Whether those matter is decided later, once it is known where the values have gone.
#pragma once

#include "linker/proof/simulation/clock.hpp"
#include "linker/proof/simulation/replayed_block.hpp"

namespace ferrule::proof {

struct Conflict {
  Party earlier;
  Party later;
  /// They are in order, but the later is in the async proxy and there is no proxy fence between them.
  bool lacks_fence = false;
};

struct UnwrittenRead {
  Party party;
  unsigned lane;
  /// Some other lane has been written.
  bool is_partial = false;
};

/// What a thread knows as it makes an access.
struct Knowledge {
  const ClockLayout& layout;
  const Clock& clock;
  /// If a phase completes the access: its mbarrier, and which phase of that.
  std::size_t mbarrier = 0;
  std::uint32_t phase = 0;
};

class ShadowMemory {
public:
  explicit ShadowMemory(const ProofContext& context) : function_(context.function), launch_(context.launch) {}

  /// Shared and local memory start afresh.
  void start_block();
  void access(const Party& party, const Knowledge& knowledge);
  /// One whose offset depends on data. It has the bytes that it may reach.
  void access_somewhere(const Party& party, const Knowledge& knowledge, bool is_made_by_others_too);
  /// A store that may or may not be made, or that is made somewhere in these bytes.
  void may_write(const Party& party);
  bool is_exhausted() const { return words_visited_ > max_words; }

  /// A few for each pair of instructions.
  std::vector<Conflict> conflicts;
  std::vector<UnwrittenRead> unwritten;

private:
  static constexpr std::size_t max_words = 12'000'000;
  static constexpr Integer word_size = 4;

  struct Record : Party {
    /// It is over for whoever has more than `stamp` at this entry of its clock.
    std::size_t entry;
    std::uint32_t stamp;
  };
  /// Of records, from 1.
  using Number = std::uint32_t;
  struct Word {
    /// By byte.
    std::array<Number, word_size> stores{};
    /// Some of the loads and atomics since.
    std::array<Number, 8> others{};
    /// The bytes that may have been written, and those whose value is not that of their store.
    std::uint8_t written = 0;
    std::uint8_t changed = 0;
  };
  /// An access that conflicts with others wherever it lands.
  struct Stray {
    Record record;
    bool is_made_by_others_too;
    llvm::BitVector open_bytes;
    std::optional<Party> sample;
  };
  using Words = llvm::DenseMap<std::int64_t, Word>;

  Words& words_of(const Party& party);
  void for_each_word(const Party& party, llvm::function_ref<void(Word&, std::uint8_t bytes)> visit);
  static Record record_of(const Party& party, const Knowledge& knowledge);
  bool may_conflict(const Party& a, const Party& b) const;
  static bool is_over(const Record& earlier, const Party& later, const Knowledge& knowledge);
  void compare(const Record& earlier, const Party& later, const Knowledge& knowledge);
  void report(const Conflict& conflict);
  void note_sources(const Party& load);
  void close(Stray& stray, const Party& other);

  const CheckedFunction& function_;
  const Launch& launch_;
  std::deque<Record> records_;
  /// By array, and for a local one by thread.
  std::map<std::pair<const Region*, unsigned>, Words> words_;
  /// The first array of each `inplace` pair stands for both.
  std::map<std::size_t, const Region*> by_slot_;
  std::deque<Stray> strays_;
  llvm::DenseMap<std::pair<const llvm::Instruction*, const llvm::Instruction*>, unsigned> reported_;
  std::size_t words_visited_ = 0;
};

} // namespace ferrule::proof
