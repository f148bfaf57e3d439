// How the time of a link grows with the size of one safe kernel. Each shape is linked at a small and a large size.
#include "abi/support/files.hpp"
#include "abi/support/text.hpp"
#include "linker/linker.hpp"

#include <benchmark/benchmark.h>
#include <sys/resource.h>

namespace ferrule {
namespace {

constexpr std::string_view simt_kernel = "#include <ferrule/simt.hpp>\nFERRULE_KERNEL() void k";

/// The lines that `make` gives for the numbers below `count`.
template <class Make> std::string lines(int count, Make make) {
  std::string text;
  for (int number = 0; number < count; ++number) text += concat("  ", make(number), '\n');
  return text;
}

/// Each statement keeps two run-time checks.
std::string stores(int count) {
  return concat(simt_kernel, "(Slice<float> x, Disjoint<float, per_thread(", count, ")> y) {\n",
                "  const auto run = y.mine();\n",
                lines(count, [](int j) { return concat("run[", j, "] = x[0] * ", j, ".5f;"); }), "}\n");
}

std::string loads(int count) {
  return concat(simt_kernel, "(Slice<float> x, Disjoint<float> y) {\n  float sum = 0;\n",
                lines(count, [](int j) { return concat("sum += x[", j, "] * ", j, ".5f;"); }),
                "  if (auto slot = y.mine()) *slot = sum;\n}\n");
}

std::string array_elements(int count) {
  return concat(simt_kernel, "(Slice<float> x, Disjoint<float> y, int at) {\n  Array<float, ", count, "> a;\n",
                "  for (Index j = 0; j < a.size(); ++j) a[j] = x[j];\n  const auto b = a * 2.f + a;\n",
                "  if (auto slot = y.mine()) *slot = b[at];\n}\n");
}

/// Spelled out, the clause would have two to the power of `count` operands.
std::string doublings(int count) {
  return concat(simt_kernel, "(Disjoint<float> y, int n) {\n  const Index a0 = n;\n",
                lines(count, [](int j) { return concat("const Index a", j + 1, " = a", j, " + a", j, ';'); }),
                "  FERRULE_REQUIRES(a", count, " >= 0);\n  if (auto slot = y.mine()) *slot = 1;\n}\n");
}

std::string tile_statements(int count) {
  return concat(
      "#include <ferrule/tile.hpp>\nFERRULE_KERNEL() void k(Tensor<float, 1> x, Partition<float, 1024> y) {\n",
      "  auto t = x.load(y);\n", lines(count, [](int j) { return concat("t = t * t + ", j, ".5f;"); }),
      "  y.store(t);\n}\n");
}

/// Of this process and of ptxas. Unlike the time on the clock, it hardly depends on what else the machine does.
double processor_seconds() {
  double seconds = 0;
  for (const int who : {RUSAGE_SELF, RUSAGE_CHILDREN}) {
    rusage usage{};
    getrusage(who, &usage);
    for (const timeval& time : {usage.ru_utime, usage.ru_stime})
      seconds += static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_usec) / 1e6;
  }
  return seconds;
}

void growth(benchmark::State& state, const char* file, std::string (*make_source)(int)) {
  const TemporaryFolder folder;
  LinkOptions options;
  options.uses_cache = false;
  write_file(options.inputs.emplace_back(folder.path() / file), make_source(static_cast<int>(state.range(0))));
  for ([[maybe_unused]] const auto iteration : state) {
    const double start = processor_seconds();
    LinkReport report;
    benchmark::DoNotOptimize(link(options, report));
    state.SetIterationTime(processor_seconds() - start);
  }
}
BENCHMARK_CAPTURE(growth, stores, "k.simt.cpp", stores)->Arg(50)->Arg(500)->UseManualTime();
BENCHMARK_CAPTURE(growth, loads, "k.simt.cpp", loads)->Arg(50)->Arg(500)->UseManualTime();
BENCHMARK_CAPTURE(growth, array_elements, "k.simt.cpp", array_elements)->Arg(64)->Arg(4096)->UseManualTime();
BENCHMARK_CAPTURE(growth, doublings, "k.simt.cpp", doublings)->Arg(4)->Arg(28)->UseManualTime();
BENCHMARK_CAPTURE(growth, tile_statements, "k.tile.cpp", tile_statements)->Arg(50)->Arg(500)->UseManualTime();

} // namespace
} // namespace ferrule
