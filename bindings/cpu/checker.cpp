// The passes of a checked launch, and its bounds. checker_races.cpp has the rest.
#include "bindings/cpu/checker.hpp"

#include "abi/fault.hpp"
#include "abi/support/text.hpp"

#include <algorithm>
#include <cstring>

namespace ferrule::cpu {
namespace {

/// Large and positive, large and negative, and zero, as integers and as floats.
constexpr std::array<std::byte, 3> fillers = {std::byte{0x4b}, std::byte{0xcb}, std::byte{0}};

std::int64_t floor_divide(std::int64_t offset, std::uint64_t size) {
  const auto divisor = static_cast<std::int64_t>(size);
  return (offset < 0 ? offset - divisor + 1 : offset) / divisor;
}

} // namespace

Checker::Checker(std::vector<NamedMemory> memory, bool has_heap) : memory_(std::move(memory)), has_heap_(has_heap) {}

std::vector<std::string> Checker::save() const {
  std::vector<std::string> contents;
  contents.reserve(memory_.size());
  for (const NamedMemory& part : memory_)
    contents.emplace_back(reinterpret_cast<const char*>(part.address), part.is_constant ? 0 : part.size);
  return contents;
}

void Checker::restore(const std::vector<std::string>& contents) const {
  for (std::size_t index = 0; index < memory_.size(); ++index)
    std::ranges::copy(contents[index], reinterpret_cast<char*>(memory_[index].address));
}

void Checker::run(const std::string& kernel, const std::function<void()>& launch) {
  kernel_ = quote(kernel);
  const std::vector<std::string> start = save();
  launch();
  if (race_ && !has_fences_) throw KernelFault(std::vector{*race_});
  const std::vector<std::string> result = save();
  most_accesses_ = 4 * accesses_ + 100'000;
  const auto repeats_result = [&](Pass pass) {
    restore(start);
    pass_ = pass;
    accesses_ = 0;
    try {
      launch();
    } catch (const KernelFault& fault) {
      if (fault.diagnostics().front().notes.empty()) throw;
      return false;
    }
    return save() == result;
  };
  const auto matters = [&](const AccessSite* site) {
    on_trial_ = site;
    return std::ranges::any_of(fillers, [&](std::byte filler) {
      filler_ = filler;
      return !repeats_result(Pass::Trial);
    });
  };
  // One that reads a clock, or keeps addresses from the heap, cannot be judged by its results.
  if (repeats_result(Pass::Reads) && !suspects_.empty() && matters(nullptr)) {
    const auto guilty = std::ranges::find_if(suspects_, matters, &Suspect::site);
    throw KernelFault(std::vector{(guilty != suspects_.end() ? *guilty : suspects_.front()).fault});
  }
  restore(result);
}

void Checker::start_block(std::uint64_t index, std::span<std::byte> shared) {
  block_ = index;
  phase_ = 0;
  shared_ = shared;
  std::ranges::fill(shared, std::byte{0});
  is_written_.assign(shared.size(), false);
  events_.clear();
}

const NamedMemory* Checker::nearest(std::uint64_t address) const {
  const auto distance = [&](const NamedMemory& part) {
    return address < part.address ? part.address - address
                                  : std::max(address + 1, part.address + part.size) - part.address - part.size;
  };
  const auto found = std::ranges::min_element(memory_, {}, distance);
  return found != memory_.end() && distance(*found) >> 40 == 0 ? &*found : nullptr;
}

std::string Checker::spell_place(std::uint64_t address) const {
  if (is_shared(address)) return concat("byte ", address - address_of(shared_.data()), " of shared memory");
  const NamedMemory* part = nearest(address);
  if (part == nullptr || part->name.empty()) return concat("address 0x", std::hex, address);
  const std::int64_t index =
      floor_divide(static_cast<std::int64_t>(address - part->address), std::max<std::uint64_t>(part->element, 1));
  return concat(part->element == 0 ? "byte " : "index ", index, " of ", quote(part->name));
}

void Checker::check_bounds(ThreadState& thread, const AccessSite& site, std::uint64_t address, std::uint64_t bytes,
                           std::uint64_t variable) {
  const auto lies_in = [&](std::uint64_t start, std::uint64_t size) {
    return bytes <= size && address - start <= size - bytes;
  };
  const auto fail = [&](const std::string& what) {
    thread.block->fault(concat(site.writes() ? "wrote " : "read ", what), site.location);
  };
  const auto stray = [&](std::uint64_t start, std::uint64_t size) {
    return address - start < size ? start + size : address;
  };
  if (!site.variable.empty()) {
    const std::uint64_t size = site.variable_size != 0 ? site.variable_size : thread.dynamic_shared;
    if (!lies_in(variable, size))
      fail(concat("byte ", static_cast<std::int64_t>(stray(variable, size) - variable), " of ", site.variable,
                  ", which has ", plural(size, "byte")));
  } else if (!lies_in(address_of(shared_.data()), shared_.size()) && !thread.block->is_local(address)) {
    const NamedMemory* part = nearest(address);
    const bool is_near = part != nullptr && address + 256 - part->address < part->size + 512;
    if (thread.block->is_shared(address))
      fail(concat("byte ", static_cast<std::int64_t>(address - address_of(shared_.data())),
                  " of shared memory, which is out of bounds"));
    if ((part == nullptr || !lies_in(part->address, part->size)) && (is_near || !has_heap_))
      fail(part == nullptr || part->element == 0 ? spell_place(address) + ", which is out of bounds"
                                                 : concat(spell_place(stray(part->address, part->size)), ", which has ",
                                                          plural(part->size / part->element, "element")));
  }
  if (address % site.align != 0) fail(concat(spell_place(address), ", which is not aligned to ", site.align, " bytes"));
}

std::uint64_t Checker::before(ThreadState& thread, const AccessSite& site, std::uint64_t address, std::uint64_t bytes,
                              std::uint64_t variable) {
  awaits_value_ = false;
  if (bytes == 0) return address;
  check_bounds(thread, site, address, bytes, variable);
  if (++accesses_ > most_accesses_) thread.block->fault("ran on and on", site.location);
  const auto holds_it = [&](const NamedMemory& part) { return address - part.address < part.size; };
  // The heap hands one place to several threads in turn.
  const bool is_heap = has_heap_ && !is_shared(address) && std::ranges::none_of(memory_, holds_it);
  if (thread.block->is_local(address) || is_heap || bytes > max_bytes) return address;

  Event event{address,
              thread.index,
              warp_phases_[thread.index / warp_size],
              static_cast<std::uint32_t>(bytes),
              {&site, thread.tid, thread.ctaid}};
  std::memcpy(event.value.data(), reinterpret_cast<const void*>(address), bytes);
  if (pass_ == Pass::Trial) {
    const auto found = on_trial_ == nullptr || on_trial_ == &site ? doubtful_.find(key_of(event)) : doubtful_.end();
    if (found == doubtful_.end()) return address;
    // An atomic has to work on the memory itself.
    std::byte* changed = site.writes() ? reinterpret_cast<std::byte*>(address) : (stand_in_ = event.value).data();
    for (std::size_t byte = 0; byte < bytes; ++byte)
      if ((found->second >> byte & 1) != 0) changed[byte] = filler_;
    return address_of(changed);
  }
  if (pass_ == Pass::Reads && site.kind != AccessKind::Store) inspect_read(event);
  if (site.writes() && is_shared(address))
    std::fill_n(is_written_.begin() + (address - address_of(shared_.data())), bytes, true);
  if (site.kind == AccessKind::AtomicStore) record_write(event, nullptr);
  if (site.writes() || pass_ == Pass::Reads) events_.push_back(event);
  awaits_value_ = site.kind == AccessKind::Store;
  return address;
}

void Checker::after_store() {
  if (!awaits_value_) return;
  Event& event = events_.back();
  const Value old = event.value;
  std::memcpy(event.value.data(), reinterpret_cast<const void*>(event.address), event.bytes);
  record_write(event, &old);
}

} // namespace ferrule::cpu
