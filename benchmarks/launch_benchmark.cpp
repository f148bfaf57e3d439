// Times kernels of the modules that compare.py has linked into the current folder, on random data.
#include "abi/files.hpp"
#include "bindings/runtime/loaded_module.hpp"

#include <benchmark/benchmark.h>

#include <bit>
#include <deque>
#include <random>

namespace ferrule {
namespace {

class Bench {
public:
  /// With a `cubin`, the peer's machine code runs in the module's place, through the same launches.
  Bench(std::string_view device, const std::string& path, const std::string& cubin = "")
      : device_(open_device(device)), module_(with_cubin(read_module(path), cubin), *device_) {}

  /// Normally distributed f32 or bf16.
  ArrayArgument random(Scalar scalar, const std::vector<std::int64_t>& shape) {
    const std::uint64_t size = info(scalar).size;
    std::uint64_t count = 1;
    for (const std::int64_t extent : shape) count *= extent;
    // Drawing every element would take longer than the benchmark.
    std::string pattern;
    for (std::normal_distribution<float> normal; pattern.size() < size * std::min<std::uint64_t>(count, 4'000'037);)
      pattern.append(std::bit_cast<std::array<char, 4>>(normal(generator_)).data() + 4 - size, size);
    const Buffer& buffer = buffers_.emplace_back(*device_, count * size);
    for (std::uint64_t at = 0; at < buffer.size(); at += pattern.size())
      device_->upload(buffer.address() + at, pattern.data(), std::min(pattern.size(), buffer.size() - at));
    return ArrayArgument::dense(buffer.address(), Type::of(scalar), shape);
  }

  /// Launches go back to back, so that the time is the kernel's and not the launch's.
  void time(benchmark::State& state, std::string_view kernel, const std::vector<Argument>& arguments) {
    constexpr int batch = 100;
    const auto launch_batch = [&] {
      for (int launch = 0; launch < batch; ++launch) module_.launch(kernel, arguments);
      module_.synchronize();
    };
    launch_batch();
    while (state.KeepRunningBatch(batch)) launch_batch();
  }

private:
  static Module with_cubin(Module module, const std::string& cubin) {
    if (!cubin.empty())
      for (Image& image : module.images) image.cubin = read_file(cubin);
    return module;
  }

  std::unique_ptr<Device> device_;
  LoadedModule module_;
  std::deque<Buffer> buffers_;
  std::mt19937 generator_{std::random_device()()};
};

constexpr std::int64_t elements = 1 << 24;

void cpu_saxpy(benchmark::State& state) {
  Bench bench("cpu", "saxpy.fer");
  bench.time(state, "saxpy",
             {2.0, bench.random(Scalar::F32, {elements}), bench.random(Scalar::F32, {elements}), NotGiven{}});
}
BENCHMARK(cpu_saxpy)->UseRealTime();

void cpu_scalar_loop(benchmark::State& state) {
  const std::vector<float> x(elements, 0.5F);
  std::vector<float> y(elements, 1.5F);
  for ([[maybe_unused]] const auto iteration : state) {
    for (std::size_t index = 0; index < y.size(); ++index) y[index] += 2 * x[index];
    benchmark::DoNotOptimize(y.data());
  }
}
BENCHMARK(cpu_scalar_loop)->UseRealTime();

void calls(benchmark::State& state, const std::string& module, const std::string& cubin, const char* kernel = "chain") {
  Bench bench("cuda", module, cubin);
  bench.time(state, kernel,
             {bench.random(Scalar::F32, {4 * elements}), bench.random(Scalar::F32, {4 * elements}), NotGiven{}});
}
BENCHMARK_CAPTURE(calls, ptx, "calls_ptx.fer", "")->UseRealTime();
BENCHMARK_CAPTURE(calls, bitcode, "calls_bc.fer", "")->UseRealTime();
BENCHMARK_CAPTURE(calls, from_ptx, "calls_from_ptx.fer", "")->UseRealTime();
BENCHMARK_CAPTURE(calls, one_source, "calls_ptx.fer", "one_source.cubin")->UseRealTime();
BENCHMARK_CAPTURE(calls, nvlink, "calls_ptx.fer", "nvlink.cubin")->UseRealTime();

void smooth(benchmark::State& state, const std::string& module, const std::string& cubin) {
  calls(state, module, cubin, "smooth");
}
BENCHMARK_CAPTURE(smooth, proved, "smooth_proved.fer", "")->UseRealTime();
BENCHMARK_CAPTURE(smooth, trusted, "smooth_trusted.fer", "")->UseRealTime();
BENCHMARK_CAPTURE(smooth, nvcc, "smooth_proved.fer", "smooth.cubin")->UseRealTime();

void triton_add(benchmark::State& state) {
  Bench bench("cuda", "triton.fer");
  const auto array = [&] { return bench.random(Scalar::F32, {4 * elements}); };
  bench.time(state, "add", {array(), array(), array(), NotGiven{}});
}
BENCHMARK(triton_add)->UseRealTime();

void triton_softmax(benchmark::State& state) {
  Bench bench("cuda", "triton.fer");
  const auto array = [&] { return bench.random(Scalar::F32, {16384, 4096}); };
  bench.time(state, "softmax", {array(), array(), NotGiven{}});
}
BENCHMARK(triton_softmax)->UseRealTime();

void triton_matmul(benchmark::State& state) {
  Bench bench("cuda", "triton.fer");
  const auto array = [&] { return bench.random(Scalar::BF16, {4096, 4096}); };
  bench.time(state, "matmul", {array(), array(), array(), NotGiven{}, NotGiven{}});
}
BENCHMARK(triton_matmul)->UseRealTime();

} // namespace
} // namespace ferrule

BENCHMARK_MAIN();
