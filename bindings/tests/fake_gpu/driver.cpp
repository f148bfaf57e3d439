// Each stream has a vector clock: for every stream, the last piece of its work that this one has waited for.
#include "bindings/tests/fake_gpu/driver.hpp"

#include "bindings/runtime/cuda_driver.hpp"

#include <array>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <span>
#include <sstream>
#include <string>
#include <vector>

namespace {

struct Stream;
using Clock = std::map<const Stream*, std::int64_t>;

struct Context {
  int gpu;
};

struct Stream {
  int gpu;
  bool exists = true;
  std::uint64_t capture = 0;
  Clock clock;
};

struct Event {
  Clock clock;
  std::uint64_t capture = 0;
};

struct Function {
  int gpu;
  unsigned max_shared = 48 << 10;
};

struct Allocation {
  int gpu;
  std::size_t size;
  std::uint64_t capture;
};

struct Work {
  FakeWork seen;
  const Stream* stream;
  Clock clock;
};

struct State {
  std::mutex mutex;
  std::array<Context, 2> contexts = {{{0}, {1}}};
  /// The first two are the default ones.
  std::deque<Stream> streams = {{0}, {1}};
  std::deque<Function> functions;
  std::map<std::uint64_t, Allocation> allocations;
  std::deque<Work> work;
  /// What the host has waited for.
  Clock finished;
  std::int64_t ordering_calls = 0;
  std::int64_t misuses = 0;
  bool keeps_work = true;
  int failure = 0;
  int capability = 80;
  int max_shared = 163 << 10;
  std::string last_image;
  std::string last_entry;
  unsigned last_grid = 0;
  unsigned last_cluster = 0;
};
State& state = *new State();
thread_local std::array<Context*, 8> context_stack;
thread_local std::size_t context_depth = 0;

constexpr int invalid = 1;
constexpr int not_found = 500;
constexpr int not_ready = 600;

/// Runs one call under the lock. A call is misused if it returns false.
int serve(auto call) {
  const std::scoped_lock lock(state.mutex);
  if (state.failure != 0 || call()) return state.failure;
  ++state.misuses;
  return invalid;
}

int answer(auto* place, auto value) {
  *place = value;
  return 0;
}

int current_gpu() { return context_depth == 0 ? -1 : context_stack[context_depth - 1]->gpu; }

Stream& stream_of(void* handle) {
  return reinterpret_cast<std::uintptr_t>(handle) <= 1 ? state.streams[std::max(current_gpu(), 0)]
                                                       : *static_cast<Stream*>(handle);
}

bool is_usable(void* handle) { return stream_of(handle).exists && stream_of(handle).gpu == current_gpu(); }

void join(Clock& clock, const Clock& other) {
  for (const auto& [stream, work] : other) clock[stream] = std::max(clock[stream], work);
}

Clock clock_of_gpu(int gpu) {
  Clock all;
  for (const Stream& stream : state.streams)
    if (stream.gpu == gpu) join(all, stream.clock);
  return all;
}

bool add_work(void* handle, std::uint64_t word, std::uint64_t shared = 0) {
  Stream& stream = stream_of(handle);
  if (!state.keeps_work) return true;
  join(stream.clock, state.finished);
  stream.clock[&stream] = std::ssize(state.work) + 1;
  state.work.push_back({{handle, stream.gpu, word, shared}, &stream, stream.clock});
  return true;
}

/// Nothing is ever freed, so no address comes twice.
std::uint64_t allocate(int gpu, std::size_t size, std::uint64_t capture = 0) {
  const auto address = reinterpret_cast<std::uintptr_t>(std::aligned_alloc(256, (size + 511) / 256 * 256));
  state.allocations[address] = {gpu, size, capture};
  return address;
}

} // namespace

std::int64_t fake_last_work() { return std::ssize(state.work) - 1; }
const FakeWork* fake_work(std::int64_t number) { return &state.work.at(number).seen; }
bool fake_waits_for(std::int64_t later, std::int64_t earlier) {
  return state.work.at(later).clock[state.work.at(earlier).stream] > earlier;
}
std::int64_t fake_ordering_calls() { return state.ordering_calls; }
std::int64_t fake_misuses() { return state.misuses; }
void fake_fail(int status) { state.failure = status; }
void fake_keep_work(bool keeps) { state.keeps_work = keeps; }

const char* fake_last_image() { return state.last_image.c_str(); }
const char* fake_last_entry() { return state.last_entry.c_str(); }
unsigned fake_last_grid() { return state.last_grid; }
unsigned fake_last_cluster() { return state.last_cluster; }

void* fake_create_stream(int gpu) {
  const std::scoped_lock lock(state.mutex);
  return &state.streams.emplace_back(Stream{gpu});
}
void fake_destroy_stream(void* stream) { stream_of(stream).exists = false; }
void fake_set_capturing(void* stream, std::uint64_t capture) { stream_of(stream).capture = capture; }
void* fake_allocate(int gpu, std::uint64_t size) { return reinterpret_cast<void*>(allocate(gpu, size)); }
void fake_finish_all() { join(state.finished, clock_of_gpu(0)); }
std::int64_t fake_give_work(void* stream) {
  add_work(stream, 0);
  return fake_last_work();
}

// NOLINTBEGIN(readability-identifier-naming): the driver's names
extern "C" {

int cuInit(unsigned /*flags*/) {
  if (const char* card = std::getenv("FAKE_GPU")) std::istringstream(card) >> state.capability >> state.max_shared;
  return 0;
}
int cuDriverGetVersion(int* version) { return answer(version, 13000); }
int cuGetErrorName(int /*status*/, const char** name) { return answer(name, "CUDA_ERROR_INVALID_VALUE"); }
int cuGetErrorString(int /*status*/, const char** text) { return answer(text, "invalid argument"); }
int cuDeviceGetCount(int* count) { return answer(count, 2); }
int cuDeviceGet(int* device, int ordinal) { return answer(device, ordinal); }
int cuDeviceGetName(char* name, int size, int /*device*/) {
  std::strncpy(name, "a fake GPU", size);
  return 0;
}
int cuDeviceGetAttribute(int* value, int attribute, int /*device*/) {
  return answer(
      value,
      std::map<int, int>{
          {16, 108}, {75, state.capability / 10}, {76, state.capability % 10}, {97, state.max_shared}, {115, 1}}
          .at(attribute));
}

int cuDevicePrimaryCtxRetain(Context** context, int gpu) { return answer(context, &state.contexts.at(gpu)); }
int cuCtxGetCurrent(Context** context) {
  return answer(context, context_depth == 0 ? nullptr : context_stack[context_depth - 1]);
}
int cuCtxGetDevice(int* gpu) { return answer(gpu, current_gpu()); }
int cuCtxPushCurrent_v2(Context* context) { return answer(&context_stack.at(context_depth++), context); }
int cuCtxPopCurrent_v2(Context** context) { return answer(context, context_stack.at(--context_depth)); }
int cuCtxSynchronize() {
  return serve([] { return ++state.ordering_calls, join(state.finished, clock_of_gpu(current_gpu())), true; });
}
int cuCtxRecordEvent(Context* context, Event* event) {
  return serve([&] { return ++state.ordering_calls, *event = {clock_of_gpu(context->gpu)}, true; });
}

int cuModuleLoadData(Context** module, const char* image) {
  const std::scoped_lock lock(state.mutex);
  state.last_image = image;
  return cuCtxGetCurrent(module);
}
int cuModuleUnload(Context* /*module*/) { return 0; }
int cuModuleGetFunction(Function** function, Context* module, const char* name) {
  return serve(
      [&] { return state.last_entry = name, *function = &state.functions.emplace_back(Function{module->gpu}), true; });
}
int cuModuleGetGlobal_v2() { return not_found; }
int cuFuncGetAttribute(int* value, int /*attribute*/, Function* /*function*/) { return answer(value, 0); }
int cuFuncSetAttribute(Function* function, int /*attribute*/, int value) {
  return value > state.max_shared ? invalid : answer(&function->max_shared, value);
}
int cuLaunchKernel(Function* function, unsigned grid, unsigned /*y*/, unsigned /*z*/, unsigned /*x*/, unsigned /*y*/,
                   unsigned /*z*/, unsigned shared, void* stream, std::uint64_t** parameters, void** /*extra*/) {
  return serve([&] {
    state.last_grid = grid;
    state.last_cluster = 0;
    return is_usable(stream) && function->gpu == current_gpu() && shared <= function->max_shared &&
           add_work(stream, *parameters[0], shared);
  });
}
int cuLaunchKernelEx(const ferrule::cuda::LaunchConfiguration* launch, Function* function, std::uint64_t** parameters,
                     void** extra) {
  const int status =
      cuLaunchKernel(function, launch->grid[0], 0, 0, 0, 0, 0, launch->shared, launch->stream, parameters, extra);
  const std::scoped_lock lock(state.mutex);
  for (const auto& attribute : std::span(launch->attributes, launch->count))
    if (attribute.id == ferrule::cuda::attribute::cluster_shape) state.last_cluster = attribute.value[0];
  return status;
}

int cuStreamCreate(void** stream, unsigned /*flags*/) { return answer(stream, fake_create_stream(current_gpu())); }
int cuStreamDestroy_v2(void* stream) {
  return serve([&] { return is_usable(stream) && (fake_destroy_stream(stream), true); });
}
int cuStreamSynchronize(void* stream) {
  return serve([&] {
    return is_usable(stream) && stream_of(stream).capture == 0 && (join(state.finished, stream_of(stream).clock), true);
  });
}
int cuStreamGetCtx(void* stream, Context** context) {
  return answer(context, &state.contexts.at(stream_of(stream).gpu));
}
int cuStreamGetId(void* stream, std::uint64_t* id) {
  *id = reinterpret_cast<std::uintptr_t>(stream);
  return serve([&] { return stream_of(stream).exists && stream_of(stream).capture == 0; });
}
int cuStreamIsCapturing(void* stream, int* status) {
  return serve([&] { return *status = stream_of(stream).capture != 0 ? 1 : 0, stream_of(stream).exists; });
}
int cuStreamGetCaptureInfo_v2(void* stream, int* /*status*/, std::uint64_t* id) {
  return answer(id, stream_of(stream).capture);
}
int cuThreadExchangeStreamCaptureMode(int* /*mode*/) { return 0; }

int cuEventCreate(Event** event, unsigned /*flags*/) { return answer(event, new Event()); }
int cuEventDestroy_v2(Event* event) {
  delete event;
  return 0;
}
int cuEventRecord(Event* event, void* stream) {
  return serve([&] {
    ++state.ordering_calls;
    *event = {stream_of(stream).clock, stream_of(stream).capture};
    return is_usable(stream);
  });
}
int cuEventQuery(Event* event) {
  const std::scoped_lock lock(state.mutex);
  for (const auto& [stream, work] : event->clock)
    if (state.finished[stream] < work) return not_ready;
  return 0;
}
int cuStreamWaitEvent(void* stream, Event* event, unsigned /*flags*/) {
  return serve([&] {
    ++state.ordering_calls;
    join(stream_of(stream).clock, event->clock);
    return is_usable(stream) && event->capture == stream_of(stream).capture;
  });
}

int cuMemPoolCreate(Context** pool) { return cuCtxGetCurrent(pool); }
int cuMemPoolSetAttribute() { return 0; }
int cuMemAllocFromPoolAsync(std::uint64_t* address, std::size_t size, Context* pool, void* stream) {
  return serve([&] { return *address = allocate(pool->gpu, size, stream_of(stream).capture), is_usable(stream); });
}
int cuMemFreeAsync(std::uint64_t address, void* stream) {
  return serve([&] {
    return is_usable(stream) && state.allocations.at(address).capture == stream_of(stream).capture &&
           state.allocations.erase(address) == 1 && add_work(stream, address);
  });
}
int cuMemAlloc_v2() { return invalid; }
int cuMemFree_v2() { return invalid; }
int cuMemHostAlloc(void** memory, std::size_t size) { return answer(memory, std::malloc(size)); }
int cuMemFreeHost(void* memory) {
  std::free(memory);
  return 0;
}
/// The runtime asks for the kind of memory, the GPU, and the allocation's start and size.
int cuPointerGetAttributes(unsigned /*count*/, int* /*attributes*/, void** answers, std::uint64_t address) {
  const std::scoped_lock lock(state.mutex);
  auto found = state.allocations.upper_bound(address);
  if (found == state.allocations.begin()) return 0;
  --found;
  if (address - found->first >= found->second.size) return 0;
  answer(static_cast<unsigned*>(answers[0]), 2);
  answer(static_cast<int*>(answers[1]), found->second.gpu);
  answer(static_cast<std::uint64_t*>(answers[2]), found->first);
  return answer(static_cast<std::size_t*>(answers[3]), found->second.size);
}
int cuMemsetD8Async(void* address, unsigned char value, std::size_t size, void* stream) {
  std::memset(address, value, size);
  return serve([&] { return is_usable(stream) && add_work(stream, reinterpret_cast<std::uintptr_t>(address)); });
}
int cuMemcpyAsync(void* to, const void* from, std::size_t size, void* stream) {
  std::memcpy(to, from, size);
  return serve([&] { return is_usable(stream) && add_work(stream, reinterpret_cast<std::uintptr_t>(to)); });
}
}
// NOLINTEND(readability-identifier-naming)
