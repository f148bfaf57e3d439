// The C API, on the runtime's own classes. No exception leaves it.
#include "abi/fault.hpp"
#include "abi/module_json.hpp"
#include "abi/support/text.hpp"
#include "bindings/c/handles.hpp"
#include "bindings/runtime/gpus.hpp"
#include "bindings/runtime/loaded_module.hpp"

#include <cstring>
#include <ferrule/ferrule.h>

static_assert(sizeof(ferrule_device) == 8 && sizeof(ferrule_stream) == 16 && sizeof(ferrule_sizes) == 32);
static_assert(sizeof(ferrule_argument) == 40 && offsetof(ferrule_argument, device) == 8 &&
              offsetof(ferrule_argument, data) == 16 && offsetof(ferrule_argument, strides) == 32);
static_assert(FERRULE_BOOL - 1 == int(ferrule::Scalar::Bool) && FERRULE_U8 - 1 == int(ferrule::Scalar::U8) &&
              FERRULE_F16 - 1 == int(ferrule::Scalar::F16) && FERRULE_F64 - 1 == int(ferrule::Scalar::F64));

struct ferrule_module { // NOLINT(readability-identifier-naming): the C API's name
  ferrule::LoadedModule loaded;
  std::once_flag is_described;
  std::string description;
};

namespace ferrule {
namespace {

/// Unlike a std::string, it can still be set after its destructor, by a static Buffer that is freed at exit.
class LastError {
public:
  ~LastError() { set(""); }
  void set(const char* text) {
    std::free(text_);
    text_ = *text != 0 ? strdup(text) : nullptr;
  }
  const char* get() const { return text_ != nullptr ? text_ : ""; }

private:
  char* volatile text_ = nullptr;
};
thread_local LastError last_error;

ferrule_status report_exception() noexcept {
  const auto report = [](const std::exception& error, ferrule_status status) {
    last_error.set(error.what());
    return status;
  };
  try {
    throw;
  } catch (const KernelFault& error) {
    return report(error, FERRULE_FAULTED);
  } catch (const EnvironmentError& error) {
    return report(error, FERRULE_UNAVAILABLE);
  } catch (const Error& error) {
    return report(error, FERRULE_REFUSED);
  } catch (const std::exception& error) {
    return report(error, FERRULE_UNAVAILABLE);
  }
}

template <class Work> ferrule_status catch_errors(Work work) noexcept {
  try {
    work();
    return FERRULE_OK;
  } catch (const std::exception&) {
    return report_exception();
  }
}

template <class T> T* given(T* pointer, const char* name) {
  if (pointer == nullptr) throw Error(concat(quote(name), " must not be null"));
  return pointer;
}

Place place_of(ferrule_device device) {
  if (device.kind == FERRULE_CPU) return on_host;
  if (device.kind == FERRULE_CUDA && device.ordinal >= 0) return device.ordinal;
  throw Error(concat("there is no device of kind ", device.kind, " and ordinal ", device.ordinal));
}

ferrule_device device_at(Place place) {
  return place == on_host ? ferrule_device{FERRULE_CPU, 0} : ferrule_device{FERRULE_CUDA, place};
}

Device& open(ferrule_device device) { return Device::at(place_of(device)); }

/// They are never destroyed, and are made on first use, since a static Stream may come first or last.
IssuedHandles& issued_streams() {
  static IssuedHandles& handles = *new IssuedHandles();
  return handles;
}
IssuedHandles& issued_pinned_memory() {
  static IssuedHandles& handles = *new IssuedHandles();
  return handles;
}

/// A stream that a reset has destroyed goes on as the default stream.
StreamHandle handle_on(const Device& device, ferrule_stream stream) {
  return issued_streams().is_stale(stream.handle, device) ? nullptr : stream.handle;
}

Place locate(const void* memory, std::uint64_t size) {
  const std::uint64_t address = address_of(memory);
  const Allocation allocation = find_allocation(address, size);
  if (size > allocation.end - address)
    throw Error(concat("the array at ", memory, " spans ", size, " bytes, but its allocation ends after ",
                       allocation.end - address));
  return allocation.place;
}

Argument convert(const ferrule_argument& from, const LaunchPlan& plan, std::size_t slot) {
  using Kind = Argument::Kind;
  switch (from.kind) {
  case FERRULE_DERIVED: return {};
  case FERRULE_NONE: return {.kind = Kind::None};
  case FERRULE_SIGNED: return Argument::of(Integer{from.signed_integer});
  case FERRULE_UNSIGNED: return Argument::of(Integer{from.unsigned_integer});
  case FERRULE_REAL: return Argument::of(from.real);
  default: break;
  }
  const bool is_value = from.kind == FERRULE_VALUE;
  if (from.kind > FERRULE_ARRAY || from.type > FERRULE_F64 ||
      (is_value ? from.data == nullptr : from.rank != 0 && from.extents == nullptr))
    plan.refuse(concat("argument ", slot + 1, " has an unknown kind or type, or lacks its data or extents"));
  const Type* type = from.type == FERRULE_STRUCT ? nullptr : &scalar_type(static_cast<Scalar>(from.type - 1));
  return {.kind = is_value ? Kind::Bytes : Kind::Array,
          .is_writable = from.kind == FERRULE_ARRAY,
          .place = is_value || from.device.kind == FERRULE_UNKNOWN_DEVICE ? unknown_place : place_of(from.device),
          .type = type,
          .size = type != nullptr ? type->size : from.size,
          .address = address_of(from.data),
          .shape = {from.extents, is_value ? std::size_t{0} : from.rank},
          .strides = from.strides};
}

LaunchOptions convert(const ferrule_sizes& sizes) {
  const auto field = [&](unsigned flag, std::int64_t value) {
    return (sizes.given & flag) != 0 ? std::optional(value) : std::nullopt;
  };
  return {field(FERRULE_GIVES_GRID, sizes.grid), field(FERRULE_GIVES_BLOCK, sizes.block),
          field(FERRULE_GIVES_SHARED, sizes.shared), (sizes.given & FERRULE_LAUNCH_CHECKED) != 0};
}

} // namespace
} // namespace ferrule

using namespace ferrule;

uint32_t ferrule_api_version() { return FERRULE_API_VERSION; }

const char* ferrule_last_error() { return last_error.get(); }

ferrule_status ferrule_device_named(const char* name, ferrule_device* device) {
  return catch_errors([&] { *given(device, "device") = device_at(parse_place(name != nullptr ? name : "")); });
}

ferrule_status ferrule_stream_create(ferrule_device device, ferrule_stream* stream) {
  return catch_errors([&] {
    given(stream, "stream");
    Device& owner = open(device);
    *stream = {device, owner.backend().create_stream()};
    if (stream->handle != nullptr) issued_streams().add(stream->handle, owner);
  });
}

ferrule_status ferrule_stream_destroy(ferrule_stream stream) {
  return catch_errors([&] {
    if (Device* owner = issued_streams().remove(stream.handle)) owner->backend().destroy_stream(stream.handle);
  });
}

ferrule_status ferrule_stream_borrow(void* handle, ferrule_stream* stream) {
  return catch_errors([&] {
    const Place place = gpu_of_stream(handle);
    *given(stream, "stream") = {device_at(place), handle};
    if (Device::last_opened(place) != nullptr) issued_streams().forget_if_stale(handle, Device::at(place));
  });
}

ferrule_status ferrule_stream_synchronize(ferrule_stream stream) {
  return catch_errors([&] {
    Device& device = open(stream.device);
    device.synchronize(handle_on(device, stream));
  });
}

ferrule_status ferrule_allocate(ferrule_stream stream, uint64_t size, void** memory) {
  return catch_errors([&] {
    if (size >> 62 != 0) throw EnvironmentError(concat("cannot allocate ", size, " bytes"));
    const Device& device = open(stream.device);
    *given(memory, "memory") = reinterpret_cast<void*>(device.backend().allocate(handle_on(device, stream), size));
  });
}

ferrule_status ferrule_release(ferrule_stream stream, void* memory, uint64_t size) {
  return catch_errors([&] {
    if (memory == nullptr) return;
    // A destructor that runs after cudaDeviceReset must not bring the context back.
    const Device* last = Device::last_opened(place_of(stream.device));
    const Device& device = last != nullptr ? *last : open(stream.device);
    device.backend().release(handle_on(device, stream), address_of(memory), size);
  });
}

ferrule_status ferrule_copy(ferrule_stream stream, void* to, const void* from, uint64_t size) {
  return catch_errors([&] {
    if (size == 0) return;
    for (const void* side : {static_cast<const void*>(given(to, "to")), given(from, "from")})
      if (const Place place = locate(side, size); place != on_host && place != place_of(stream.device))
        throw Error(concat("cannot copy memory on ", spell_place(place), " in a stream of ",
                           spell_place(place_of(stream.device))));
    if (std::max(address_of(to), address_of(from)) - std::min(address_of(to), address_of(from)) < size)
      throw Error("cannot copy between arrays that overlap");
    const Device& device = open(stream.device);
    device.backend().copy(handle_on(device, stream), address_of(to), address_of(from), size);
  });
}

ferrule_status ferrule_allocate_pinned(ferrule_device device, uint64_t size, void** memory) {
  return catch_errors([&] {
    if (size >> 62 != 0) throw EnvironmentError(concat("cannot pin ", size, " bytes"));
    given(memory, "memory");
    Device& owner = open(device);
    *memory = owner.backend().allocate_pinned(size);
    issued_pinned_memory().add(*memory, owner);
  });
}

ferrule_status ferrule_release_pinned(ferrule_device /*device*/, void* memory) {
  return catch_errors([&] {
    if (Device* owner = issued_pinned_memory().remove(memory)) owner->backend().release_pinned(memory);
  });
}

ferrule_status ferrule_locate(const void* memory, uint64_t size, ferrule_device* device) {
  return catch_errors([&] { *given(device, "device") = device_at(locate(memory, size)); });
}

ferrule_status ferrule_module_read(const char* path, ferrule_module** module) {
  return catch_errors(
      [&] { *given(module, "module") = new ferrule_module{LoadedModule(read_module(given(path, "path")))}; });
}

ferrule_status ferrule_module_decode(const void* bytes, uint64_t size, ferrule_module** module) {
  return catch_errors([&] {
    const std::string_view text(static_cast<const char*>(given(bytes, "bytes")), size);
    *given(module, "module") = new ferrule_module{LoadedModule(decode_module(text, "the module in memory"))};
  });
}

void ferrule_module_free(ferrule_module* module) { delete module; }

ferrule_status ferrule_module_kernel(ferrule_module* module, const char* name, ferrule_kernel** kernel) {
  return catch_errors([&] {
    *given(kernel, "kernel") =
        reinterpret_cast<ferrule_kernel*>(&given(module, "module")->loaded.kernel(given(name, "name")));
  });
}

ferrule_status ferrule_module_describe(ferrule_module* module, const char** json) {
  return catch_errors([&] {
    std::call_once(given(module, "module")->is_described,
                   [&] { module->description = to_json(module->loaded.contents()); });
    *given(json, "json") = module->description.c_str();
  });
}

ferrule_status ferrule_launch(ferrule_kernel* kernel, ferrule_stream stream, const ferrule_argument* arguments,
                              uint32_t count, const ferrule_sizes* sizes) {
  return catch_errors([&] {
    LoadedKernel& loaded = *reinterpret_cast<LoadedKernel*>(given(kernel, "kernel"));
    if (count != 0) given(arguments, "arguments");
    const SmallArray<Argument> list(
        count, [&](std::size_t slot) { return convert(arguments[slot], loaded.signature(), slot); });
    Device& device = open(stream.device);
    loaded.launch(device, handle_on(device, stream), list, sizes != nullptr ? convert(*sizes) : LaunchOptions());
  });
}
