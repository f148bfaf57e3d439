#include "bindings/cpu/memory_port.hpp"

#include "bindings/cpu/checker/checker.hpp"

#include <cstring>

namespace ferrule::cpu {
namespace {

/// The checker takes accesses of the size that one thread can make.
constexpr std::size_t piece_size = 16;

} // namespace

MemoryPort::MemoryPort(ThreadState& thread, const AccessSite& site, std::uint32_t mbarrier)
    : checker_(thread.block->checker()), thread_(&thread), site_(&site), mbarrier_(mbarrier) {}

void* MemoryPort::locate(std::uint64_t address, std::uint64_t bytes) const {
  if (checker_ != nullptr) address = checker_->before(*thread_, *site_, address, bytes, 0, mbarrier_);
  return reinterpret_cast<void*>(address);
}

void MemoryPort::read(std::uint64_t address, std::span<std::byte> bytes) const {
  const std::size_t step = checker_ != nullptr ? piece_size : bytes.size();
  for (std::size_t done = 0; done < bytes.size(); done += step) {
    const std::size_t size = std::min(step, bytes.size() - done);
    std::memcpy(&bytes[done], locate(address + done, size), size);
  }
}

void MemoryPort::write(std::uint64_t address, std::span<const std::byte> bytes) const {
  const std::size_t step = checker_ != nullptr ? piece_size : bytes.size();
  for (std::size_t done = 0; done < bytes.size(); done += step) {
    const std::size_t size = std::min(step, bytes.size() - done);
    std::memcpy(locate(address + done, size), &bytes[done], size);
    if (checker_ != nullptr) checker_->after_store();
  }
}

void MemoryPort::announce_update(std::uint64_t address, std::uint64_t bytes) const { locate(address, bytes); }

} // namespace ferrule::cpu
