#include "linker/proof/simulation/shadow_memory.hpp"

#include "frontends/ir/safe_code.hpp"

namespace ferrule::proof {
namespace {

constexpr unsigned max_samples = 96;
constexpr std::size_t max_strays = 8;
constexpr std::size_t max_unwritten = 100'000;
/// Of a matrix or a copy, whose value is one term, the sources of so many places are kept.
constexpr unsigned sampled_places = 4;

bool is_plain_store(const SymbolicAccess& access) { return writes(access.kind) && !is_atomic(access.kind); }

bool overlap(const Party& a, const Party& b) { return a.offset < b.offset + b.bytes && b.offset < a.offset + a.bytes; }

} // namespace

void ShadowMemory::start_block() {
  std::erase_if(words_, [](const auto& entry) { return entry.first.first->visibility != Region::Visibility::Grid; });
  strays_.clear();
  reported_.clear();
}

ShadowMemory::Words& ShadowMemory::words_of(const Party& party) {
  const Region* region = party.access->region;
  if (const auto slot = region->slot) {
    const auto is_partner = [&](const auto& entry) { return function_.contract.allows_inplace(entry.first, *slot); };
    const auto partner = llvm::find_if(by_slot_, is_partner);
    region = by_slot_.try_emplace(*slot, partner != by_slot_.end() ? partner->second : region).first->second;
  }
  return words_[{region, region->visibility == Region::Visibility::Thread ? party.thread : 0}];
}

void ShadowMemory::for_each_word(const Party& party, llvm::function_ref<void(Word&, std::uint8_t)> visit) {
  Words& words = words_of(party);
  const Integer end = party.offset + party.bytes;
  for (Integer start = floor_divide(party.offset, word_size) * word_size; start < end && !is_exhausted();
       start += word_size) {
    ++words_visited_;
    const auto first = static_cast<unsigned>(std::max(party.offset, start) - start);
    const auto last = static_cast<unsigned>(std::min(end, start + word_size) - start);
    visit(words[static_cast<std::int64_t>(start)], (1U << last) - (1U << first));
  }
}

ShadowMemory::Record ShadowMemory::record_of(const Party& party, const Knowledge& knowledge) {
  const Completion completion = party.access->completion;
  if (completion == Completion::Phase) return {party, knowledge.mbarrier, knowledge.phase};
  return {party, knowledge.layout.entry(completion, party.thread), party.access->when.step};
}

bool ShadowMemory::may_conflict(const Party& a, const Party& b) const {
  const SymbolicAccess& first = *a.access;
  const SymbolicAccess& second = *b.access;
  if (!writes(first.kind) && !writes(second.kind)) return false;
  if (function_.interface.is_safe && is_race_free_by_type(*first.instruction) &&
      is_race_free_by_type(*second.instruction))
    return false;
  if (!is_atomic(first.kind) || !is_atomic(second.kind)) return true;
  const AtomicScope scope = std::min(first.scope, second.scope);
  if (a.block == b.block) return scope == AtomicScope::Thread;
  if (scope != AtomicScope::Cluster) return scope < AtomicScope::Cluster;
  if (function_.contract.cluster.empty()) return true;
  const auto cluster = constant_shape(function_.contract.cluster);
  return cluster && llvm::any_of(llvm::zip(launch_.block, *cluster), [&](const auto& axis) {
           const auto& [index, size] = axis;
           return quotient(a.block->known(index), size) != quotient(b.block->known(index), size);
         });
}

bool ShadowMemory::is_over(const Record& earlier, const Party& later, const Knowledge& knowledge) {
  if (earlier.block != later.block) return false;
  const bool is_own = earlier.thread == later.thread;
  // The parts of one instruction do not race with each other.
  if (is_own && (earlier.access->completion == Completion::Now || earlier.access->when.time == later.access->when.time))
    return true;
  return knowledge.clock[earlier.entry] > earlier.stamp;
}

void ShadowMemory::compare(const Record& earlier, const Party& later, const Knowledge& knowledge) {
  if (!overlap(earlier, later) || !may_conflict(earlier, later)) return;
  if (!is_over(earlier, later, knowledge)) return report({earlier, later});
  const SymbolicAccess& store = *earlier.access;
  if (later.access->is_in_async_proxy && reads(later.access->kind) && store.completion == Completion::Now &&
      writes(store.kind) && !store.is_to_mbarrier && store.region->visibility == Region::Visibility::Block &&
      knowledge.clock[knowledge.layout.entry(Completion::Fence, earlier.thread)] <= earlier.stamp)
    report({earlier, later, true});
}

void ShadowMemory::report(const Conflict& conflict) {
  // Many are harmless, such as those of lanes whose loads are not used. So later ones are sampled too.
  const unsigned count = ++reported_[{conflict.earlier.access->instruction, conflict.later.access->instruction}];
  if (count <= max_samples || (count % 61 == 0 && count < 61 * max_samples)) conflicts.push_back(conflict);
}

void ShadowMemory::note_sources(const Party& load) {
  const SymbolicAccess& access = *load.access;
  const bool is_plain = effects_of(*access.instruction).operation == Operation::Load;
  const auto lanes =
      static_cast<unsigned>(is_plain ? access.value.size() : std::min<Integer>(sampled_places, load.bytes));
  auto& sources = load.block->sources[{&access, load.thread}];
  const std::size_t known = unwritten.size();
  for (unsigned lane = 0; lane < lanes; ++lane) {
    Party part = load;
    part.bytes = load.bytes / lanes;
    part.offset += lane * part.bytes;
    bool is_written = part.bytes == 0;
    StoredLane& source = sources.emplace_back();
    bool is_first = true;
    for_each_word(part, [&](const Word& word, std::uint8_t bytes) {
      is_written |= (word.written & bytes) != 0;
      const Number number = word.stores[llvm::countr_zero(bytes)];
      if (!std::exchange(is_first, false) || number == 0 || (word.changed & bytes) != 0) return;
      const Record& store = records_[number - 1];
      source = {store.access, store.thread,
                static_cast<unsigned>((part.offset - store.offset) * store.access->value.size() / store.bytes)};
    });
    if (!is_written && unwritten.size() < max_unwritten) unwritten.push_back({part, is_plain ? lane : 0});
  }
  for (UnwrittenRead& read : llvm::drop_begin(unwritten, known)) read.is_partial = unwritten.size() - known < lanes;
}

void ShadowMemory::access(const Party& party, const Knowledge& knowledge) {
  const SymbolicAccess& access = *party.access;
  if (access.kind == AccessKind::Load && !access.value.empty() && access.region->visibility != Region::Visibility::Grid)
    note_sources(party);
  for (Stray& stray : strays_)
    if (stray.record.access->region == access.region && may_conflict(stray.record, party) &&
        (stray.record.thread == party.thread ? stray.is_made_by_others_too : !is_over(stray.record, party, knowledge)))
      close(stray, party);

  records_.push_back(record_of(party, knowledge));
  const auto number = static_cast<Number>(records_.size());
  Number last = 0;
  const auto compare_with = [&](Number earlier) {
    if (earlier != 0 && std::exchange(last, earlier) != earlier) compare(records_[earlier - 1], party, knowledge);
  };
  for_each_word(party, [&](Word& word, std::uint8_t bytes) {
    llvm::for_each(word.stores, compare_with);
    if (writes(access.kind) || word.changed != 0) llvm::for_each(word.others, compare_with);
    if (access.initialises()) word.written |= bytes;
    if (!is_plain_store(access)) {
      word.others[party.thread / warp_size % 4 * 2 + party.thread % 2] = number;
      if (writes(access.kind)) word.changed |= bytes;
      return;
    }
    word.changed &= ~bytes;
    for (const auto& [byte, store] : llvm::enumerate(word.stores))
      if ((bytes >> byte & 1) != 0) store = number;
  });
}

void ShadowMemory::may_write(const Party& party) {
  const bool initialises = party.access->initialises();
  for_each_word(party, [&](Word& word, std::uint8_t bytes) {
    word.changed |= bytes;
    if (initialises) word.written |= bytes;
  });
}

void ShadowMemory::close(Stray& stray, const Party& other) {
  const Record& record = stray.record;
  if (stray.open_bytes.none() || !overlap(record, other)) return;
  stray.open_bytes.reset(static_cast<unsigned>(std::max<Integer>(other.offset - record.offset, 0)),
                         static_cast<unsigned>(std::min(other.offset + other.bytes - record.offset, record.bytes)));
  // The thread's own store only fills a gap, and is no party to the race.
  if (other.thread != record.thread) stray.sample = other;
  if (stray.open_bytes.any() || !stray.sample) return;
  Party landed = record;
  landed.offset = stray.sample->offset;
  landed.bytes = stray.sample->bytes;
  report({landed, *stray.sample});
}

void ShadowMemory::access_somewhere(const Party& party, const Knowledge& knowledge, bool is_made_by_others_too) {
  if (strays_.size() == max_strays) strays_.pop_front();
  Stray& stray = strays_.emplace_back(record_of(party, knowledge), is_made_by_others_too,
                                      llvm::BitVector(static_cast<unsigned>(party.bytes), true));
  const auto close_with = [&](Number number) {
    const Record* earlier = number != 0 ? &records_[number - 1] : nullptr;
    if (earlier != nullptr && may_conflict(*earlier, party) &&
        (earlier->thread == party.thread ? is_made_by_others_too : !is_over(*earlier, party, knowledge)))
      close(stray, *earlier);
  };
  for_each_word(party, [&](const Word& word, std::uint8_t) {
    llvm::for_each(word.stores, close_with);
    llvm::for_each(word.others, close_with);
  });
  // What is left open cannot be closed by the thread's own later stores alone.
  if (stray.open_bytes.any() && !stray.sample) stray.open_bytes.set();
}

} // namespace ferrule::proof
