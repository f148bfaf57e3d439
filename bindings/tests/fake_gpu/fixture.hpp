// For the tests that launch on the fake driver. Each fails if the runtime misuses that.
#pragma once

#include "bindings/tests/fake_gpu/driver.hpp"
#include "bindings/tests/linked.hpp"

namespace ferrule {

inline const std::string& module_bytes() {
  static const std::string linked = link_to_bytes("k.simt.cpp", R"(
FERRULE_KERNEL() void relay(Slice<float> x, Disjoint<float> y) { *y.mine() = x[0]; }
FERRULE_KERNEL() void stage(Disjoint<float> y, DynamicShared<float> staged) {})");
  return linked;
}

inline const Module& module() {
  static const Module decoded = decode(module_bytes());
  return decoded;
}

inline CUstream_st* foreign_stream(int gpu = 0) { return static_cast<CUstream_st*>(fake_create_stream(gpu)); }

inline View<float> memory(std::int64_t count = 64, int gpu = 0) {
  return {static_cast<float*>(fake_allocate(gpu, 4 * count)), count};
}

class FakeGpu : public testing::Test {
protected:
  void TearDown() override { EXPECT_EQ(fake_misuses(), misuses_); }

  /// Returns the number of the work.
  std::int64_t relay(const Launch& on, View<const float> from, View<float> to) const {
    relay_(on, from, to);
    return fake_last_work();
  }

private:
  Kernel relay_ = module().kernel("relay");
  std::int64_t misuses_ = fake_misuses();
};

} // namespace ferrule
