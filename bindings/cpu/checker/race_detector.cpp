#include "bindings/cpu/checker/race_detector.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace ferrule::cpu {
namespace {

/// Atomics and equal stores do not supersede each other, so a counter's history would grow with the grid. It keeps
/// this many: the oldest half and the newest. As many reads outlive a write that they do not race with.
constexpr unsigned max_history = 16;

std::uint32_t differing_bytes(std::uint32_t first, std::uint32_t second) {
  std::uint32_t bytes = 0;
  for (unsigned byte = 0; byte < word_size; ++byte)
    if (((first ^ second) >> 8 * byte & 0xff) != 0) bytes |= 1U << byte;
  return bytes;
}

WordAccess restricted(WordAccess access, std::uint32_t bytes) {
  access.bytes &= bytes;
  return access;
}

std::uint64_t first_address(std::uint64_t word, std::uint32_t bytes) { return word + std::countr_zero(bytes); }

} // namespace

RaceDetector::History& RaceDetector::history_of(std::uint64_t word) {
  return pages_[word / word_size / words_per_page][word / word_size % words_per_page];
}

void RaceDetector::push(Link& list, const WordAccess& access, Time time) {
  Link link = free_records_;
  if (link != 0) {
    free_records_ = records_[link].older;
  } else {
    link = records_.size();
    records_.emplace_back();
  }
  records_[link] = {access, list, time};
  list = link;
}

template <class Visit> void RaceDetector::filter(Link& list, Visit visit) {
  for (Link* link = &list; *link != 0;) {
    Record& record = records_[*link];
    if (visit(record))
      link = &record.older;
    else
      free_records_ = std::exchange(*link, std::exchange(record.older, free_records_));
  }
}

void RaceDetector::start_block(std::uint64_t block) {
  order_.start_block(block);
  last_stores_.clear();
  contests_.clear();
}

bool RaceDetector::has_expired(const Record& record, bool is_shared, const WordAccess& access) const {
  return is_shared &&
         (order_.is_before_last_barrier(record.time) || block_of(record.access.thread) != block_of(access.thread));
}

bool RaceDetector::is_ordered(std::uint64_t word, const Record& earlier, const WordAccess& access) const {
  const std::uint32_t thread = index_in_block(access.thread);
  const AccessSite& site = *earlier.access.site;
  return order_.precedes(earlier.access.thread, earlier.time, thread) ||
         (site.is_atomic() && site.writes() && !access.site->is_atomic() &&
          order_.has_observed(thread, word, earlier.time));
}

bool RaceDetector::conflicts(std::uint64_t word, const Record& earlier, const WordAccess& access) const {
  const AccessSite& first = *earlier.access.site;
  const AccessSite& second = *access.site;
  if ((earlier.access.bytes & access.bytes) == 0) return false;
  const bool is_in_scope = block_of(earlier.access.thread) == block_of(access.thread) ||
                           (first.ordering.scope == Scope::Device && second.ordering.scope == Scope::Device);
  return !(first.is_atomic() && second.is_atomic() && is_in_scope) && !is_ordered(word, earlier, access);
}

Race RaceDetector::race_between(std::uint64_t address, const Record& earlier, const WordAccess& access) const {
  const ThreadId issuer = earlier.access.thread;
  const bool is_pending = earlier.access.site->is_async() && block_of(issuer) == block_of(access.thread) &&
                          !order_.precedes(issuer, earlier.time, index_in_block(issuer));
  return {address, earlier.access, access, is_pending};
}

void RaceDetector::check_proxy_fence(std::uint64_t word, const WordAccess& read) {
  const auto found = last_stores_.find(word);
  if (found == last_stores_.end()) return;
  const auto& [store, older, time] = found->second;
  const std::uint32_t reader = index_in_block(read.thread);
  if ((store.bytes & read.bytes) != 0 && order_.precedes(store.thread, time, reader) &&
      !order_.is_fenced(index_in_block(store.thread), time, reader))
    on_doubt_(word, restricted(read, store.bytes), {first_address(word, store.bytes), store, read, false, true});
}

void RaceDetector::read(std::uint64_t word, bool is_shared, const WordAccess& access, Channel channel) {
  if (is_shared && access.site->bypasses_threads()) check_proxy_fence(word, access);
  const Time time = order_.stamp(channel);
  History& history = history_of(word);
  bool has_atomic_write = false;
  filter(history.writes, [&](const Record& write) {
    if (has_expired(write, is_shared, access)) return false;
    has_atomic_write |= write.access.site->is_atomic();
    if (conflicts(word, write, access)) {
      const WordAccess doubtful = restricted(access, write.access.bytes);
      on_doubt_(word, doubtful, race_between(first_address(word, doubtful.bytes), write, access));
    }
    return true;
  });
  if (const auto found = contests_.find(word); found != contests_.end() && (found->second.bytes & access.bytes) != 0)
    on_doubt_(word, restricted(access, found->second.bytes), found->second.race);
  if (has_atomic_write && access.site->is_result_used) order_.observe_word(index_in_block(access.thread), word);
  if (access.site->writes()) return;

  if (history.reads != 0) {
    const Record& last = records_[history.reads];
    if (has_expired(last, is_shared, access))
      filter(history.reads, [&](const Record& read) { return !has_expired(read, is_shared, access); });
    else if (last.time == time && last.access.site == access.site && last.access.thread == access.thread &&
             last.access.bytes == access.bytes && last.access.value == access.value)
      return;
  }
  push(history.reads, access, time);
}

void RaceDetector::check_against_reads(std::uint64_t word, bool is_shared, const WordAccess& access, History& history) {
  unsigned kept = 0;
  filter(history.reads, [&](Record& read) {
    if (has_expired(read, is_shared, access)) return false;
    if ((read.access.bytes & access.bytes) == 0) return true;
    if (conflicts(word, read, access)) {
      const WordAccess doubtful = restricted(read.access, access.bytes);
      const std::uint64_t address = first_address(word, doubtful.bytes);
      on_doubt_(word, doubtful,
                read.access.site->is_async() ? race_between(address, read, access)
                                             : Race{address, access, read.access});
    } else if (++kept <= max_history) {
      return true;
    }
    read.access.bytes &= ~access.bytes;
    return read.access.bytes != 0;
  });
}

void RaceDetector::write(std::uint64_t word, bool is_shared, const WordAccess& access, Channel channel) {
  History& history = history_of(word);
  check_against_reads(word, is_shared, access, history);
  if (const auto found = contests_.find(word); found != contests_.end()) found->second.bytes &= ~access.bytes;

  const AccessSite& site = *access.site;
  unsigned kept = 0;
  filter(history.writes, [&](Record& write) {
    if (has_expired(write, is_shared, access)) return false;
    const AccessSite& theirs = *write.access.site;
    if (conflicts(word, write, access)) {
      std::uint32_t bytes = write.access.bytes & access.bytes;
      if (!site.is_atomic() && !theirs.is_atomic()) bytes &= differing_bytes(write.access.value, access.value);
      const Race race = race_between(first_address(word, bytes), write, access);
      if (bytes != 0 && is_shared && (site.is_async() || theirs.is_async()))
        contests_[word] = {contests_[word].bytes | bytes, race};
      else if (bytes != 0 && !write_race_)
        write_race_ = race;
    } else if (!site.is_atomic()) {
      // Whatever races with the earlier write from now on races with this store too.
      write.access.bytes &= ~access.bytes;
    }
    kept += write.access.bytes != 0 ? 1 : 0;
    return write.access.bytes != 0;
  });
  if (unsigned place = 0; kept >= max_history)
    filter(history.writes, [&](const Record&) { return ++place != max_history / 2; });

  push(history.writes, access, order_.stamp(channel));
  // Triton lets `wgmma` read what `cp.async` has written without a proxy fence.
  if (is_shared && site.is_async()) last_stores_.erase(word);
  if (is_shared && !site.is_async()) last_stores_[word] = records_[history.writes];
}

} // namespace ferrule::cpu
