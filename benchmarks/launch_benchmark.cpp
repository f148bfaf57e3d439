// Times kernels of the modules that compare.py has linked into the current folder, on random data.
#include "benchmarks/bench.hpp"

namespace ferrule {
namespace {

constexpr std::int64_t elements = 1 << 24;

void cpu_saxpy(benchmark::State& state) {
  Bench bench("cpu", "saxpy.fer");
  bench.time(state, bench.step("saxpy", 2.0, bench.random(elements), bench.random(elements)));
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

void calls(benchmark::State& state, const std::string& module, const char* kernel = "chain") {
  Bench bench("cuda", module);
  bench.time(state, bench.step(kernel, bench.random(4 * elements), bench.random(4 * elements)));
}
BENCHMARK_CAPTURE(calls, ptx, "calls_ptx.fer")->UseRealTime();
BENCHMARK_CAPTURE(calls, bitcode, "calls_bc.fer")->UseRealTime();
BENCHMARK_CAPTURE(calls, from_ptx, "calls_from_ptx.fer")->UseRealTime();
BENCHMARK_CAPTURE(calls, one_source, "one_source.fer")->UseRealTime();
BENCHMARK_CAPTURE(calls, nvlink, "nvlink.fer")->UseRealTime();

void smooth(benchmark::State& state, const std::string& module) { calls(state, module, "smooth"); }
BENCHMARK_CAPTURE(smooth, proved, "smooth_proved.fer")->UseRealTime();
BENCHMARK_CAPTURE(smooth, trusted, "smooth_trusted.fer")->UseRealTime();
BENCHMARK_CAPTURE(smooth, nvcc, "smooth.fer")->UseRealTime();

void triton_add(benchmark::State& state) {
  Bench bench("cuda", "triton.fer");
  const auto array = [&] { return bench.random(4 * elements); };
  bench.time(state, bench.step("add", array(), array(), array()));
}
BENCHMARK(triton_add)->UseRealTime();

void triton_softmax(benchmark::State& state) {
  Bench bench("cuda", "triton.fer");
  const auto array = [&] { return bench.random(16384, 4096); };
  bench.time(state, bench.step("softmax", array(), array()));
}
BENCHMARK(triton_softmax)->UseRealTime();

void triton_matmul(benchmark::State& state) {
  Bench bench("cuda", "triton.fer");
  const auto array = [&] { return bench.random<BF16>(4096, 4096); };
  bench.time(state, bench.step("matmul", array(), array(), array()));
}
BENCHMARK(triton_matmul)->UseRealTime();

} // namespace
} // namespace ferrule

BENCHMARK_MAIN();
