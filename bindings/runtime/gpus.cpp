#include "bindings/runtime/gpus.hpp"

#include "bindings/runtime/cuda_driver.hpp"

#include <set>

namespace ferrule {
namespace {

using cuda::check;
using cuda::driver;

void require_driver() {
  if (!driver().problem.empty()) throw EnvironmentError("there is no GPU to use: " + driver().problem);
}

struct PointerFacts {
  explicit PointerFacts(std::uint64_t address) {
    using namespace cuda::attribute;
    std::array questions = {memory_type,   ordinal,      range_start,    range_size,
                            mapping_start, mapping_size, device_address, host_address};
    std::array<void*, questions.size()> answers = {&kind,          &gpu,          &range.start, &range.size,
                                                   &mapping.start, &mapping.size, &on_gpus,     &on_host};
    if (driver().pointer_attributes(questions.size(), questions.data(), answers.data(), address) != cuda::success)
      kind = 0;
  }

  struct Range {
    std::uint64_t start = 0;
    std::uint64_t size = 0;

    std::uint64_t end() const { return start + size; }
  };

  /// Zero where nothing is mapped.
  unsigned kind = 0;
  int gpu = 0;
  /// The allocation, or under virtual memory mapping the reservation, which need not be mapped throughout.
  Range range;
  Range mapping;
  /// The same byte's addresses, or zero.
  std::uint64_t on_gpus = 0;
  std::uint64_t on_host = 0;
};

bool is_mapped_by_program(std::uint64_t address) {
  std::uint64_t memory = 0;
  return driver().retain_mapped_memory(&memory, address) == cuda::success &&
         driver().release_mapped_memory(memory) == cuda::success;
}

/// Where the memory ends that the program has mapped from `first` on, or `wanted` if that comes first.
std::uint64_t find_end_of_mappings(const PointerFacts& first, std::uint64_t wanted) {
  std::uint64_t end = first.mapping.end();
  while (end < wanted) {
    const PointerFacts next(end);
    // Any other allocation just happens to be adjacent.
    if (next.kind != first.kind || next.mapping.end() <= end || !is_mapped_by_program(end)) break;
    end = next.mapping.end();
  }
  return end;
}

} // namespace

int gpu_count() {
  int count = 0;
  return driver().problem.empty() && driver().device_count(&count) == cuda::success ? count : 0;
}

std::string driver_status() {
  int version = 0;
  if (!driver().problem.empty() || driver().version(&version) != cuda::success) return driver().problem;
  return concat("CUDA ", version / 1000, '.', version % 1000 / 10);
}

DeviceProperties gpu_properties(Place gpu) {
  require_driver();
  if (gpu < 0 || gpu >= gpu_count())
    throw EnvironmentError(concat("there is no cuda:", gpu, ": this machine has ", plural(gpu_count(), "GPU")));
  int device = 0;
  std::array<char, 256> name{};
  check(driver().device(&device, gpu), "cannot open cuda:", gpu);
  check(driver().device_name(name.data(), name.size() - 1, device), "cannot open cuda:", gpu);
  const auto ask = [&](int attribute) {
    int value = 0;
    check(driver().device_attribute(&value, attribute, device), "cannot query cuda:", gpu);
    return value;
  };
  return {gpu,
          name.data(),
          {ask(cuda::attribute::capability_major) * 10 + ask(cuda::attribute::capability_minor)},
          ask(cuda::attribute::sm_count),
          static_cast<std::uint32_t>(ask(cuda::attribute::max_shared_with_opt_in))};
}

std::vector<Architecture> default_architectures() {
  std::set<Architecture> chosen = {baseline_architecture};
  for (Place gpu = 0; gpu < gpu_count(); ++gpu) {
    const int number = gpu_properties(gpu).architecture.number;
    chosen.insert({number, number >= 90 ? 'a' : '\0'});
  }
  return {chosen.begin(), chosen.end()};
}

Allocation find_allocation(std::uint64_t address, std::uint64_t size) {
  if (!driver().problem.empty()) return {};
  const PointerFacts facts(address);
  if (facts.kind != cuda::device_memory && facts.kind != cuda::host_memory) return {};
  Allocation found{.place = facts.kind == cuda::device_memory ? facts.gpu : on_host,
                   .is_host_accessible = facts.on_host == address};
  // Without a current context the driver tells no address for GPUs. It is then the same, as with unified addressing.
  if (found.place == on_host ? facts.on_gpus == address || facts.on_gpus == 0 : found.is_host_accessible)
    found.unified_gpu = std::max(facts.gpu, 0);
  if (address - facts.range.start >= facts.range.size) return found;
  found.end = facts.range.end();
  const std::uint64_t wanted = address + std::min(size, ~address);
  // A large array can have thousands of mappings, so within one reservation only its two ends are asked about.
  const bool is_whole =
      wanted <= found.end && (wanted <= facts.mapping.end() || PointerFacts(wanted - 1).kind == facts.kind);
  if (!is_whole && is_mapped_by_program(address)) found.end = find_end_of_mappings(facts, wanted);
  return found;
}

Place gpu_of_stream(StreamHandle stream) {
  require_driver();
  cuda::Handle context = nullptr;
  if (cuda::is_legacy_stream(stream) || address_of(stream) == cuda::per_thread_stream)
    driver().current_context(&context);
  else
    check(driver().stream_context(stream, &context), "cannot use this stream");
  if (context == nullptr) return 0;
  const cuda::ContextScope scope(context);
  int gpu = 0;
  check(driver().context_device(&gpu), "cannot use this stream");
  return gpu;
}

} // namespace ferrule
