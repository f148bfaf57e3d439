// Each stream has a vector clock: for every stream, the last piece of its work that this one has waited for.
#include "bindings/tests/fake_gpu/driver.hpp"

#include "bindings/runtime/cuda_driver.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <span>
#include <sstream>
#include <string>
#include <sys/mman.h>
#include <utility>
#include <vector>

namespace {

struct Stream;
using Clock = std::map<const Stream*, std::int64_t>;

struct Context {
  int gpu;
  /// Zero after a reset.
  std::uint64_t id = 0;
};

struct Stream {
  int gpu;
  bool exists = true;
  std::uint64_t capture = 0;
  bool is_blocking = false;
  Clock clock;
};

struct Event {
  Clock clock;
  std::uint64_t capture = 0;
  Context made_in;
};

struct Module {
  Context made_in;
  ferrule::FaultRecord record;
};

struct Function {
  Module* module;
  unsigned max_shared = 48 << 10;
};

struct Allocation {
  int gpu;
  std::size_t size;
  std::uint64_t capture;
  enum class Kind : std::uint8_t { Device, Managed, Pinned, Mapped } kind = Kind::Device;
  /// Of a mapped piece.
  std::uint64_t reservation = 0;
  std::size_t reserved = 0;
};

struct Work {
  FakeWork seen;
  const Stream* stream;
  Clock clock;
  Module* module;
};

struct State {
  std::mutex mutex;
  std::array<Context, 2> contexts = {{{0}, {1}}};
  /// The first two are the default ones.
  std::deque<Stream> streams = {{0}, {1}};
  std::uint64_t last_context_id = 0;
  std::deque<Module> modules;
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
constexpr int not_ready = 600;
constexpr int context_is_destroyed = 709;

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
  const auto number = reinterpret_cast<std::uintptr_t>(handle);
  if (number <= 1) return state.streams[std::max(current_gpu(), 0)];
  if (number > ferrule::cuda::per_thread_stream) return *static_cast<Stream*>(handle);
  thread_local Stream& own = state.streams.emplace_back(Stream{.gpu = 0, .is_blocking = true});
  return own;
}

bool is_alive(const Context& made_in) { return made_in.id != 0 && state.contexts.at(made_in.gpu).id == made_in.id; }

bool is_capturing(bool only_blocking) {
  return std::ranges::any_of(state.streams, [&](const Stream& stream) {
    return stream.capture != 0 && (stream.is_blocking || !only_blocking);
  });
}

bool is_blocked(void* handle) { return ferrule::cuda::is_legacy_stream(handle) && is_capturing(true); }

bool is_usable(void* handle) {
  return stream_of(handle).exists && stream_of(handle).gpu == current_gpu() && !is_blocked(handle);
}

void join(Clock& clock, const Clock& other) {
  for (const auto& [stream, work] : other) clock[stream] = std::max(clock[stream], work);
}

Clock clock_of_gpu(int gpu) {
  Clock all;
  for (const Stream& stream : state.streams)
    if (stream.gpu == gpu) join(all, stream.clock);
  return all;
}

/// The default stream and the blocking ones wait for each other.
Stream& catch_up(void* handle) {
  Stream& stream = stream_of(handle);
  if (stream.is_blocking) join(stream.clock, state.streams[stream.gpu].clock);
  if (ferrule::cuda::is_legacy_stream(handle))
    for (const Stream& other : state.streams)
      if (other.is_blocking && other.gpu == stream.gpu) join(stream.clock, other.clock);
  return stream;
}

bool add_work(void* handle, std::uint64_t word, std::uint64_t shared = 0, Module* module = nullptr) {
  if (!state.keeps_work) return true;
  Stream& stream = catch_up(handle);
  join(stream.clock, state.finished);
  stream.clock[&stream] = std::ssize(state.work) + 1;
  state.work.push_back({{handle, stream.gpu, word, shared}, &stream, stream.clock, module});
  return true;
}

/// Nothing is ever freed, so no address comes twice.
std::uint64_t allocate(int gpu, std::size_t size, std::uint64_t capture = 0) {
  const auto address = reinterpret_cast<std::uintptr_t>(std::aligned_alloc(256, (size + 511) / 256 * 256));
  state.allocations[address] = {gpu, size, capture};
  return address;
}

void* allocate_on_host(std::size_t size, Allocation::Kind kind) {
  // A page of its own, which a reset can take away.
  void* memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  state.allocations[reinterpret_cast<std::uintptr_t>(memory)] = {std::max(current_gpu(), 0), size, 0, kind};
  return memory;
}

const std::pair<const std::uint64_t, Allocation>* find_allocation(std::uint64_t address) {
  auto found = state.allocations.upper_bound(address);
  if (found == state.allocations.begin()) return nullptr;
  --found;
  return address - found->first < found->second.size ? &*found : nullptr;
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

std::int64_t fake_modules() { return std::ssize(state.modules); }
bool fake_is_loaded(std::int64_t work) { return is_alive(state.work.at(work).module->made_in); }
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
void* fake_allocate_managed(std::uint64_t size) { return allocate_on_host(size, Allocation::Kind::Managed); }
void* fake_allocate_pinned(std::uint64_t size) { return allocate_on_host(size, Allocation::Kind::Pinned); }
void* fake_map_pieces(const char* pieces) {
  constexpr std::size_t size = 256;
  const std::string_view letters = pieces;
  const std::uint64_t start = allocate(0, size * letters.size());
  for (std::size_t index = 0; index < letters.size(); ++index) {
    if (letters[index] == '-') continue;
    Allocation& piece = state.allocations[start + index * size] = {0, size, 0};
    if (letters[index] == 'a') continue;
    const std::size_t first = letters.rfind('r', index);
    piece.kind = Allocation::Kind::Mapped;
    piece.reservation = start + first * size;
    piece.reserved = (std::min(letters.find_first_of("ra", first + 1), letters.size()) - first) * size;
  }
  return reinterpret_cast<void*>(start);
}
void fake_finish_all() { join(state.finished, clock_of_gpu(0)); }
bool fake_is_finished(std::int64_t work) { return state.finished[state.work.at(work).stream] > work; }
void fake_fail_check(std::int64_t work, std::int64_t index) {
  static constexpr auto site = std::to_array("k.cpp\0001\0001\000");
  ferrule::FaultRecord& record = state.work.at(work).module->record;
  if (record.is_taken != 0) return;
  record = {record.alarm, 1, 0, ferrule::address_of(site.data()), index, 0, 0};
  *reinterpret_cast<std::uint32_t*>(record.alarm) = 1;
}
void fake_reset(int gpu) {
  state.contexts.at(gpu).id = 0;
  for (Stream& stream : state.streams)
    if (stream.gpu == gpu && &stream != &state.streams[gpu]) stream.exists = false;
  std::erase_if(state.allocations, [&](const auto& entry) {
    const auto& [address, allocation] = entry;
    return allocation.gpu == gpu && allocation.kind == Allocation::Kind::Pinned &&
           mprotect(reinterpret_cast<void*>(address), allocation.size, PROT_NONE) == 0;
  });
}
bool fake_is_active(int gpu) { return state.contexts.at(gpu).id != 0; }
void fake_set_blocking(void* stream) { stream_of(stream).is_blocking = true; }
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

int cuDevicePrimaryCtxRetain(Context** context, int gpu) {
  if (!fake_is_active(gpu)) state.contexts.at(gpu).id = ++state.last_context_id;
  return answer(context, &state.contexts.at(gpu));
}
int cuCtxGetId(Context* context, std::uint64_t* id) {
  return context->id == 0 ? context_is_destroyed : answer(id, context->id);
}
int cuCtxGetCurrent(Context** context) {
  return answer(context, context_depth == 0 ? nullptr : context_stack[context_depth - 1]);
}
int cuCtxGetDevice(int* gpu) { return answer(gpu, current_gpu()); }
int cuCtxPushCurrent_v2(Context* context) { return answer(&context_stack.at(context_depth++), context); }
int cuCtxPopCurrent_v2(Context** context) { return answer(context, context_stack.at(--context_depth)); }
int cuCtxSynchronize() {
  return serve(
      [] { return ++state.ordering_calls, join(state.finished, clock_of_gpu(current_gpu())), !is_capturing(false); });
}

int cuModuleLoadData(Module** module, const char* image) {
  const std::scoped_lock lock(state.mutex);
  state.last_image = image;
  return answer(module, &state.modules.emplace_back(Module{state.contexts.at(current_gpu())}));
}
int cuModuleUnload(Module* module) {
  return serve([&] { return is_alive(std::exchange(module->made_in, {})); });
}
int cuModuleGetFunction(Function** function, Module* module, const char* name) {
  return serve([&] {
    state.last_entry = name;
    *function = &state.functions.emplace_back(Function{module});
    return is_alive(module->made_in);
  });
}
/// The runtime asks only for the fault record, which every module here has.
int cuModuleGetGlobal_v2(void** address, std::size_t* /*size*/, Module* module) {
  return answer(address, &module->record);
}
int cuFuncGetAttribute(int* value, int /*attribute*/, Function* /*function*/) { return answer(value, 0); }
int cuFuncSetAttribute(Function* function, int /*attribute*/, int value) {
  return value > state.max_shared ? invalid : answer(&function->max_shared, value);
}
int cuLaunchKernel(Function* function, unsigned grid, unsigned /*y*/, unsigned /*z*/, unsigned /*x*/, unsigned /*y*/,
                   unsigned /*z*/, unsigned shared, void* stream, std::uint64_t** parameters, void** /*extra*/) {
  return serve([&] {
    state.last_grid = grid;
    state.last_cluster = 0;
    return is_usable(stream) && is_alive(function->module->made_in) && function->module->made_in.gpu == current_gpu() &&
           shared <= function->max_shared && add_work(stream, *parameters[0], shared, function->module);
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

int cuStreamCreate(void** stream, unsigned flags) {
  *stream = fake_create_stream(current_gpu());
  if (flags == ferrule::cuda::blocking_stream) fake_set_blocking(*stream);
  return 0;
}
int cuStreamDestroy_v2(void* stream) {
  return serve([&] { return is_usable(stream) && (fake_destroy_stream(stream), true); });
}
int cuStreamSynchronize(void* stream) {
  return serve([&] {
    return is_usable(stream) && stream_of(stream).capture == 0 && (join(state.finished, catch_up(stream).clock), true);
  });
}
int cuStreamGetCtx(void* stream, Context** context) {
  return answer(context, &state.contexts.at(stream_of(stream).gpu));
}
int cuStreamGetId(void* stream, std::uint64_t* id) {
  return serve([&] {
    *id = ferrule::address_of(&stream_of(stream));
    return stream_of(stream).exists && stream_of(stream).capture == 0;
  });
}
int cuStreamIsCapturing(void* stream, int* status) {
  if (const std::scoped_lock lock(state.mutex); is_blocked(stream)) return ferrule::cuda::would_join_capture;
  return serve([&] { return *status = stream_of(stream).capture != 0 ? 1 : 0, stream_of(stream).exists; });
}
int cuStreamGetCaptureInfo_v2(void* stream, int* /*status*/, std::uint64_t* id) {
  return answer(id, stream_of(stream).capture);
}
int cuThreadExchangeStreamCaptureMode(int* /*mode*/) { return 0; }

// It keeps no graphs.
constexpr int not_supported = 801;
int cuStreamBeginCapture_v2() { return not_supported; }
int cuStreamEndCapture() { return not_supported; }
int cuGraphInstantiateWithFlags() { return not_supported; }
int cuGraphLaunch() { return not_supported; }
int cuGraphDestroy() { return not_supported; }
int cuGraphExecDestroy() { return not_supported; }

int cuEventCreate(Event** event, unsigned /*flags*/) {
  return answer(event, new Event{.made_in = state.contexts.at(current_gpu())});
}
int cuEventDestroy_v2(Event* event) {
  const std::unique_ptr<Event> owner(event);
  return serve([&] { return is_alive(event->made_in); });
}
int cuEventRecord(Event* event, void* stream) {
  return serve([&] {
    ++state.ordering_calls;
    if (state.keeps_work) *event = {catch_up(stream).clock, stream_of(stream).capture, event->made_in};
    return is_usable(stream) && is_alive(event->made_in);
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
int cuMemHostAlloc(void** memory, std::size_t size) {
  return serve([&] { return *memory = fake_allocate_pinned(size), true; });
}
int cuMemFreeHost(std::uint64_t address) {
  return serve([&] { return state.allocations.erase(address) == 1; });
}
int cuPointerGetAttributes(unsigned count, const int* attributes, void** answers, std::uint64_t address) {
  using namespace ferrule::cuda::attribute;
  using enum Allocation::Kind;
  const std::scoped_lock lock(state.mutex);
  const auto* found = find_allocation(address);
  if (found == nullptr) return 0;
  const auto& [start, memory] = *found;
  const std::map<int, std::uint64_t> facts = {
      {memory_type, memory.kind == Pinned ? 1 : 2},
      {ordinal, memory.gpu},
      {device_address, address},
      {host_address, memory.kind == Pinned || memory.kind == Managed ? address : 0},
      {range_start, memory.kind == Mapped ? memory.reservation : start},
      {range_size, memory.kind == Mapped ? memory.reserved : memory.size},
      {mapping_start, start},
      {mapping_size, memory.size}};
  for (unsigned index = 0; index < count; ++index)
    std::memcpy(answers[index], &facts.at(attributes[index]),
                attributes[index] == memory_type || attributes[index] == ordinal ? 4 : 8);
  return 0;
}
int cuMemRetainAllocationHandle(std::uint64_t* memory, std::uint64_t address) {
  const std::scoped_lock lock(state.mutex);
  const auto* found = find_allocation(address);
  return found != nullptr && found->second.kind == Allocation::Kind::Mapped ? answer(memory, found->first) : invalid;
}
int cuTensorMapEncodeTiled() { return 0; }
int cuMemRelease() { return 0; }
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
