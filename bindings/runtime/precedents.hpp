// A kernel's last few accepted launches. One that differs from them only in what the checks ignore needs few checks.
#pragma once

#include "bindings/runtime/launch_plan.hpp"

#include <atomic>

namespace ferrule {

class Binding;
class ResidentKernel;

/// A launch that has passed the checks, with all that a device needs to run it.
class Precedent {
public:
  /// Takes on these arguments, if they would get the same verdict and shape. It never refuses: that is for `Binding`.
  bool admits(std::span<const Argument> arguments, const LaunchOptions& options);

  /// `binding` has accepted the arguments. Some launches cannot be told apart cheaply, and leave this as it is.
  bool record(const LaunchPlan& plan, std::span<const Argument> arguments, const LaunchOptions& options,
              const Binding& binding, const LaunchShape& shape);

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

    bool admits_array(const Argument& other, const LaunchPlan::Slot& needed);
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

/// One thread at a time holds them, through its launch. Another does without.
class Precedents {
public:
  class Hold {
  public:
    explicit Hold(Precedents& precedents)
        : held_(precedents.is_held_.exchange(true, std::memory_order_acquire) ? nullptr : &precedents) {}
    ~Hold() {
      if (held_ != nullptr) held_->is_held_.store(false, std::memory_order_release);
    }
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;

    explicit operator bool() const { return held_ != nullptr; }
    Precedents* operator->() const { return held_; }

  private:
    Precedents* held_;
  };

  Precedent* find(std::span<const Argument> arguments, const LaunchOptions& options);

  /// Takes the place of the oldest, or returns null.
  Precedent* add(const LaunchPlan& plan, std::span<const Argument> arguments, const LaunchOptions& options,
                 const Binding& binding, const LaunchShape& shape);

private:
  std::array<Precedent, 4> kept_;
  std::size_t last_found_ = 0;
  std::size_t oldest_ = 0;
  std::atomic<bool> is_held_ = false;
};

} // namespace ferrule
