// Whose a fault is, how far mapped memory goes, and what is left after a reset or a fork.
#include "bindings/tests/fake_gpu/fixture.hpp"

#include <span>

namespace ferrule {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// Each test has a module of its own, which no stream has used.
class Faults : public FakeGpu {
protected:
  std::int64_t launch(const Stream& stream, View<float> to = memory()) const {
    kernel_(stream, memory(), to);
    return fake_last_work();
  }

private:
  Kernel kernel_ = decode(module_bytes()).kernel("relay");
};

TEST_F(Faults, EachIsRaisedOnceAndByItsOwnStream) {
  const std::array streams = {Stream(), Stream(foreign_stream()), Stream(nullptr)};
  const std::array work = {launch(streams[0]), launch(streams[1]), launch(streams[2])};
  fake_fail_check(work[0], 10);
  fake_fail_check(work[1], 11);
  launch(streams[2]);
  streams[2].synchronize();
  EXPECT_FALSE(fake_is_finished(work[0]));
  EXPECT_THAT([&] { launch(streams[1]); }, ThrowsMessage<Fault>(HasSubstr("index 11")));
  EXPECT_THAT([&] { streams[0].synchronize(); }, ThrowsMessage<Fault>(HasSubstr("index 10")));
  for (const Stream& stream : streams) stream.synchronize();
}

TEST_F(FakeGpu, ACheckedLaunchIsRefused) {
  const Kernel relay = decode(module_bytes()).kernel("relay");
  const Stream stream;
  const View<float> from = memory();
  const View<float> to = memory();
  relay(stream, from, to);
  const auto checked = [&] { relay({stream, {.checked = true}}, from, to); };
  EXPECT_THAT(checked, ThrowsMessage<Refusal>(HasSubstr("a checked launch runs on the CPU device, not on cuda:0")));
}

TEST_F(Faults, OneIsKeptForItsStreamWhileManyOthersComeAndGo) {
  const Stream faulty(foreign_stream());
  fake_fail_check(launch(faulty), 3);
  for (int round = 0; round < 100; ++round) {
    fake_finish_all();
    const Stream other(foreign_stream());
    launch(other);
    if (round % 10 == 9) other.synchronize();
  }
  EXPECT_THAT([&] { faulty.synchronize(); }, ThrowsMessage<Fault>(HasSubstr("index 3")));
}

TEST_F(Faults, NoneIsMissedAmongMoreBusyStreamsThanCopies) {
  const std::vector<Stream> streams(20);
  std::int64_t last = 0;
  for (const Stream& stream : streams) last = launch(stream);
  fake_fail_check(last, 4);
  int others = 0;
  for (const Stream& stream : std::span(streams).first(19))
    others += ferrule_stream_synchronize(stream.get()) == FERRULE_FAULTED ? 1 : 0;
  EXPECT_EQ(others, 2);
  EXPECT_THAT([&] { streams.back().synchronize(); },
              ThrowsMessage<Fault>(AllOf(HasSubstr("index 4"), HasSubstr("on several streams"))));
}

TEST_F(Faults, AResultIsNotReadWithoutItsFault) {
  Buffer<float> result(Stream(), 64);
  fake_fail_check(launch(Stream(), result), 5);
  EXPECT_THAT([&] { result.to_vector(); }, ThrowsMessage<Fault>(HasSubstr("index 5")));
}

TEST_F(Faults, AGraphsIsRaisedByAnyStream) {
  const Stream captured;
  fake_set_capturing(captured.handle(), 11);
  const auto work = launch(captured);
  fake_set_capturing(captured.handle(), 0);
  fake_fail_check(work, 6);
  EXPECT_THAT([] { Stream().synchronize(); }, ThrowsMessage<Fault>(HasSubstr("index 6")));
}

TEST_F(FakeGpu, AModuleWithVariablesIsLoadedOnce) {
  const auto before = fake_modules();
  const Kernel kernel = link_source("k.cu", R"cu(
    #include <ferrule/contract.hpp>
    FERRULE_CONTRACT("kernel next(y: write f32[1])\n block 1\n grid 1");
    __device__ float count;
    extern "C" __global__ void next(float* y) { *y = ++count; })cu")
                            .kernel("next");
  for (const Stream& stream : std::array<Stream, 2>()) kernel(stream, memory(1));
  EXPECT_EQ(fake_modules(), before + 1);
}

TEST_F(FakeGpu, CodeIsUnloadedAfterItsModuleUnlessAGraphHoldsIt) {
  const Stream stream;
  const auto launch_once = [&] {
    decode(module_bytes()).kernel("relay")(stream, memory(), memory());
    return fake_last_work();
  };
  const auto ran = launch_once();
  fake_set_capturing(stream.handle(), 12);
  const auto captured = launch_once();
  fake_set_capturing(stream.handle(), 0);
  for (int round = 0; round < 33; ++round) launch_once();
  EXPECT_FALSE(fake_is_loaded(ran));
  EXPECT_TRUE(fake_is_loaded(captured));
}

TEST_F(FakeGpu, AnArrayGoesAsFarAsItsMappings) {
  const auto view = [](const char* pieces, int count) {
    return View(static_cast<float*>(fake_map_pieces(pieces)), count);
  };
  for (const char* pieces : {"rmm", "rmr", "rrr-"}) EXPECT_EQ(view(pieces, 3 * 64).device(), Device::cuda()) << pieces;
  for (const char* pieces : {"rm", "rm-", "rra", "rr-r"})
    EXPECT_THAT([&] { view(pieces, 129); }, ThrowsMessage<Refusal>(HasSubstr("ends after 512"))) << pieces;
  EXPECT_THAT([&] { view("ar", 65); }, ThrowsMessage<Refusal>(HasSubstr("ends after 256")));
}

TEST_F(FakeGpu, StreamsBuffersAndKernelsOutlastAReset) {
  {
    const Stream stream(Device::cuda(1));
    Buffer<float> buffer(stream, 64);
    const PinnedBuffer<float> pinned(stream.device(), 64);
    for (int round = 0; round < 3; ++round) {
      EXPECT_EQ(fake_work(relay(stream, memory(8, 1), buffer))->stream, round == 0 ? stream.handle() : nullptr);
      fake_fail_check(relay(stream, memory(8, 1), buffer), round);
      EXPECT_THROW(stream.synchronize(), Fault);
      fake_reset(1);
    }
  }
  EXPECT_FALSE(fake_is_active(1)) << "a destructor has brought the context back";
}

TEST_F(FakeGpu, AForkedChildIsRefusedTheGpuAndKeepsTheCpuDevice) {
  std::optional<Buffer<float>> buffer(std::in_place, Stream(), 64);
  const pid_t child = fork();
  if (child == 0) {
    const auto before = fake_last_work();
    EXPECT_THAT([&] { relay(buffer->stream(), *buffer, *buffer); }, ThrowsMessage<Error>(HasSubstr("was forked")));
    buffer.reset();
    EXPECT_EQ(fake_last_work(), before);
    EXPECT_TRUE(Device().is_cpu());
    _exit(HasFailure() ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

} // namespace
} // namespace ferrule
