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

Allocation find_allocation(std::uint64_t address) {
  namespace attribute = cuda::attribute;
  unsigned kind = 0;
  int gpu = 0;
  std::uint64_t start = 0;
  std::size_t size = 0;
  std::array questions = {attribute::memory_type, attribute::ordinal, attribute::range_start, attribute::range_size};
  std::array<void*, questions.size()> answers = {&kind, &gpu, &start, &size};
  if (!driver().problem.empty() ||
      driver().pointer_attributes(questions.size(), questions.data(), answers.data(), address) != cuda::success ||
      kind != cuda::device_memory)
    return {};
  return address - start < size ? Allocation{gpu, start + size} : Allocation{gpu};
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
