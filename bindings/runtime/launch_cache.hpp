// Remembers a kernel's last four accepted launches, so that a launch which repeats one of them skips most checks.
//
// A program tends to launch a kernel again and again with the same shapes, while the addresses and some scalars change.
// The contract's conditions need not be evaluated again for that. A hit only patches the new values into the entry's
// parameter list. A miss takes the full path through `BodySelection`, so the cache itself never refuses a launch.
#pragma once

#include "bindings/runtime/launch_plan.hpp"

#include <atomic>

namespace ferrule {

class BoundArguments;
class ResidentKernel;

/// A launch that has passed the checks, with all that a device needs to run it.
class LaunchCacheEntry {
public:
  /// Whether the checks would accept these arguments with the same launch shape. If so, `parameters` and `uses` now
  /// describe them.
  bool matches(std::span<const Argument> arguments, const LaunchOptions& options);

  /// `bound` has passed its checks. Returns false, and changes nothing, for a launch that cannot be matched cheaply.
  bool record(const LaunchPlan& plan, std::span<const Argument> arguments, const LaunchOptions& options,
              const BoundArguments& bound, const LaunchShape& shape);

  ResidentKernel* code = nullptr;

  const LaunchShape& shape() const { return shape_; }
  void** parameters() { return parameters_.data(); }
  std::span<const MemoryUse> uses() const { return uses_; }

private:
  struct Slot {
    /// Its shape and strides point into `sizes`.
    Argument given;
    std::vector<std::int64_t> sizes;
    /// What the kernel gets: `bytes` for a struct, and else `bits`.
    std::uint64_t bits;
    std::string bytes;
    /// Of an array: its entry in `uses_`, and what that was when it was recorded.
    MemoryUse* use;
    MemoryUse recorded_use;

    bool matches_array(const Argument& other, const LaunchPlan::Slot& needed);
  };

  const LaunchPlan* plan_ = nullptr;
  std::vector<Slot> slots_;
  std::size_t count_ = ~std::size_t{0};
  LaunchOptions options_;
  LaunchShape shape_;
  std::vector<std::uint64_t> words_;
  std::vector<void*> parameters_;
  std::vector<MemoryUse> uses_;
};

/// A thread keeps it locked throughout a launch. One that finds it locked does not wait, but runs all the checks.
class LaunchCache {
public:
  class TryLock {
  public:
    explicit TryLock(LaunchCache& cache)
        : locked_(cache.is_locked_.exchange(true, std::memory_order_acquire) ? nullptr : &cache) {}
    ~TryLock() {
      if (locked_ != nullptr) locked_->is_locked_.store(false, std::memory_order_release);
    }
    TryLock(const TryLock&) = delete;
    TryLock& operator=(const TryLock&) = delete;

    explicit operator bool() const { return locked_ != nullptr; }
    LaunchCache* operator->() const { return locked_; }

  private:
    LaunchCache* locked_;
  };

  LaunchCacheEntry* find(std::span<const Argument> arguments, const LaunchOptions& options);

  /// Replaces the oldest entry. Returns null if the launch cannot be cached.
  LaunchCacheEntry* add(const LaunchPlan& plan, std::span<const Argument> arguments, const LaunchOptions& options,
                        const BoundArguments& bound, const LaunchShape& shape);

private:
  std::array<LaunchCacheEntry, 4> entries_;
  std::size_t last_found_ = 0;
  std::size_t oldest_ = 0;
  std::atomic<bool> is_locked_ = false;
};

} // namespace ferrule
