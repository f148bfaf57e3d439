// A module on a device, with random data for its kernels.
#pragma once

#include "abi/files.hpp"
#include "bindings/runtime/loaded_module.hpp"

#include <benchmark/benchmark.h>

#include <bit>
#include <deque>
#include <random>

namespace ferrule {

/// It stays open, since a GPU takes a second to start.
inline Device& device_named(const std::string& name) {
  static auto& devices = *new std::map<std::string, std::unique_ptr<Device>>();
  std::unique_ptr<Device>& device = devices[name];
  if (!device) device = open_device(name);
  return *device;
}

/// Steps go back to back, so that the time is the device's and not the host's.
template <class Step, class Wait> void time_batches(benchmark::State& state, Step step, Wait wait) {
  constexpr int batch = 100;
  const auto run_batch = [&] {
    for (int count = 0; count < batch; ++count) step();
    wait();
  };
  run_batch();
  while (state.KeepRunningBatch(batch)) run_batch();
}

class Bench {
public:
  /// With a `cubin`, the peer's machine code runs in the module's place, through the same launches.
  Bench(const std::string& device, const std::string& path, const std::string& cubin = "")
      : device_(device_named(device)), module_(with_cubin(read_module(path), cubin), device_) {}

  /// Normally distributed f32 or bf16.
  ArrayArgument random(Scalar scalar, const std::vector<std::int64_t>& shape) {
    std::normal_distribution<float> normal;
    return fill(scalar, shape, [&] { return std::bit_cast<std::uint32_t>(normal(generator_)); });
  }

  /// 32-bit integers from 0 to `end` - 1.
  ArrayArgument uniform(Scalar scalar, std::int64_t count, std::uint32_t end) {
    return fill(scalar, {count}, [&] { return static_cast<std::uint32_t>(generator_() % end); });
  }

  /// The parameters after `arguments` are derived from them.
  void time(benchmark::State& state, std::string_view kernel, std::vector<Argument> arguments) {
    arguments.resize(module_.body(kernel).contract.parameters.size());
    time_batches(state, [&] { module_.launch(kernel, arguments); }, [&] { module_.synchronize(); });
  }

private:
  static Module with_cubin(Module module, const std::string& cubin) {
    if (!cubin.empty())
      for (Image& image : module.images) image.cubin = read_file(cubin);
    return module;
  }

  /// Each element is the high bytes of a word from `draw`.
  template <class Draw> ArrayArgument fill(Scalar scalar, const std::vector<std::int64_t>& shape, Draw draw) {
    const std::uint64_t size = info(scalar).size;
    std::uint64_t count = 1;
    for (const std::int64_t extent : shape) count *= extent;
    // Drawing every element would take longer than the benchmark.
    std::string pattern;
    while (pattern.size() < size * std::min<std::uint64_t>(count, 1'000'003))
      pattern.append(std::bit_cast<std::array<char, 4>>(draw()).data() + 4 - size, size);
    const Buffer& buffer = buffers_.emplace_back(device_, count * size);
    device_.upload(buffer.address(), pattern.data(), pattern.size());
    for (std::uint64_t done = pattern.size(); done < buffer.size(); done *= 2)
      device_.copy(buffer.address() + done, buffer.address(), std::min(done, buffer.size() - done));
    return ArrayArgument::dense(buffer.address(), Type::of(scalar), shape);
  }

  Device& device_;
  LoadedModule module_;
  std::deque<Buffer> buffers_;
  std::mt19937 generator_{std::random_device()()};
};

} // namespace ferrule
