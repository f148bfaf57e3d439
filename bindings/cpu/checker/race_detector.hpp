// Finds the pairs of accesses that conflict and that happens-before does not order.
//
// Each aligned word of four bytes has a history: the writes that no later store has superseded, and the reads since
// about then. A new access is held against it. Two writes that race are an error unless they are plain stores of one
// value. A read that races is only *doubtful*, and the Checker finds out whether its value matters.
//
// A copy to shared memory that races with another write leaves its bytes *contested*. That is no error yet, since a
// pipeline may fetch past its end into a buffer that nobody reads again, but every read of them is doubtful until they
// are overwritten.
//
// A bulk copy or a `wgmma` that reads what a thread has stored in shared memory needs a proxy fence between the two,
// however they are ordered. Barriers do not make up for it, so the last store to each word is kept beyond them.
#pragma once

#include "bindings/cpu/checker/happens_before.hpp"

#include <deque>
#include <functional>
#include <optional>
#include <unordered_map>

namespace ferrule::cpu {

constexpr std::uint64_t word_size = 4;

/// The part of an access that lies in one word.
struct WordAccess {
  const AccessSite* site;
  ThreadId thread : 60;
  /// A bit for each byte of the word.
  std::uint64_t bytes : 4;
  /// For a plain store, the word as it left it. For a read, a number that the detector only hands back.
  std::uint32_t value;
};

struct Race {
  std::uint64_t address;
  WordAccess first;
  WordAccess second;
  /// `first` is asynchronous, and its thread had not yet waited for it.
  bool is_pending = false;
  /// They are in order, but no proxy fence lies between them.
  bool lacks_fence = false;
};

/// A `word` is an address that is a multiple of `word_size`.
class RaceDetector {
public:
  /// Told of a read, with only its doubtful bytes, and of the race that makes them so.
  using DoubtHandler = std::function<void(std::uint64_t word, const WordAccess& read, const Race& race)>;

  RaceDetector(std::uint32_t threads_per_block, DoubtHandler on_doubt)
      : order_(threads_per_block), on_doubt_(std::move(on_doubt)) {}

  HappensBefore& order() { return order_; }
  /// The first between two writes.
  const std::optional<Race>& write_race() const { return write_race_; }

  void start_block(std::uint64_t block);
  /// An atomic update is a read and then a write.
  void read(std::uint64_t word, bool is_shared, const WordAccess& access, Channel channel);
  void write(std::uint64_t word, bool is_shared, const WordAccess& access, Channel channel);

private:
  /// An index into `records_`. Zero ends a list.
  using Link = std::uint32_t;
  struct Record {
    WordAccess access;
    Link older;
    Time time;
  };
  /// Two lists, each with its newest record first.
  struct History {
    Link writes = 0;
    Link reads = 0;
  };
  struct Contest {
    std::uint32_t bytes;
    Race race;
  };
  static constexpr std::uint64_t words_per_page = 256;

  History& history_of(std::uint64_t word);
  void push(Link& list, const WordAccess& access, Time time);
  /// Walks a list from its newest record, and removes those for which `visit` returns false.
  template <class Visit> void filter(Link& list, Visit visit);

  /// Whether the record is of shared memory and can race with nothing any more.
  bool has_expired(const Record& record, bool is_shared, const WordAccess& access) const;
  bool is_ordered(std::uint64_t word, const Record& earlier, const WordAccess& access) const;
  bool conflicts(std::uint64_t word, const Record& earlier, const WordAccess& access) const;
  Race race_between(std::uint64_t address, const Record& earlier, const WordAccess& access) const;
  void check_proxy_fence(std::uint64_t word, const WordAccess& read);
  void check_against_reads(std::uint64_t word, bool is_shared, const WordAccess& access, History& history);

  HappensBefore order_;
  DoubtHandler on_doubt_;
  std::optional<Race> write_race_;
  std::unordered_map<std::uint64_t, std::array<History, words_per_page>> pages_;
  std::deque<Record> records_{1};
  Link free_records_ = 0;
  // Of the running block, by word:
  std::unordered_map<std::uint64_t, Record> last_stores_;
  std::unordered_map<std::uint64_t, Contest> contests_;
};

} // namespace ferrule::cpu
