// Which bytes were used, and when last, in bounded memory. It may cover more than it was given, but never less.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

namespace ferrule {

class RangeSet {
public:
  static constexpr std::size_t capacity = 512;

  RangeSet() { ranges_.reserve(capacity); }

  bool empty() const { return ranges_.empty(); }

  void add(std::uint64_t begin, std::uint64_t end, std::uint64_t time) {
    auto first = first_reaching(begin);
    // The same arrays again, as in most launches.
    if (first != ranges_.end() && first->begin <= begin && end <= first->end) {
      first->time = std::max(first->time, time);
      return;
    }
    auto last = first;
    Range joined{begin, end, time};
    for (; last != ranges_.end() && last->begin < end; ++last)
      joined = {std::min(joined.begin, last->begin), std::max(joined.end, last->end),
                std::max(joined.time, last->time)};
    if (first == last) {
      ranges_.insert(first, joined);
      if (ranges_.size() == capacity) coarsen();
    } else {
      *first = joined;
      ranges_.erase(first + 1, last);
    }
  }

  /// Takes only the ranges that were used after `since`.
  void add(const RangeSet& other, std::uint64_t time, std::uint64_t since = 0) {
    for (const Range& range : other.ranges_)
      if (range.time > since) add(range.begin, range.end, time);
  }

  bool is_used_after(std::uint64_t begin, std::uint64_t end, std::uint64_t time) {
    for (auto range = first_reaching(begin); range != ranges_.end() && range->begin < end; ++range)
      if (range->time > time) return true;
    return false;
  }

  void forget_until(std::uint64_t time) {
    std::erase_if(ranges_, [&](const Range& range) { return range.time <= time; });
  }

private:
  struct Range {
    std::uint64_t begin;
    std::uint64_t end;
    std::uint64_t time;
  };

  std::vector<Range>::iterator first_reaching(std::uint64_t address) {
    return std::ranges::upper_bound(ranges_, address, {}, &Range::end);
  }

  /// Closes the narrowest quarter of the gaps, which makes room for many additions.
  void coarsen() {
    std::array<std::uint64_t, capacity - 1> gaps;
    for (std::size_t index = 0; index < gaps.size(); ++index)
      gaps[index] = ranges_[index + 1].begin - ranges_[index].end;
    constexpr std::size_t joins = capacity / 4;
    std::ranges::nth_element(gaps, gaps.begin() + joins);
    auto kept = ranges_.begin();
    std::size_t joined = 0;
    for (auto next = kept + 1; next != ranges_.end(); ++next) {
      if (joined < joins && next->begin - kept->end <= gaps[joins]) {
        *kept = {kept->begin, next->end, std::max(kept->time, next->time)};
        ++joined;
      } else {
        *++kept = *next;
      }
    }
    ranges_.erase(kept + 1, ranges_.end());
  }

  /// Sorted and disjoint.
  std::vector<Range> ranges_;
};

} // namespace ferrule
