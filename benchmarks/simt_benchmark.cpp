// Times each kernel of docs/examples/simt, and its raw CUDA twin under nvcc, at sizes that are no multiple of a block.
#include "benchmarks/bench.hpp"

namespace ferrule {
namespace {

constexpr std::int64_t count = 100'000'007;
constexpr std::int64_t parts = (count + 1023) / 1024;
constexpr std::int64_t side = 10'000;
constexpr std::int64_t table_size = 1'000'003;

struct Case {
  const char* file;
  const char* kernel;
  /// Returns one launch.
  Step (*prepare)(Bench&, const char* kernel);
};

constexpr auto cases = std::to_array<Case>({
    {"saxpy", "saxpy", [](Bench& b, const char* k) { return b.step(k, 1e-3, b.random(count), b.random(count)); }},
    {"map", "leaky_relu",
     [](Bench& b, const char* k) { return b.step(k, b.random(count), b.random(count), 0.1, 0.5); }},
    {"stencil", "stencil",
     [](Bench& b, const char* k) { return b.step(k, b.random(side, side), b.random(side, side)); }},
    {"transpose", "transpose",
     [](Bench& b, const char* k) { return b.step(k, b.random(side, side), b.random(side, side)); }},
    {"sgemm", "sgemm",
     [](Bench& b, const char* k) {
       return b.step(k, b.random(3000, 3000), b.random(3000, 3000), b.random(3000, 3000));
     }},
    {"reduce", "reduce", [](Bench& b, const char* k) { return b.step(k, b.random(count), b.random(1)); }},
    {"scan", "scan",
     [](Bench& b, const char* k) {
       return b.step(k, b.uniform(count, 100), b.uniform(count, 100), b.uniform(parts, 100));
     }},
    {"scan", "add_offsets",
     [](Bench& b, const char* k) { return b.step(k, b.uniform(count, 100), b.uniform(parts, 100)); }},
    {"histogram", "histogram",
     [](Bench& b, const char* k) { return b.step(k, b.uniform(count, 256), b.uniform<unsigned>(256, 1)); }},
    {"gather", "gather",
     [](Bench& b, const char* k) {
       return b.step(k, b.random(table_size), b.uniform(count, table_size), b.random(count));
     }},
    {"softmax", "softmax",
     [](Bench& b, const char* k) { return b.step(k, b.random(25'000, 4000), b.random(25'000, 4000)); }},
});

void launch(benchmark::State& state, const Case& chosen, bool is_safe) {
  Bench bench("cuda", chosen.file + std::string(is_safe ? ".fer" : "_raw.fer"));
  bench.time(state, chosen.prepare(bench, chosen.kernel));
}

/// It moves as many bytes as saxpy does.
void copy(benchmark::State& state) {
  Bench bench("cuda", "twins.fer");
  const View<float> from = bench.random(3 * count / 2);
  const View<float> to = bench.random(from.size());
  bench.time(state, [&] { ferrule::copy(bench.stream(), to, from); });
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
