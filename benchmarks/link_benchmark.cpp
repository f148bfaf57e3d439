// How the time and memory of a link grow with the number of functions, and of variants. No cache is used.
#include "abi/support/files.hpp"
#include "abi/support/text.hpp"
#include "linker/linker.hpp"

#include <benchmark/benchmark.h>
#include <numeric>
#include <sys/resource.h>

namespace ferrule {
namespace {

constexpr int functions_per_file = 10;

std::string ptx_function(int number) {
  return concat(".visible .func (.param .b32 r) f", number,
                "(.param .b32 x, .param .b64 p) {\n.reg .f32 %f<3>; .reg .b64 %p;\n",
                "ld.param.f32 %f0, [x]; ld.param.b64 %p, [p]; ld.f32 %f1, [%p+", 4 * (number % 8), "];\n",
                "fma.rn.f32 %f2, %f0, %f1, ", number, ".5; st.param.f32 [r], %f2; ret;\n}\n");
}

std::string llvm_function(int number) {
  return concat("define float @f", number, "(float %x, ptr %p) {\n  %at = getelementptr float, ptr %p, i64 ",
                number % 8, "\n  %w = load float, ptr %at\n  %y = fmul float %x, %w\n  %z = fadd float %y, ", number,
                ".5\n  ret float %z\n}\n");
}

/// Files of ten functions, in PTX and LLVM IR by turns, and for each a kernel in LLVM IR that calls them all. None is
/// CUDA C++, whose second of headers would hide how the rest grows.
LinkOptions write_inputs(const std::filesystem::path& folder, int functions) {
  LinkOptions options{.uses_cache = false};
  std::string kernels;
  std::string contracts;
  for (int first = 0; first < functions; first += functions_per_file) {
    const bool as_ptx = first / functions_per_file % 2 == 0;
    std::string text = as_ptx ? ".version 8.0\n.target sm_80\n.address_size 64\n" : "";
    std::string calls;
    for (int number = first; number < first + functions_per_file; ++number) {
      text += as_ptx ? ptx_function(number) : llvm_function(number);
      kernels += concat("declare float @f", number, "(float, ptr)\n");
      calls += concat("  %v", number + 1, " = call float @f", number, "(float %v", number, ", ptr %w)\n");
      contracts += concat("device f", number, "(x: f32, p: read f32[8]) -> f32\n");
    }
    kernels += concat("define ptx_kernel void @k", first, "(ptr %w, ptr %y) {\n  %v", first, " = load float, ptr %y\n",
                      calls, "  store float %v", first + functions_per_file, ", ptr %y\n  ret void\n}\n");
    contracts += concat("kernel k", first, "(w: read f32[8], y: mut f32[1])\n  block 1\n  grid 1\n");
    write_file(options.inputs.emplace_back(folder / concat("part", first, as_ptx ? ".ptx" : ".ll")), text);
  }
  write_file(options.inputs.emplace_back(folder / "kernels.ll"), kernels);
  write_file(options.inputs.emplace_back(folder / "app.contract"), contracts);
  return options;
}

double peak_megabytes(int who) {
  rusage usage{};
  getrusage(who, &usage);
  return static_cast<double>(usage.ru_maxrss) / 1024;
}

void link_functions(benchmark::State& state) {
  const TemporaryFolder folder;
  const LinkOptions options = write_inputs(folder.path(), static_cast<int>(state.range(0)));
  double checks = 0;
  double rest = 0;
  for ([[maybe_unused]] const auto iteration : state) {
    LinkReport report;
    benchmark::DoNotOptimize(link(options, report));
    for (const auto& [pass, time] : report.timings) (pass == "check" ? checks : rest) += time.count();
  }
  state.counters["check_share"] = checks / rest;
  state.counters["peak_MB"] = peak_megabytes(RUSAGE_SELF) + peak_megabytes(RUSAGE_CHILDREN);
}
BENCHMARK(link_functions)->Arg(100)->Arg(1000)->UseRealTime();

/// An empty kernel, so that only what the linker does for each variant is measured.
void link_variants(benchmark::State& state) {
  const TemporaryFolder folder;
  std::vector<int> numbers(state.range(0));
  std::iota(numbers.begin(), numbers.end(), 0);
  LinkOptions options{.uses_cache = false};
  write_file(options.inputs.emplace_back(folder.path() / "empty.ll"),
             "define ptx_kernel void @empty(i32 %n) { ret void }");
  write_file(
      options.inputs.emplace_back(folder.path() / "empty.contract"),
      concat("kernel empty(n: i32)\n  for N in ", join(numbers, ", "), "\n  when n == N\n  block 1\n  grid 1\n"));
  for ([[maybe_unused]] const auto iteration : state) {
    LinkReport report;
    benchmark::DoNotOptimize(link(options, report));
  }
}
BENCHMARK(link_variants)->Arg(512)->Arg(4096)->UseRealTime();

} // namespace
} // namespace ferrule
