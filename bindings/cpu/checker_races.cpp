// Within a block, the accesses between two barriers are sorted and compared. Between blocks nothing orders them, so
// each byte remembers who wrote it. The first pass learns all the writes, and the second holds the reads against them.
#include "abi/support/text.hpp"
#include "bindings/cpu/checker.hpp"

#include <algorithm>

namespace ferrule::cpu {
namespace {

constexpr std::uint64_t page_size = 4096;
/// Of one thread's stores by one instruction to one place, in one phase.
constexpr std::ptrdiff_t max_repeats = 4;

} // namespace

Checker::Writer* Checker::writer_of(std::uint64_t address, bool creates) {
  if (!creates && !writers_.contains(address / page_size)) return nullptr;
  return &writers_.try_emplace(address / page_size, page_size).first->second[address % page_size];
}

void Checker::record_write(const Event& event, const Value* old) {
  if (pass_ != Pass::Writes || is_shared(event.address)) return;
  for (std::uint32_t byte = 0; byte < event.bytes; ++byte) {
    Writer& writer = *writer_of(event.address + byte, true);
    const Party first = parties_[writer.party];
    if (first.site == nullptr || (first.block == event.party.block && first.site->is_atomic() && old != nullptr)) {
      const Party& last = parties_.back();
      if (last.site != event.party.site || last.thread != event.party.thread || last.block != event.party.block)
        parties_.push_back(event.party);
      writer.party = parties_.size() - 1;
    } else if (first.block != event.party.block) {
      writer.has_other_blocks = true;
      const bool is_harmless =
          old != nullptr ? !first.site->is_atomic() && (*old)[byte] == event.value[byte] : first.site->is_atomic();
      if (!is_harmless && !race_) race_ = describe_race(event.address + byte, first, event.party);
    }
  }
}

void Checker::inspect_read(const Event& event) {
  const AccessSite& site = *event.party.site;
  for (std::uint32_t byte = 0; byte < event.bytes; ++byte) {
    const std::uint64_t address = event.address + byte;
    if (is_shared(address)) {
      if (is_written_[address - address_of(shared_.data())]) continue;
      suspect(event, 1U << byte, [&]() -> Diagnostic {
        return {Severity::Error,
                {},
                concat("kernel ", kernel_, " read ", spell_place(address), ", which nothing had written"),
                {{site.location, concat("in thread (", join(event.party.thread, ", "), ") of block (",
                                        join(event.party.block, ", "), ')')}}};
      });
    } else if (const Writer* writer = writer_of(address, false);
               writer != nullptr && writer->party != 0 && !has_fences_ && !site.writes()) {
      const Party& first = parties_[writer->party];
      if ((first.block != event.party.block || writer->has_other_blocks) &&
          !(site.is_atomic() && first.site->is_atomic()))
        suspect(event, 1U << byte, [&] { return describe_race(address, first, event.party); });
    }
  }
}

void Checker::suspect(const Event& read, std::uint32_t bytes, const std::function<Diagnostic()>& describe) {
  doubtful_[key_of(read)] |= bytes;
  const auto earlier = std::ranges::find(suspects_, read.party.site, &Suspect::site);
  if (earlier == suspects_.end()) suspects_.push_back({read.party.site, describe()});
  // A read that comes too early finds nothing written, but what it lacks is a barrier.
  else if (earlier->fault.notes.size() == 1 && !has_fences_ && describe().notes.size() == 2)
    earlier->fault = describe();
}

void Checker::compare(const Event& write, const Event& other) {
  const AccessSite& theirs = *other.party.site;
  const std::uint64_t start = std::max(write.address, other.address);
  const std::uint64_t end = std::min(write.address + write.bytes, other.address + other.bytes);
  const bool is_ordered = write.thread == other.thread || (write.thread / warp_size == other.thread / warp_size &&
                                                           write.warp_phase != other.warp_phase);
  if (start >= end || is_ordered || (write.party.site->is_atomic() && theirs.is_atomic())) return;
  if (!theirs.writes()) {
    const auto bytes = static_cast<std::uint32_t>(((std::uint64_t{1} << (end - start)) - 1) << (start - other.address));
    if (!has_fences_) suspect(other, bytes, [&] { return describe_race(start, write.party, other.party); });
    return;
  }
  const auto* ours = write.value.begin() + (start - write.address);
  const bool is_same = !write.party.site->is_atomic() && !theirs.is_atomic() &&
                       std::equal(ours, ours + (end - start), other.value.begin() + (start - other.address));
  if (!is_same && !race_) race_ = describe_race(start, write.party, other.party);
}

void Checker::end_phase() {
  const auto place = [](const Event& event) {
    return std::tie(event.address, event.thread, event.party.site, event.warp_phase);
  };
  std::ranges::sort(events_, {},
                    [&](const Event& event) { return std::tuple_cat(place(event), std::tie(event.value)); });
  // Atomics are kept apart, since they are many and have nothing against each other.
  std::array<std::vector<Event>, 2> kept;
  for (const Event& event : events_) {
    std::vector<Event>& list = kept[event.party.site->is_atomic() ? 1 : 0];
    const std::ptrdiff_t repeats = event.party.site->kind == AccessKind::Store ? max_repeats : 1;
    if (std::ssize(list) < repeats || place(list.end()[-repeats]) != place(event)) list.push_back(event);
  }
  for (const std::vector<Event>& writes : kept) {
    for (const Event& write : writes) {
      if (!write.party.site->writes() || (race_ && pass_ == Pass::Writes)) continue;
      for (const std::vector<Event>& others : std::span(kept).first(write.party.site->is_atomic() ? 1 : 2))
        for (auto other = std::ranges::upper_bound(others, write.address - max_bytes, {}, &Event::address);
             other != others.end() && other->address < write.address + write.bytes; ++other)
          compare(write, *other);
    }
  }
  events_.clear();
  ++phase_;
}

Diagnostic Checker::describe_race(std::uint64_t address, const Party& first, const Party& second) const {
  const auto note = [](const Party& party) -> Note {
    const char* what = party.site->is_atomic() ? "the atomic" : party.site->writes() ? "the store" : "the load";
    return {party.site->location,
            concat(what, " in thread (", join(party.thread, ", "), ") of block (", join(party.block, ", "), ')')};
  };
  return {Severity::Error,
          {},
          concat("kernel ", kernel_, " has a race on ", spell_place(address)),
          {note(first), note(second)}};
}

} // namespace ferrule::cpu
