// How a model that runs on the host reaches a kernel's memory, so that a checked launch sees what it does.
#pragma once

#include "bindings/cpu/checker/access_site.hpp"

#include <span>

namespace ferrule::cpu {

class Checker;
struct ThreadState;

class MemoryPort {
public:
  /// For launches that are not checked.
  MemoryPort() = default;
  /// `mbarrier` is where in shared memory the one lies that a bulk load signals.
  MemoryPort(ThreadState& thread, const AccessSite& site, std::uint32_t mbarrier = 0);

  void read(std::uint64_t address, std::span<std::byte> bytes) const;
  void write(std::uint64_t address, std::span<const std::byte> bytes) const;
  /// Comes before an atomic update, which the caller makes.
  void announce_update(std::uint64_t address, std::uint64_t bytes) const;

  template <class T> T read_as(std::uint64_t address) const {
    T value{};
    read(address, std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }
  template <class T> void write_as(std::uint64_t address, const T& value) const {
    write(address, std::as_bytes(std::span(&value, 1)));
  }

private:
  void* locate(std::uint64_t address, std::uint64_t bytes) const;

  Checker* checker_ = nullptr;
  ThreadState* thread_ = nullptr;
  const AccessSite* site_ = nullptr;
  std::uint32_t mbarrier_ = 0;
};

} // namespace ferrule::cpu
