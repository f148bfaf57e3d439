// A module on a device, with random data for its kernels.
#pragma once

#include <benchmark/benchmark.h>
#include <ferrule/runtime.hpp>

#include <cstring>
#include <functional>
#include <random>

namespace ferrule {

using Step = std::function<void()>;

class Bench {
public:
  Bench(Stream stream, const std::string& path) : stream_(std::move(stream)), module_(Module::read(path)) {}
  Bench(const std::string& device, const std::string& path) : Bench(Stream(Device(device)), path) {}

  const Stream& stream() const { return stream_; }

  /// Normally distributed f32 or bf16.
  template <class T = float, class... Extents> View<T, sizeof...(Extents)> random(Extents... extents) {
    std::normal_distribution<float> normal;
    const auto draw = [&] { return std::bit_cast<std::uint32_t>(normal(generator_)); };
    return fill<T>((std::int64_t{1} * ... * extents), draw).reshaped(extents...);
  }

  /// 32-bit integers from 0 to `end` - 1.
  template <class T = int> View<T> uniform(std::int64_t count, std::uint32_t end) {
    return fill<T>(count, [&] { return static_cast<std::uint32_t>(generator_() % end); });
  }

  /// One launch. The parameters after `arguments` are derived from them.
  Step step(const std::string& name, auto... arguments) const {
    return [on = Launch(stream_), kernel = module_.kernel(name), arguments...] { kernel(on, arguments...); };
  }

  /// Steps go back to back, so that the time is that of the slower of the device and the host.
  void time(benchmark::State& state, const Step& step, int batch = 100) const {
    const auto run_batch = [&] {
      for (int count = 0; count < batch; ++count) step();
      stream_.synchronize();
    };
    run_batch();
    while (state.KeepRunningBatch(batch)) run_batch();
  }

private:
  /// Each element is the high bytes of a word from `draw`.
  template <class T> View<T> fill(std::int64_t count, auto draw) {
    // Drawing every element would take longer than the benchmark.
    std::vector<T> pattern(std::min<std::int64_t>(count, 1'000'003));
    for (T& element : pattern) {
      const std::uint32_t bits = draw() >> (32 - 8 * sizeof(T));
      std::memcpy(&element, &bits, sizeof(T));
    }
    const auto buffer = std::make_shared<Buffer<T>>(stream_, count);
    buffers_.push_back(buffer);
    const View<T> all = buffer->view();
    ferrule::copy(stream_, all.subview(0, std::ssize(pattern)), pattern);
    for (std::int64_t done = std::ssize(pattern); done < count; done *= 2) {
      const std::int64_t more = std::min(done, count - done);
      ferrule::copy(stream_, all.subview(done, more), all.subview(0, more));
    }
    stream_.synchronize();
    return all;
  }

  Stream stream_;
  Module module_;
  std::vector<std::shared_ptr<void>> buffers_;
  std::mt19937 generator_{std::random_device()()};
};

} // namespace ferrule
