// Times kernels of the modules that compare.py has linked into the current folder, on random data.
#include "benchmarks/bench.hpp"

namespace ferrule {
namespace {

constexpr std::int64_t elements = 1 << 24;

void cpu_saxpy(benchmark::State& state) {
  Bench bench("cpu", "saxpy.fer");
  bench.time(state, "saxpy", {2.0, bench.random(Scalar::F32, {elements}), bench.random(Scalar::F32, {elements})});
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
  bench.time(state, kernel, {bench.random(Scalar::F32, {4 * elements}), bench.random(Scalar::F32, {4 * elements})});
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
  bench.time(state, "add", {array(), array(), array()});
}
BENCHMARK(triton_add)->UseRealTime();

void triton_softmax(benchmark::State& state) {
  Bench bench("cuda", "triton.fer");
  const auto array = [&] { return bench.random(Scalar::F32, {16384, 4096}); };
  bench.time(state, "softmax", {array(), array()});
}
BENCHMARK(triton_softmax)->UseRealTime();

void triton_matmul(benchmark::State& state) {
  Bench bench("cuda", "triton.fer");
  const auto array = [&] { return bench.random(Scalar::BF16, {4096, 4096}); };
  bench.time(state, "matmul", {array(), array(), array()});
}
BENCHMARK(triton_matmul)->UseRealTime();

} // namespace
} // namespace ferrule

BENCHMARK_MAIN();
