#include "bindings/cpu/bulk_copy.hpp"

#include <atomic>
#include <cstring>

namespace ferrule::cpu {
namespace {

/// Blocks on other cores may be updating the same element.
template <class Word> void update(std::uint64_t address, const std::byte* source, const Reduction& reduction) {
  Word given = 0;
  std::memcpy(&given, source, sizeof(Word));
  const std::atomic_ref<Word> cell(*reinterpret_cast<Word*>(address));
  Word old = cell.load();
  while (!cell.compare_exchange_weak(old, static_cast<Word>(reduction.combine(old, given)))) {
  }
}

void reduce(std::uint64_t address, std::span<const std::byte> given, const Reduction& reduction,
            const MemoryPort& destination) {
  const unsigned size = reduction.element_size;
  const auto update_element =
      size == 2 ? update<std::uint16_t> : (size == 4 ? update<std::uint32_t> : update<std::uint64_t>);
  for (std::size_t done = 0; done < given.size(); done += size) {
    destination.announce_update(address + done, size);
    update_element(address + done, &given[done], reduction);
  }
}

} // namespace

void BulkCopy::read(const MemoryPort& source) {
  for (const Run& run : runs) {
    data.resize(data.size() + run.bytes);
    const std::span part = std::span(data).last(run.bytes);
    if (run.from != 0)
      source.read(run.from, part);
    else
      for (std::size_t byte = 0; byte < part.size(); ++byte)
        part[byte] = static_cast<std::byte>(filler >> byte % 2 * 8);
  }
}

void BulkCopy::spoil() const {
  if (reduction != nullptr) return;
  for (const Run& run : runs) std::memset(reinterpret_cast<void*>(run.to), 0xff, run.bytes);
}

void BulkCopy::write(const MemoryPort& destination) {
  std::span<const std::byte> rest = data;
  for (const Run& run : runs) {
    if (reduction != nullptr)
      reduce(run.to, rest.first(run.bytes), *reduction, destination);
    else
      destination.write(run.to, rest.first(run.bytes));
    rest = rest.subspan(run.bytes);
  }
  *this = {};
}

void BulkStores::wait_until_read(std::uint64_t left) {
  for (; read_ < pending_.size() && pending_[read_].second + left < groups_; ++read_) pending_[read_].first.read({});
}

void BulkStores::wait_until_written(std::uint64_t left) {
  wait_until_read(left);
  auto store = pending_.begin();
  for (; store != pending_.end() && store->second + left < groups_; ++store, --read_) store->first.write({});
  pending_.erase(pending_.begin(), store);
}

} // namespace ferrule::cpu
