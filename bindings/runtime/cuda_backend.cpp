// A GPU behind the runtime's Backend interface.
#include "abi/fault.hpp"
#include "bindings/runtime/cuda_image.hpp"
#include "bindings/runtime/cuda_memory.hpp"
#include "bindings/runtime/gpus.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace ferrule::cuda {
namespace {

/// A CUtensorMapDataType. Loads and stores depend only on its size; reductions need the exact type.
int tensor_map_type(const Type& element) {
  using enum Scalar;
  constexpr auto types = std::to_array({U8, U16, U32, I32, U64, I64, F16, F32, F64, BF16});
  const auto* found = std::ranges::find_if(
      types, [&](Scalar type) { return element.is(Type::Kind::Scalar) && element.scalar == type; });
  return found != types.end() ? static_cast<int>(found - types.begin())
                              : std::array{0, 1, 2, 4}[std::countr_zero(element.size)];
}

class CudaCompletionEvent final : public CompletionEvent {
public:
  CudaCompletionEvent(const Context& context, StreamHandle stream) : context_(context), event_(create_event()) {
    check(record_event(event_.get(), stream), "cannot record an event");
  }
  ~CudaCompletionEvent() override {
    // A reset has destroyed the event with its context.
    if (!context_.is_alive()) std::ignore = event_.release();
  }
  CudaCompletionEvent(const CudaCompletionEvent&) = delete;
  CudaCompletionEvent& operator=(const CudaCompletionEvent&) = delete;

  bool is_complete() override {
    if (!context_.is_alive()) return true;
    const HousekeepingScope scope(context_.handle);
    return driver().query_event(event_.get()) != not_ready;
  }

private:
  const Context& context_;
  Event event_;
};

class CudaBackend final : public Backend {
public:
  explicit CudaBackend(Place gpu) : properties_(gpu_properties(gpu)), context_(gpu) {
    const HousekeepingScope scope(context_.handle);
    check(driver().create_stream(&own_stream_, non_blocking_stream), "cannot open cuda:", gpu);
    allocator_ = &Allocator::open(gpu);
  }

  const DeviceProperties& properties() const override { return properties_; }
  bool is_alive() const override { return context_.is_alive(); }

  std::unique_ptr<DeviceImage> load(const Image& image) override { return load_image(context_, image, properties_); }

  std::uint64_t allocate(StreamHandle stream, std::uint64_t size) override {
    return allocator_->allocate(context_, stream, size);
  }

  void release(StreamHandle stream, std::uint64_t address, std::uint64_t size) override {
    allocator_->release(context_, stream, address, size);
  }

  void copy(StreamHandle stream, std::uint64_t to, std::uint64_t from, std::uint64_t size) override {
    const ContextScope scope(context_.handle);
    const StreamOrder::Submission submission(context_.order, stream,
                                             {{{to, to + size, true}, {from, from + size, false}}});
    check(driver().copy(to, from, size, stream), "cannot copy with ", properties_.name);
  }

  void clear(StreamHandle stream, std::uint64_t address, std::uint64_t size) override {
    const ContextScope scope(context_.handle);
    check(driver().fill(address, 0, size, stream), "cannot clear memory on ", properties_.name);
  }

  void copy_now(std::uint64_t to, std::uint64_t from, std::uint64_t size) override {
    const HousekeepingScope scope(context_.handle);
    check(driver().copy(to, from, size, own_stream_), "cannot copy with ", properties_.name);
    check_health(driver().synchronize_stream(own_stream_));
  }

  void* allocate_pinned(std::uint64_t size) override {
    const HousekeepingScope scope(context_.handle);
    void* memory = nullptr;
    check(driver().allocate_on_host(&memory, std::max<std::uint64_t>(size, 1), portable_and_mapped), "cannot pin ",
          size, " bytes");
    return std::memset(memory, 0, size);
  }

  void release_pinned(void* address) override {
    finish_own_work();
    const HousekeepingScope scope(context_.handle);
    check(driver().release_on_host(address), "cannot free pinned memory");
  }

  void synchronize(StreamHandle stream) override {
    const HousekeepingScope scope(context_.handle);
    check_health(context_.order.synchronize(stream));
  }

  void synchronize_all() override {
    const HousekeepingScope scope(context_.handle);
    check_health(context_.order.synchronize_all());
  }

  bool finish_own_work() override {
    const HousekeepingScope scope(context_.handle);
    const Status status = context_.order.finish_own_work();
    if (status != not_ready) check_health(status);
    return status == success;
  }

  StreamId identify(StreamHandle stream) override {
    if (is_legacy_stream(stream)) return default_stream_id;
    const ContextScope scope(context_.handle);
    return capture_of(stream) ? captured_streams : stream_id(stream);
  }

  bool has_finished(StreamId stream) override {
    const HousekeepingScope scope(context_.handle);
    return context_.order.has_finished(stream);
  }

  bool has_awaited(StreamId stream, StreamId other) override { return context_.order.has_awaited(stream, other); }

  TensorMap map_tensor(const MappedArray& array, const RecipeStep& step) override {
    constexpr int fetches_128_bytes = 2;
    const int type = tensor_map_type(*array.element);
    const int swizzle = step.swizzle == 0 ? 0 : std::countr_zero(step.swizzle) - 4;
    std::array<unsigned, max_tensor_map_rank> sizes = {1, 1, 1, 1, 1};
    std::copy(step.box.rbegin(), step.box.rend(), sizes.begin());
    constexpr std::array<unsigned, max_tensor_map_rank> steps = {1, 1, 1, 1, 1};
    TensorMap map{};
    const ContextScope scope(context_.handle);
    map.is_usable = static_cast<std::uint32_t>(
        driver().encode_tensor_map != nullptr &&
        driver().encode_tensor_map(&map, type, array.rank, array.address, array.extents.data(), &array.strides[1],
                                   sizes.data(), steps.data(), 0, swizzle, fetches_128_bytes, 0) == success);
    return map;
  }

  StreamHandle create_stream() override {
    const HousekeepingScope scope(context_.handle);
    StreamHandle stream = nullptr;
    check(driver().create_stream(&stream, non_blocking_stream), "cannot create a stream on ", properties_.name);
    context_.order.adopt(stream);
    return stream;
  }

  void destroy_stream(StreamHandle stream) override {
    const HousekeepingScope scope(context_.handle);
    context_.order.disown(stream);
    check(driver().destroy_stream(stream), "cannot destroy a stream on ", properties_.name);
  }

  std::function<void()> record(StreamHandle stream, const std::function<void()>& enqueue) override {
    const ContextScope scope(context_.handle);
    check(driver().begin_capture(stream, relaxed_capture), "cannot capture a graph");
    Diagnostics errors;
    errors.attempt(std::cref(enqueue));
    Handle made = nullptr;
    const Status status = driver().end_capture(stream, &made);
    const std::unique_ptr<void, Status (*)(Handle)> graph(made, driver().destroy_graph);
    errors.throw_if_errors();
    check(status, "cannot capture a graph");
    check(driver().instantiate_graph(&made, graph.get(), 0), "cannot instantiate a graph");
    return [this, stream, instance = std::shared_ptr<void>(made, driver().destroy_graph_instance)] {
      const ContextScope launching(context_.handle);
      check(driver().launch_graph(instance.get(), stream), "cannot launch a graph");
    };
  }

  bool is_capturing(StreamHandle stream) override {
    const ContextScope scope(context_.handle);
    return capture_of(stream).has_value();
  }

  void order(StreamHandle earlier, StreamHandle later) override {
    const ContextScope scope(context_.handle);
    const Event event = create_event();
    check(record_event(event.get(), earlier), "cannot order two streams");
    check(wait_for_event(later, event.get()), "cannot order two streams");
  }

  std::unique_ptr<CompletionEvent> record_completion(StreamHandle stream) override {
    const ContextScope scope(context_.handle);
    return capture_of(stream) ? nullptr : std::make_unique<CudaCompletionEvent>(context_, stream);
  }

private:
  /// The driver does not say which kernel it has stopped.
  void check_health(Status status) const {
    const std::string* last = context_.last_launched;
    if (is_fault(status))
      throw KernelFault(concat("a kernel faulted",
                               last != nullptr ? ", and the last one launched is " + quote(*last) : "", ": ",
                               driver().describe(status)));
    check(status, "cannot wait for ", properties_.name);
  }

  DeviceProperties properties_;
  Context context_;
  StreamHandle own_stream_ = nullptr;
  Allocator* allocator_ = nullptr;
};

} // namespace
} // namespace ferrule::cuda

std::unique_ptr<ferrule::Backend> ferrule::open_gpu(Place gpu) { return std::make_unique<cuda::CudaBackend>(gpu); }
