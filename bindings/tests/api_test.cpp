// The C++ layer, on a real device.
#include "bindings/tests/linked.hpp"

#include <numeric>
#include <thread>

namespace ferrule {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

const Module& module() {
  static const Module linked = link_source("k.simt.cpp", R"(
FERRULE_KERNEL() void add(Slice<int> x, Disjoint<int> y, int8_t extra) {
  FERRULE_REQUIRES(x.size() == y.size());
  if (auto slot = y.mine()) *slot += x[slot.index()] + extra;
}
FERRULE_KERNEL() void flatten(StridedView<int, 2> x, Disjoint<int> y) {
  if (auto slot = y.mine()) *slot = x(slot.index() / x.columns(), slot.index() % x.columns());
}
FERRULE_KERNEL(block(32)) void count(Atomic<int> total) { total[0] += 1; })");
  return linked;
}

std::vector<int> iota(int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

TEST(LinkedApi, ViewsCarryTheirStrides) {
  const Stream stream(test_device());
  const Buffer<int, 2> matrix(stream, {2, 3}, iota(6));
  Buffer<int> flat(stream, 4);
  module().kernel("flatten")(stream, matrix.view().subview<1>(1, 2).transposed(), flat);
  EXPECT_THAT(flat.to_vector(), ElementsAre(1, 4, 2, 5));
}

TEST(LinkedApi, ARefusalLeavesTheArraysAsTheyWere) {
  const Stream stream(test_device());
  const Kernel add = module().kernel("add");
  Buffer x(stream, iota(3));
  Buffer y(stream, iota(3));
  const Buffer<float> floats(stream, 3);
  EXPECT_THAT([&] { add(stream, x, y, 128); },
              ThrowsMessage<Refusal>(HasSubstr("'extra' must fit i8, but is given 128")));
  EXPECT_THAT([&] { add(stream, floats, y, 0); },
              ThrowsMessage<Refusal>(HasSubstr("'x' must hold i32, but holds f32")));
  EXPECT_THAT([&] { add(stream, x, std::as_const(y), 0); }, ThrowsMessage<Refusal>(HasSubstr("read-only")));
  EXPECT_THAT([&] { add(stream, y, y, 0); }, ThrowsMessage<Refusal>(HasSubstr("overlap")));
  EXPECT_THAT([&] { add(stream, x, y); }, ThrowsMessage<Refusal>(HasSubstr("'extra' is not given")));
  EXPECT_THAT([&] { module().kernel("ad"); }, ThrowsMessage<Refusal>(HasSubstr("did you mean 'add'")));
  EXPECT_THAT(y.to_vector(), ElementsAre(0, 1, 2));
}

TEST(LinkedApi, TheCallerGivesWhatTheContractDoesNot) {
  const Stream stream(test_device());
  Buffer<int> total(stream, 1);
  const Kernel count = module().kernel("count");
  EXPECT_THAT([&] { count(stream, total); }, ThrowsMessage<Refusal>(HasSubstr("no 'grid' clause")));
  count({stream, {.grid = 5}}, total);
  count({stream, {.grid = 0}}, total);
  EXPECT_THAT(total.to_vector(), ElementsAre(160));
}

TEST(LinkedApi, ACheckedLaunchHoldsAKernelToItsView) {
  const Kernel fill = link_source("k.cu", R"cuda(
#include <ferrule/contract.hpp>
FERRULE_CONTRACT(R"(kernel fill(y: mut i32[n])
  grid 1
  trust bounds "the caller gives the block size")");
extern "C" __global__ void fill(int* y) { y[threadIdx.x] += 1; })cuda")
                          .kernel("fill");
  const Stream stream(Device::cpu());
  Buffer<int> whole(stream, 4);
  const View<int> part = whole.view().subview<0>(0, 3);
  fill({stream, {.block = 3, .checked = true}}, part);
  fill({stream, Sizes{.block = 4}}, part);
  EXPECT_THAT(whole.to_vector(), ElementsAre(2, 2, 2, 1));
  const auto overrun = [&] { fill({stream, {.block = 4, .checked = true}}, part); };
  EXPECT_THAT(overrun, ThrowsMessage<Fault>(HasSubstr("read index 3 of 'y', which has 3 elements")));
}

TEST(LinkedApi, PinnedMemoryGoesThereAndBack) {
  const Stream stream(test_device());
  PinnedBuffer<int> pinned(stream.device(), 1000);
  std::ranges::fill(pinned, 3);
  const Buffer x(stream, pinned);
  Buffer<int> y(stream, 1000);
  module().kernel("add")(stream, x, y, 4);
  copy(stream, pinned, y);
  stream.synchronize();
  EXPECT_THAT(std::vector(pinned.begin(), pinned.end()), Each(7));
  EXPECT_THAT([&] { copy(stream, y, iota(3)); }, ThrowsMessage<Refusal>(HasSubstr("cannot copy 3 elements to 1000")));
}

TEST(LinkedApi, ThreadsOnTheirOwnStreamsLoseNoUpdateAndNoBuffer) {
  constexpr int size = 1 << 18;
  const Stream home(test_device());
  Buffer<int> sums(home, size);
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads)
    thread = std::jthread([&] {
      const Stream stream(test_device());
      // Each is made and freed in another stream's order than the one that uses it.
      for (int round = 0; round < 25; ++round)
        module().kernel("add")(stream, Buffer(home, std::vector(size, 2)), sums, 1);
    });
  threads.clear();
  EXPECT_THAT(sums.to_vector(), Each(300));
}

TEST(LinkedApi, BooleansComeBack) {
  const Buffer flags(Stream(test_device()), std::array{true, false, true});
  EXPECT_THAT(flags.to_vector(), ElementsAre(true, false, true));
}

TEST(Api, BytesThatAreNoModuleAreRefused) {
  EXPECT_THAT(
      [] {
        Module::decode("\x89"
                       "FER\r\n",
                       6);
      },
      ThrowsMessage<Refusal>(HasSubstr("truncated")));
  EXPECT_THAT([] { Module::read("/nowhere/app.fer"); }, ThrowsMessage<Refusal>(HasSubstr("cannot read")));
  EXPECT_THAT([] { Device("tpu"); }, ThrowsMessage<Error>(HasSubstr("unknown device 'tpu'")));
  EXPECT_EQ(ferrule_launch(nullptr, {}, nullptr, 0, nullptr), FERRULE_REFUSED);
  EXPECT_THAT(ferrule_last_error(), HasSubstr("'kernel' must not be null"));
}

} // namespace
} // namespace ferrule
