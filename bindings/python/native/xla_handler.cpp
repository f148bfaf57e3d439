#include "bindings/python/native/xla_handler.hpp"

#include "abi/support/text.hpp"
#include "bindings/python/native/xla_ffi.hpp"
#include "bindings/runtime/failures.hpp"
#include "bindings/runtime/fork.hpp"
#include "bindings/runtime/gpus.hpp"

#include <bit>

namespace ferrule::python {
namespace {

struct RegisteredKernel {
  std::shared_ptr<LoadedModule> module;
  LoadedKernel* kernel;
  LaunchOptions options;
};

/// It changes under `setup_mutex`, and only grows.
auto& registered = *new std::map<std::int64_t, RegisteredKernel>();

const RegisteredKernel& find_kernel(std::int64_t number) {
  const std::scoped_lock lock(setup_mutex());
  const auto found = registered.find(number);
  if (found == registered.end())
    throw Error("the program calls a Ferrule kernel that this process has not made a jax_function of");
  return found->second;
}

/// By XLA's numbers for them.
const Type& element_of(const xla::Buffer& buffer) {
  static constexpr auto types =
      std::to_array<std::tuple<int, DLDataTypeCode, std::uint8_t>>({{1, kDLBool, 8},
                                                                    {2, kDLInt, 8},
                                                                    {3, kDLInt, 16},
                                                                    {4, kDLInt, 32},
                                                                    {5, kDLInt, 64},
                                                                    {6, kDLUInt, 8},
                                                                    {7, kDLUInt, 16},
                                                                    {8, kDLUInt, 32},
                                                                    {9, kDLUInt, 64},
                                                                    {10, kDLFloat, 16},
                                                                    {11, kDLFloat, 32},
                                                                    {12, kDLFloat, 64},
                                                                    {15, kDLComplex, 64},
                                                                    {16, kDLBfloat, 16},
                                                                    {18, kDLComplex, 128},
                                                                    {19, kDLFloat8_e5m2, 8},
                                                                    {20, kDLFloat8_e4m3fn, 8}});
  for (const auto& [number, code, bits] : types)
    if (number == buffer.element) return ferrule::element_of({static_cast<std::uint8_t>(code), bits, 1});
  throw Error(concat("an array holds elements that no contract can name, of XLA's type ", buffer.element));
}

/// A program may have been stored and loaded again, so nothing in its attribute is trusted.
void expect(bool condition) {
  if (!condition) throw Error("the custom call of a Ferrule kernel is malformed");
}

class CallReader {
public:
  CallReader(const xla::CallFrame& frame, Device& device, StreamHandle stream)
      : frame_(frame), device_(device), stream_(stream) {
    expect(frame.attributes.count == 1 && frame.attributes.kinds[0] == xla::ArrayAttribute::kind);
    const auto& attribute = *static_cast<const xla::ArrayAttribute*>(frame.attributes.values[0]);
    expect(attribute.element == xla::ArrayAttribute::int64_element);
    words_ = {static_cast<const std::int64_t*>(attribute.data), attribute.count};
    // Each axis has a word, so the arguments' pointers into this stay valid.
    axes_.reserve(2 * words_.size());
  }

  void launch() {
    const RegisteredKernel& target = find_kernel(next());
    const SmallArray<Argument> arguments(target.kernel->slot_count());
    while (!words_.empty()) {
      const std::size_t slot = next_below(std::ssize(arguments));
      arguments[slot] = read_argument();
    }
    target.kernel->launch(device_, stream_, arguments, target.options);
  }

private:
  std::int64_t next() {
    expect(!words_.empty());
    return std::exchange(words_, words_.subspan(1)).front();
  }

  std::size_t next_below(std::int64_t limit) {
    const std::int64_t word = next();
    expect(word >= 0 && word < limit);
    return static_cast<std::size_t>(word);
  }

  const xla::Buffer& next_of(const xla::Buffers& buffers) { return *buffers.buffers[next_below(buffers.count)]; }

  Argument read_argument() {
    switch (static_cast<Source>(next_below(static_cast<int>(Source::ScalarOperand) + 1))) {
    case Source::None: next(); return {.kind = Argument::Kind::None};
    case Source::Signed: return Argument::of(Integer{next()});
    case Source::Unsigned: return Argument::of(Integer{static_cast<std::uint64_t>(next())});
    case Source::Real: return Argument::of(std::bit_cast<double>(next()));
    case Source::Operand: return read_array(next_of(frame_.operands), false);
    case Source::Result: return read_array(next_of(frame_.results), true);
    case Source::ScalarOperand: return read_scalar(next_of(frame_.operands));
    }
    return {};
  }

  Argument read_array(const xla::Buffer& buffer, bool is_writable) {
    const auto rank = static_cast<std::size_t>(buffer.rank);
    expect(rank <= words_.size());
    axes_.resize(axes_.size() + 2 * rank, -1);
    const std::span<std::int64_t> shape = std::span(axes_).last(2 * rank).first(rank);
    const std::span<std::int64_t> strides = std::span(axes_).last(rank);
    for (std::size_t stored = 0; stored < rank; ++stored) {
      const std::size_t axis = next_below(buffer.rank);
      expect(shape[axis] < 0);
      shape[axis] = buffer.extents[stored];
      strides[axis] = 1;
      for (std::size_t inner = stored + 1; inner < rank; ++inner) strides[axis] *= buffer.extents[inner];
    }
    Argument array = Argument::array(device_.properties().place, address_of(buffer.data), element_of(buffer), shape);
    array.strides = strides.data();
    array.is_writable = is_writable;
    return array;
  }

  /// The launch checks a number on the host, so on a GPU this waits for the work that computes it.
  Argument read_scalar(const xla::Buffer& buffer) {
    const Type& type = element_of(buffer);
    std::uint64_t bits = 0;
    expect(buffer.rank == 0 && type.is(Type::Kind::Scalar));
    device_.backend().copy(stream_, address_of(&bits), address_of(buffer.data), type.size);
    device_.backend().synchronize(stream_);
    if (type.scalar == Scalar::F64) return Argument::of(std::bit_cast<double>(bits));
    if (type.scalar == Scalar::F32) return Argument::of(double{std::bit_cast<float>(static_cast<std::uint32_t>(bits))});
    expect(!type.is(ScalarClass::Float));
    return Argument::of(decode_integer({reinterpret_cast<const char*>(&bits), type.size}, type));
  }

  const xla::CallFrame& frame_;
  Device& device_;
  StreamHandle stream_;
  /// Those that are yet to be read.
  std::span<const std::int64_t> words_;
  std::vector<std::int64_t> axes_;
};

xla::Status* fail(const xla::CallFrame& frame, const std::exception& cause) {
  const xla::Code code = is_refusal(cause) ? xla::Code::InvalidArgument : xla::Code::Internal;
  xla::NewError error{{offsetof(xla::NewError, code) + sizeof code}, bare_message(cause), code};
  return frame.api->create_error(&error);
}

template <bool IsForGpu> xla::Status* handle(xla::CallFrame* frame) noexcept {
  if (xla::Extension* request = frame->header.extension;
      request != nullptr && request->kind == xla::Extension::metadata_kind) {
    xla::Metadata& metadata = *reinterpret_cast<xla::MetadataRequest*>(request)->metadata;
    metadata.version = {{sizeof(xla::Version)}, xla::major_version, xla::minor_version};
    metadata.traits = 0;
    return nullptr;
  }
  xla::StreamQuery query{{sizeof query}, frame->context};
  if (xla::Status* failure = IsForGpu ? frame->api->get_stream(&query) : nullptr) return failure;
  try {
    CallReader(*frame, Device::at(IsForGpu ? gpu_of_stream(query.stream) : on_host), query.stream).launch();
    return nullptr;
  } catch (const std::exception& error) {
    return fail(*frame, error);
  }
}

} // namespace

void register_for_xla(std::int64_t number, const Launcher& launcher) {
  const RegisteredKernel kernel{launcher.module(), &launcher.module()->kernel(launcher.name()), launcher.options()};
  // Another thread may hold the lock while it waits for the GIL.
  const py::gil_scoped_release unlocked;
  const std::scoped_lock lock(setup_mutex());
  registered.try_emplace(number, kernel);
}

py::capsule xla_handler(bool is_for_gpu) {
  return py::capsule(reinterpret_cast<void*>(is_for_gpu ? &handle<true> : &handle<false>));
}

} // namespace ferrule::python
