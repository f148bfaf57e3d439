// Times each kernel of docs/examples/simt, and its raw CUDA twin under nvcc, at sizes that are no multiple of a block.
#include "benchmarks/bench.hpp"

namespace ferrule {
namespace {

using enum Scalar;
using Arguments = std::vector<Argument>;

constexpr std::int64_t count = 100'000'007;
constexpr std::int64_t parts = (count + 1023) / 1024;
constexpr std::int64_t side = 10'000;
constexpr std::int64_t table_size = 1'000'003;

struct Case {
  const char* file;
  const char* kernel;
  Arguments (*arguments)(Bench&);
};

constexpr auto cases = std::to_array<Case>({
    {"saxpy", "saxpy", [](Bench& b) { return Arguments{1e-3, b.random(F32, {count}), b.random(F32, {count})}; }},
    {"map", "leaky_relu", [](Bench& b) { return Arguments{b.random(F32, {count}), b.random(F32, {count}), 0.1, 0.5}; }},
    {"stencil", "stencil",
     [](Bench& b) { return Arguments{b.random(F32, {side, side}), b.random(F32, {side, side})}; }},
    {"transpose", "transpose",
     [](Bench& b) { return Arguments{b.random(F32, {side, side}), b.random(F32, {side, side})}; }},
    {"sgemm", "sgemm",
     [](Bench& b) {
       return Arguments{b.random(F32, {3000, 3000}), b.random(F32, {3000, 3000}), b.random(F32, {3000, 3000})};
     }},
    {"reduce", "reduce", [](Bench& b) { return Arguments{b.random(F32, {count}), b.random(F32, {1})}; }},
    {"scan", "scan",
     [](Bench& b) {
       return Arguments{b.uniform(I32, count, 100), b.uniform(I32, count, 100), b.uniform(I32, parts, 100)};
     }},
    {"scan", "add_offsets", [](Bench& b) { return Arguments{b.uniform(I32, count, 100), b.uniform(I32, parts, 100)}; }},
    {"histogram", "histogram", [](Bench& b) { return Arguments{b.uniform(I32, count, 256), b.uniform(U32, 256, 1)}; }},
    {"gather", "gather",
     [](Bench& b) {
       return Arguments{b.random(F32, {table_size}), b.uniform(I32, count, table_size), b.random(F32, {count})};
     }},
    {"softmax", "softmax",
     [](Bench& b) { return Arguments{b.random(F32, {25'000, 4000}), b.random(F32, {25'000, 4000})}; }},
});

void launch(benchmark::State& state, const Case& chosen, bool is_safe) {
  const std::string file = chosen.file;
  Bench bench("cuda", is_safe ? file + ".fer" : "twins.fer", is_safe ? "" : file + ".cubin");
  bench.time(state, chosen.kernel, chosen.arguments(bench));
}

/// It moves as many bytes as saxpy does.
void copy(benchmark::State& state) {
  constexpr std::int64_t copied = 3 * count / 2;
  Device& device = device_named("cuda");
  Bench bench("cuda", "twins.fer");
  const std::uint64_t from = bench.random(F32, {copied}).address;
  const Buffer to(device, 4 * copied);
  time_batches(state, [&] { device.copy(to.address(), from, to.size()); }, [&] { device.synchronize(); });
}
BENCHMARK(copy)->UseRealTime();

} // namespace
} // namespace ferrule

int main(int count, char** arguments) {
  for (const ferrule::Case& chosen : ferrule::cases)
    for (const bool is_safe : {true, false})
      benchmark::RegisterBenchmark((chosen.kernel + std::string(is_safe ? "/safe" : "/raw")).c_str(), ferrule::launch,
                                   chosen, is_safe)
          ->UseRealTime();
  benchmark::Initialize(&count, arguments);
  benchmark::RunSpecifiedBenchmarks();
}
