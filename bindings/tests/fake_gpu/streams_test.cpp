// What the runtime asks of the driver, which a real one shows only by going wrong now and then.
#include "bindings/tests/fake_gpu/fixture.hpp"

#include <random>
#include <thread>

namespace {
thread_local std::int64_t allocations = 0;
}

void* operator new(std::size_t size) {
  ++allocations;
  return std::malloc(size);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }

namespace ferrule {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

using Streams = FakeGpu;

TEST_F(Streams, ALaunchWaitsOnlyForWhatItConflictsWith) {
  const Stream first;
  const Stream second;
  const View<float> shared = memory();
  const auto read = relay(first, shared, memory());
  EXPECT_FALSE(fake_waits_for(relay(second, shared, memory()), read));
  const auto written = relay(second, memory(), shared.subview(0, 32));
  EXPECT_TRUE(fake_waits_for(written, read));
  EXPECT_FALSE(fake_waits_for(relay(first, shared.subview(32, 32), memory()), written));
  EXPECT_TRUE(fake_waits_for(relay(first, shared.subview(31, 2), memory()), written));
}

TEST_F(Streams, OnlyABorrowedStreamPaysForAnEventAndALaunchAllocatesNothing) {
  const View<float> all = memory(1 << 20);
  for (const auto& [stream, events] :
       {std::pair(Stream(), 0), {Stream(foreign_stream()), 50'000}, {Stream(nullptr), 0}}) {
    for (int round = 0; round < 1000; ++round) relay(stream, all.subview(0, 8), all.subview(8, 8));
    stream.synchronize();
    fake_keep_work(false);
    const auto before = std::pair(fake_ordering_calls(), allocations);
    for (int round = 0; round < 50'000; ++round) relay(stream, all.subview(0, 8), all.subview(8 + 16 * round, 8));
    EXPECT_EQ(std::pair(fake_ordering_calls() - events, allocations), before);
    fake_keep_work(true);
    stream.synchronize();
  }
}

TEST_F(Streams, ConflictsAreOrderedAmongManyStreamsThatComeAndGo) {
  const unsigned seed = std::random_device()();
  SCOPED_TRACE("seed " + std::to_string(seed));
  std::mt19937 random(seed);
  const View<float> all = memory(2000);
  std::vector<Stream> streams;
  streams.reserve(100);
  for (int index = 0; index < 100; ++index) streams.push_back(index % 2 == 0 ? Stream() : Stream(foreign_stream()));
  std::vector<std::int64_t> writers(all.size(), -1);
  std::vector<std::vector<std::int64_t>> readers(all.size());
  std::size_t chosen = 0;
  for (int round = 0; round < 8000; ++round) {
    // Now and then one stream has a long run to itself.
    if (round % 2000 < 1100) chosen = random() % streams.size();
    const std::size_t from = random() % all.size();
    const std::size_t to = (from + 1 + random() % 50) % all.size();
    const auto work = relay(streams[chosen], all.subview(from, 1), all.subview(to, 1));
    for (const auto earlier : {writers[from], writers[to]}) ASSERT_TRUE(earlier < 0 || fake_waits_for(work, earlier));
    for (const auto earlier : std::exchange(readers[to], {})) ASSERT_TRUE(fake_waits_for(work, earlier));
    readers[from].push_back(work);
    writers[to] = work;
    if (round % 50 != 49 || (round % 2000 >= 1100 && round % 2000 != 1999)) continue;
    if (chosen % 2 != 0) fake_destroy_stream(streams[chosen].handle());
    streams[chosen] = chosen % 2 == 0 ? Stream() : Stream(foreign_stream());
  }
}

TEST_F(Streams, WritesFromManyThreadsFormOneChain) {
  const View<float> from = memory();
  const View<float> to = memory();
  const Kernel kernel = module().kernel("relay");
  const auto first = fake_last_work() + 1;
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads)
    thread = std::jthread([&] {
      const Stream stream;
      for (int round = 0; round < 300; ++round) kernel(stream, from, to);
    });
  threads.clear();
  ASSERT_EQ(fake_last_work() + 1 - first, 2400);
  for (auto work = first + 1; work <= fake_last_work(); ++work) ASSERT_TRUE(fake_waits_for(work, work - 1));
}

TEST_F(Streams, ABufferIsFreedAfterItsUseOnAnotherStream) {
  const Stream other;
  std::int64_t use = 0;
  std::uintptr_t address = 0;
  {
    const Buffer<float> buffer(Stream(), 64);
    const auto cleared = fake_last_work();
    address = reinterpret_cast<std::uintptr_t>(buffer.data());
    use = relay(other, buffer, memory());
    EXPECT_TRUE(fake_waits_for(use, cleared));
  }
  EXPECT_EQ(fake_work(use + 1)->word, address);
  EXPECT_TRUE(fake_waits_for(use + 1, use));
}

TEST_F(Streams, ACaptureIsOrderedWithinItselfOnly) {
  const View<float> shared = memory();
  const Stream outside;
  const Stream first;
  const Stream second(foreign_stream());
  relay(outside, memory(), shared);
  for (const Stream& stream : {first, second}) fake_set_capturing(stream.handle(), 7);
  const auto captured = relay(first, memory(), shared);
  EXPECT_TRUE(fake_waits_for(relay(second, shared, memory()), captured));
  EXPECT_FALSE(fake_waits_for(relay(outside, shared, memory()), captured));
  EXPECT_THAT([&] { first.synchronize(); }, ThrowsMessage<Refusal>(HasSubstr("being captured")));
  for (const Stream& stream : {first, second}) fake_set_capturing(stream.handle(), 0);
}

TEST_F(Streams, WorkBesideACaptureDoesNotEndIt) {
  const View<float> shared = memory();
  const Stream other;
  CUstream_st* captured = foreign_stream();
  std::int64_t earlier = 0;
  for (int round = 0; round < 300; ++round) earlier = relay(captured, memory(), shared);
  fake_set_capturing(captured, 9);
  const auto later = relay(other, shared, memory());
  EXPECT_TRUE(fake_waits_for(later, earlier));
  fake_fail_check(later, 1);
  EXPECT_THROW(other.synchronize(), Fault);
  EXPECT_EQ(PinnedBuffer<float>(Device(), 8).size(), 8);
  fake_set_capturing(captured, 0);
}

TEST_F(Streams, TheDefaultStreamIsLeftAloneWhileABlockingOneIsCaptured) {
  const View<float> shared = memory();
  const auto earlier = relay(nullptr, memory(), shared);
  std::optional<Buffer<float>> buffer(std::in_place, nullptr, 64);
  CUstream_st* captured = foreign_stream();
  fake_set_blocking(captured);
  fake_set_capturing(captured, 10);
  EXPECT_TRUE(fake_waits_for(relay(Stream(), shared, memory()), earlier));
  EXPECT_THAT([&] { relay(nullptr, memory(), memory()); }, ThrowsMessage<Refusal>(HasSubstr("blocking stream")));
  buffer.reset();
  fake_set_capturing(captured, 0);
}

TEST_F(Streams, EachThreadHasADefaultStreamOfItsOwn) {
  const View<float> shared = memory();
  const auto write = [&] { return relay(Launch(nullptr, internal::NullStream{2}), memory(), shared); };
  std::int64_t earlier = 0;
  std::jthread([&] { earlier = write(); }).join();
  EXPECT_EQ(fake_work(earlier)->stream, reinterpret_cast<void*>(2));
  EXPECT_TRUE(fake_waits_for(write(), earlier));
}

TEST_F(Streams, AnOlderBufferThatGoesDuringACaptureIsFreedAfterIt) {
  const Stream stream;
  std::optional<Buffer<float>> older(std::in_place, stream, 64);
  const auto address = reinterpret_cast<std::uintptr_t>(older->data());
  fake_set_capturing(stream.handle(), 8);
  relay(stream, Buffer<float>(stream, 64), memory());
  older.reset();
  fake_set_capturing(stream.handle(), 0);
  relay(stream, Buffer<float>(stream, 64), memory());
  EXPECT_EQ(fake_work(fake_last_work())->word, address);
}

TEST_F(Streams, WorkThatIsKnownToBeDoneIsForgotten) {
  const View<float> shared = memory();
  const View<float> other = memory();
  const Stream stream;
  {
    const Stream gone;
    relay(gone, memory(), shared);
  }
  // Through the driver alone, as a framework would.
  fake_finish_all();
  for (int round = 0; round < 300; ++round) relay(stream, other.subview(0, 1), other.subview(1, 1));
  const auto before = fake_ordering_calls();
  relay(stream, shared, other);
  EXPECT_EQ(fake_ordering_calls(), before);
}

TEST_F(Streams, AStreamThatWasLongAloneStillWaitsForOldWork) {
  const View<float> other = memory();
  const Stream stream;
  const std::array<Stream, 3> earlier = {Stream(), Stream(), Stream()};
  const std::array shared = {memory(), memory(), memory()};
  const auto first = fake_last_work() + 1;
  for (int index = 0; index < 3; ++index) relay(earlier[index], memory(), shared[index]);
  for (int index = 0; index < 3; ++index) {
    for (int round = 0; round < 600; ++round) relay(stream, other.subview(0, 1), other.subview(1, 1));
    EXPECT_FALSE(fake_waits_for(fake_last_work(), first + index));
    EXPECT_TRUE(fake_waits_for(relay(stream, shared[index], other), first + index));
  }
}

TEST_F(Streams, OnlyAStoppedKernelIsAFault) {
  const Stream stream;
  const View<float> from = memory();
  const View<float> to = memory();
  relay(stream, from, to);
  fake_fail(700);
  EXPECT_THAT([&] { relay(stream, from, to); }, ThrowsMessage<Fault>(HasSubstr("an earlier kernel faulted")));
  fake_fail(999);
  EXPECT_THAT([&] { stream.synchronize(); }, ThrowsMessage<Error>(testing::Not(HasSubstr("faulted"))));
  fake_fail(0);
}

TEST_F(Streams, EachGpuLaunchesInItsOwnContext) {
  for (const int gpu : {1, 0})
    for (const Stream& stream : {Stream(Device::cuda(gpu)), Stream(foreign_stream(gpu))})
      EXPECT_EQ(fake_work(relay(stream, memory(8, gpu), memory(8, gpu)))->gpu, gpu);
  EXPECT_THAT([] { Stream(Device::cuda(2)).synchronize(); },
              ThrowsMessage<Error>(HasSubstr("this machine has 2 GPUs")));
}

TEST_F(Streams, MemoryThatIsElsewhereIsRefusedBeforeAnythingRuns) {
  const Stream stream;
  const std::vector<float> on_host(64);
  const auto last = fake_last_work();
  EXPECT_THAT(
      [&] { relay(stream, on_host, memory()); },
      ThrowsMessage<Refusal>(HasSubstr("'relay': 'x' must be on cuda:0, where the launch is, but is in host memory")));
  EXPECT_THAT([&] { relay(stream, memory(), memory(64, 1)); },
              ThrowsMessage<Refusal>(HasSubstr("'y' must be on cuda:0, where the launch is, but is on cuda:1")));
  EXPECT_THAT([&] { relay(stream, View(memory().data(), 65), memory()); },
              ThrowsMessage<Refusal>(HasSubstr("spans 260 bytes, but its allocation ends after 256")));
  EXPECT_EQ(fake_last_work(), last);
}

TEST_F(Streams, LargeSharedMemoryIsOptedInto) {
  const Stream stream;
  const Kernel stage = module().kernel("stage");
  stage(stream, memory(), 25'000);
  EXPECT_EQ(fake_work(fake_last_work())->shared, 100'000U);
  EXPECT_THAT([&] { stage(stream, memory(), 50'000); },
              ThrowsMessage<Refusal>(HasSubstr("from 0 to 166912, but is 200000")));
}

} // namespace
} // namespace ferrule
