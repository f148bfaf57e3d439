#include "bindings/cpu/checker/checker.hpp"

#include "abi/support/text.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace ferrule::cpu {
namespace {

/// Large and positive, large and negative, and zero, as integers and as floats.
constexpr std::array<std::byte, 3> fillers = {std::byte{0x4b}, std::byte{0xcb}, std::byte{0}};

} // namespace

Checker::Checker(const std::string& kernel, const LaunchShape& shape, const ClusterLayout& cluster, LaunchMemory memory)
    : kernel_(quote(kernel)), shape_(shape), cluster_(cluster), memory_(std::move(memory)) {}

void Checker::run(const FaultRecord* record, const std::function<void()>& launch) {
  launch();
  // A thread whose check failed has skipped work, and what follows from that would hide the cause.
  if (record != nullptr && record->is_taken != 0) return;
  undo_log_.keep_result();
  const std::unique_ptr<UndoLog, void (*)(UndoLog*)> restore(&undo_log_, [](UndoLog* log) { log->restore_result(); });
  most_accesses_ = 4 * accesses_ + 100'000;
  find_races(launch);
}

bool Checker::repeats_result(Pass pass, const std::function<void()>& launch) {
  undo_log_.restore_start();
  heap_.start_repeat();
  pass_ = pass;
  accesses_ = 0;
  try {
    launch();
  } catch (const KernelFault& fault) {
    // Only an interrupt names no thread.
    if (fault.diagnostics().front().notes.empty()) throw;
    return false;
  }
  return undo_log_.matches_result();
}

void Checker::find_races(const std::function<void()>& launch) {
  detector_.emplace(cluster_.threads(),
                    [this](std::uint64_t word, const WordAccess& read, const Race& race) { doubt(word, read, &race); });
  const bool is_repeatable = repeats_result(Pass::Races, launch);
  if (const std::optional<Race>& race = detector_->write_race()) throw KernelFault(std::vector{describe(*race)});
  detector_.reset();

  const auto matters = [&](const AccessSite* site) {
    on_trial_ = site;
    return std::ranges::any_of(fillers, [&](std::byte filler) {
      filler_ = filler;
      return !repeats_result(Pass::Trial, launch);
    });
  };
  // A kernel whose result depends on a clock cannot be judged by that result.
  if (!is_repeatable || suspects_.empty() || !matters(nullptr)) return;
  const auto guilty = suspects_.size() > 1 ? std::ranges::find_if(suspects_, matters, &Suspect::site) : suspects_.end();
  throw KernelFault(std::vector{(guilty != suspects_.end() ? *guilty : suspects_.front()).fault});
}

void Checker::start_block(std::uint64_t index, std::span<std::byte> shared) {
  block_ = index;
  shared_ = shared;
  std::ranges::fill(shared, std::byte{0});
  is_written_.assign(shared.size(), false);
  epochs_.assign(align_up(cluster_.threads(), warp_size), 0);
  if (detector_) detector_->start_block(index);
}

void Checker::advance_epochs(std::uint32_t warp, std::uint32_t lanes) {
  for (unsigned lane = 0; lane < warp_size; ++lane) epochs_[warp * warp_size + lane] += lanes >> lane & 1;
}

void Checker::arrive(std::uint32_t barrier, std::uint32_t warp, bool waits) {
  advance_epochs(warp, ~0U);
  if (detector_) detector_->order().arrive(barrier, warp, waits);
}

void Checker::complete_barrier(std::uint32_t barrier) {
  if (detector_) detector_->order().complete_barrier(barrier);
}

void Checker::synchronize_warp(std::uint32_t warp, std::uint32_t lanes) {
  advance_epochs(warp, lanes);
  if (detector_) detector_->order().synchronize_warp(warp, lanes);
}

void Checker::fence(const ThreadState& thread, Ordering ordering) {
  ++epochs_[thread.index];
  if (detector_) detector_->order().fence(thread.index, ordering);
}

void Checker::fence_async_proxy(const ThreadState& thread) {
  ++epochs_[thread.index];
  if (detector_) detector_->order().fence_async_proxy(thread.index);
}

void Checker::commit(const ThreadState& thread, Queue queue) {
  ++epochs_[thread.index];
  if (detector_) detector_->order().commit(thread.index, channel_of(queue, thread.index));
}

void Checker::wait(const ThreadState& thread, Queue queue, std::uint64_t left) {
  ++epochs_[thread.index];
  if (detector_) detector_->order().wait(thread.index, channel_of(queue, thread.index), left);
}

void Checker::signal(const ThreadState& thread, std::uint32_t mbarrier, Queue queue) {
  ++epochs_[thread.index];
  if (detector_) detector_->order().signal(thread.index, mbarrier, channel_of(queue, thread.index, mbarrier));
}

void Checker::end_phase(std::uint32_t mbarrier) {
  if (detector_) detector_->order().end_phase(mbarrier);
}

void Checker::observe_phase(const ThreadState& thread, std::uint32_t mbarrier) {
  ++epochs_[thread.index];
  if (detector_) detector_->order().observe_phase(thread.index, mbarrier);
}

void Checker::check_bounds(ThreadState& thread, const AccessSite& site, std::uint64_t address, std::uint64_t bytes,
                           std::uint64_t variable) const {
  const auto lies_in = [&](std::uint64_t start, std::uint64_t size) {
    return bytes <= size && address - start <= size - bytes;
  };
  const auto fail = [&](const auto& what) {
    thread.block->fault([&] { return Note{site.location, concat(site.writes() ? "wrote " : "read ", what())}; });
  };
  if (!site.variable.empty()) {
    const std::uint64_t size = site.variable_size != 0 ? site.variable_size : thread.dynamic_shared;
    if (!lies_in(variable, size))
      fail([&] {
        return concat("byte ", static_cast<std::int64_t>(address - variable < size ? size : address - variable), " of ",
                      site.variable, ", which has ", plural(size, "byte"));
      });
  } else if (!lies_in(address_of(shared_.data()), shared_.size()) && !thread.block->is_local(address)) {
    if (thread.block->is_shared(address))
      fail([&] {
        return concat("byte ", static_cast<std::int64_t>(address - address_of(shared_.data())),
                      " of shared memory, which is out of bounds");
      });
    if (!memory_.admits(address, bytes)) fail([&] { return memory_.spell_stray(address, bytes); });
  }
  if (address % site.align != 0)
    fail([&] { return concat(spell_place(address), ", which is not aligned to ", site.align, " bytes"); });
}

std::uint64_t Checker::before(ThreadState& thread, const AccessSite& site, std::uint64_t address, std::uint64_t bytes,
                              std::uint64_t variable, std::uint32_t mbarrier) {
  unfinished_store_.reset();
  if (bytes == 0) return address;
  check_bounds(thread, site, address, bytes, variable);
  if (++accesses_ > most_accesses_) thread.block->fault([&] { return Note{site.location, "ran on and on"}; });
  if (thread.block->is_local(address)) return address;
  if (site.writes() && !is_shared(address)) undo_log_.note_write(address, bytes);
  if (pass_ == Pass::First || bytes > max_bytes) return address;

  const Access access{&site, thread.index, address, bytes, channel_of(site.queue, thread.index, mbarrier)};
  // An atomic may acquire before its access and release after it, so it has an epoch to itself.
  if (site.is_atomic()) ++epochs_[thread.index];
  std::uint64_t used = address;
  if (pass_ == Pass::Trial)
    used = falsify(access);
  else if (site.kind == AccessKind::Store)
    unfinished_store_ = access;
  else
    show_to_detector(access);
  if (site.is_atomic()) ++epochs_[thread.index];
  if (site.writes() && is_shared(address))
    std::fill_n(is_written_.begin() + (address - address_of(shared_.data())), bytes, true);
  return used;
}

template <class Visit> void Checker::for_each_word(const Access& access, Visit visit) const {
  const std::uint64_t end = access.address + access.bytes;
  for (std::uint64_t word = access.address / word_size * word_size; word < end; word += word_size) {
    const std::uint64_t first = std::max(word, access.address) - word;
    const std::uint64_t last = std::min(word + word_size, end) - word;
    visit(word, WordAccess{access.site, thread_id(block_, access.thread), (1U << last) - (1U << first),
                           epochs_[access.thread]});
  }
}

void Checker::after_store() {
  if (!unfinished_store_) return;
  for_each_word(*unfinished_store_, [&](std::uint64_t word, WordAccess store) {
    store.value = 0;
    for (unsigned byte = 0; byte < word_size; ++byte)
      if ((store.bytes >> byte & 1) != 0)
        store.value |= std::uint32_t{*reinterpret_cast<const std::uint8_t*>(word + byte)} << 8 * byte;
    detector_->write(word, is_shared(word), store, unfinished_store_->channel);
  });
}

std::uint32_t Checker::unwritten_bytes(std::uint64_t word, const WordAccess& read) const {
  std::uint32_t bytes = 0;
  for (unsigned byte = 0; is_shared(word) && byte < word_size; ++byte)
    if ((read.bytes >> byte & 1) != 0 && !is_written_[word + byte - address_of(shared_.data())]) bytes |= 1U << byte;
  return bytes;
}

void Checker::show_to_detector(const Access& access) {
  const AccessSite& site = *access.site;
  const bool in_shared = is_shared(access.address);
  Ordering ordering = site.ordering;
  if (in_shared) ordering.scope = Scope::Block;
  HappensBefore& order = detector_->order();
  if (site.is_result_used || ordering.acquires)
    order.read_atomically(access.thread, access.address, access.bytes, ordering);
  for_each_word(access, [&](std::uint64_t word, WordAccess part) {
    if (!in_shared && !undo_log_.was_written(word, word_size)) return;
    if (site.reads()) detector_->read(word, in_shared, part, access.channel);
    if (site.writes()) detector_->write(word, in_shared, part, access.channel);
    part.bytes = site.reads() ? unwritten_bytes(word, part) : 0;
    if (part.bytes != 0) doubt(word, part, nullptr);
  });
  if (site.writes()) order.write_atomically(access.thread, access.address, access.bytes, ordering, site.reads());
}

Checker::ReadKey Checker::key_of(std::uint64_t word, const WordAccess& read) const {
  // Shared memory may be mapped somewhere else in the next pass.
  return {read.site, ThreadId{read.thread}, read.value, is_shared(word) ? word - address_of(shared_.data()) : word};
}

/// Without a `race`, the read found nothing written.
void Checker::doubt(std::uint64_t word, const WordAccess& read, const Race* race) {
  Doubt& doubt = doubts_[key_of(word, read)];
  (race != nullptr ? doubt.racing : doubt.unwritten) |= read.bytes;
  auto suspect = std::ranges::find(suspects_, read.site, &Suspect::site);
  // A read that comes too early finds nothing written, but what it lacks is a barrier, so a race is the better error.
  if (suspect == suspects_.end())
    suspect = suspects_.insert(suspect, {read.site});
  else if (suspect->races || race == nullptr)
    return;
  suspect->races = race != nullptr;
  const std::uint64_t address = word + std::countr_zero(std::uint64_t{read.bytes});
  suspect->fault =
      race != nullptr
          ? describe(*race)
          : Diagnostic{Severity::Error,
                       {},
                       concat("kernel ", kernel_, " read ", spell_place(address), ", which nothing had written"),
                       {{read.site->location, "in " + spell_thread(read.thread)}}};
}

/// Returns where the access finds the filler in place of its doubtful bytes.
std::uint64_t Checker::falsify(const Access& access) {
  const AccessSite& site = *access.site;
  if (!site.reads() || (on_trial_ != nullptr && on_trial_ != &site)) return access.address;
  auto* memory = reinterpret_cast<std::byte*>(access.address);
  // An atomic update has to work on the memory itself.
  std::byte* changed = site.writes() ? memory : nullptr;
  for_each_word(access, [&](std::uint64_t word, const WordAccess& read) {
    const auto found = doubts_.find(key_of(word, read));
    if (found == doubts_.end()) return;
    if (changed == nullptr) changed = static_cast<std::byte*>(std::memcpy(falsified_.data(), memory, access.bytes));
    const std::uint32_t bytes =
        (found->second.racing & read.bytes) | (found->second.unwritten & unwritten_bytes(word, read));
    for (unsigned byte = 0; byte < word_size; ++byte)
      if ((bytes >> byte & 1) != 0) changed[word + byte - access.address] = filler_;
  });
  return changed != nullptr ? address_of(changed) : access.address;
}

std::string Checker::spell_place(std::uint64_t address) const {
  if (is_shared(address))
    return concat("byte ", (address - address_of(shared_.data())) % cluster_.shared_stride, " of shared memory");
  return memory_.spell_place(address);
}

std::string Checker::spell_thread(ThreadId thread) const {
  return concat("thread (", join(coordinates(index_in_block(thread) % cluster_.thread_stride, shape_.block), ", "),
                ") of block (",
                join(cluster_.place_of(block_of(thread), index_in_block(thread) / cluster_.thread_stride), ", "), ')');
}

Diagnostic Checker::describe(const Race& race) const {
  const auto note = [&](const WordAccess& access, std::string_view remark) -> Note {
    const AccessSite& site = *access.site;
    std::string_view noun = site.writes() ? "store" : "load";
    if (site.is_atomic()) noun = site.ordering.scope == Scope::Block ? "block-scope atomic" : "atomic";
    if (!site.noun.empty()) noun = site.noun;
    return {site.location, concat("the ", noun, " in ", spell_thread(access.thread), remark)};
  };
  std::string_view remark = race.is_pending ? ", which had not yet waited for it" : "";
  if (race.first.site->queue == Queue::BulkLoads && race.second.site->queue != Queue::BulkLoads)
    remark = ", which no phase of its mbarrier orders with the other";
  if (race.lacks_fence) remark = ", which no fence.proxy.async follows in time";
  return {Severity::Error,
          {},
          concat("kernel ", kernel_, " has a race on ", spell_place(race.address)),
          {note(race.first, remark), note(race.second, "")}};
}

} // namespace ferrule::cpu
