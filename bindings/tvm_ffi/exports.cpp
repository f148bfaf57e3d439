#include "bindings/tvm_ffi/exports.hpp"

#include "abi/support/text.hpp"
#include "bindings/dlpack/tensor.hpp"
#include "bindings/runtime/failures.hpp"
#include "bindings/runtime/loaded_module.hpp"

#include <dlfcn.h>
#include <tvm/ffi/extra/c_env_api.h>

// NOLINTBEGIN(modernize-avoid-c-arrays): the generated object defines them
extern "C" const char ferrule_module_of_library[];
extern "C" const std::uint64_t ferrule_module_of_library_size;
// NOLINTEND(modernize-avoid-c-arrays)

namespace ferrule {
namespace {

/// The library is not linked against tvm-ffi, which its caller has loaded, though perhaps not into the global scope.
void* find_in_host(const char* name) {
  static void* const host = dlopen("libtvm_ffi.so", RTLD_LAZY | RTLD_NOLOAD);
  return dlsym(host != nullptr ? host : RTLD_DEFAULT, name);
}

struct Host {
  decltype(&TVMFFIErrorSetRaisedFromCStr) raise =
      reinterpret_cast<decltype(raise)>(find_in_host("TVMFFIErrorSetRaisedFromCStr"));
  decltype(&TVMFFIEnvGetStream) stream = reinterpret_cast<decltype(stream)>(find_in_host("TVMFFIEnvGetStream"));
  decltype(&TVMFFIStringFromByteArray) make_string =
      reinterpret_cast<decltype(make_string)>(find_in_host("TVMFFIStringFromByteArray"));
};

const Host& host() {
  static const Host functions;
  return functions;
}

/// Never destroyed, since a thread may launch while the process exits.
LoadedModule& embedded_module() {
  static LoadedModule& module = *new LoadedModule(
      decode_module({ferrule_module_of_library, ferrule_module_of_library_size}, "the module in the library"));
  return module;
}

template <class Work> int raise_errors(Work work) noexcept {
  try {
    return work();
  } catch (const std::exception& error) {
    if (host().raise != nullptr) host().raise(is_refusal(error) ? "ValueError" : "RuntimeError", bare_message(error));
    return -1;
  }
}

/// A struct's, of which only the size can be checked.
Argument from_bytes(const TVMFFIByteArray& bytes) {
  return {.kind = Argument::Kind::Bytes, .size = bytes.size, .address = address_of(bytes.data)};
}

Argument convert(const TVMFFIAny& value) {
  switch (value.type_index) {
  case kTVMFFINone: return {.kind = Argument::Kind::None};
  case kTVMFFIBool:
  case kTVMFFIInt: return Argument::of(Integer{value.v_int64});
  case kTVMFFIFloat: return Argument::of(value.v_float64);
  case kTVMFFIDLTensorPtr: return to_argument(*static_cast<const DLTensor*>(value.v_ptr));
  case kTVMFFITensor: return to_argument(*TVMFFITensorGetDLTensorPtr(value.v_obj));
  case kTVMFFIByteArrayPtr: return from_bytes(*static_cast<const TVMFFIByteArray*>(value.v_ptr));
  case kTVMFFISmallBytes: return from_bytes(TVMFFISmallBytesGetContentByteArray(&value));
  case kTVMFFIBytes: return from_bytes(*TVMFFIBytesGetByteArrayPtr(value.v_obj));
  default: throw Unusable{concat("must be a tensor, a number, bytes or None, but has type index ", value.type_index)};
  }
}

/// A call gives the parameters that are not derived, and then the launch's sizes that the contract leaves open.
LaunchOptions read_arguments(const LaunchPlan& plan, std::span<const TVMFFIAny> given, std::span<Argument> arguments) {
  const Contract& contract = plan.contract;
  LaunchOptions options;
  const std::array<std::tuple<const char*, bool, std::optional<std::int64_t>*>, 3> sizes = {
      {{"grid", contract.grid.empty(), &options.grid},
       {"block", contract.block.empty(), &options.block},
       {"shared", !contract.shared && plan.body.uses_dynamic_shared, &options.shared}}};
  std::size_t next = 0;
  for (std::size_t slot = 0; slot < arguments.size() && next < given.size(); ++slot) {
    try {
      if (!contract.is_derived(slot)) arguments[slot] = convert(given[next++]);
    } catch (const Unusable& problem) {
      plan.refuse(concat(quote(plan.name_of(slot)), ' ', problem.what()), slot);
    }
  }
  for (const auto& [name, is_open, size] : sizes) {
    if (!is_open || next == given.size()) continue;
    if (given[next].type_index != kTVMFFIInt) plan.refuse(concat(name, " must be an integer"));
    *size = given[next++].v_int64;
  }
  if (next != given.size()) plan.refuse(concat("it takes ", plural(next, "argument"), ", but is given ", given.size()));
  return options;
}

/// A GPU if any array is on one, so that a refusal names the array that was left on the host.
Place choose_place(std::span<const Argument> arguments) {
  std::optional<Place> place;
  for (const Argument& argument : arguments)
    if (argument.kind == Argument::Kind::Array && place.value_or(on_host) == on_host) place = argument.place;
  return place ? *place : parse_place("");
}

} // namespace
} // namespace ferrule

using namespace ferrule;

int ferrule_tvm_ffi_launch(const char* kernel, const TVMFFIAny* arguments, int32_t count, TVMFFIAny* /*result*/) {
  return raise_errors([&] {
    LoadedKernel& loaded = embedded_module().kernel(kernel);
    const SmallArray<Argument> bound(loaded.signature().contract.parameters.size());
    const LaunchOptions options =
        read_arguments(loaded.signature(), {arguments, static_cast<std::size_t>(count)}, {bound.data(), bound.size()});
    const Place place = choose_place(bound);
    const StreamHandle stream = place != on_host && host().stream != nullptr ? host().stream(kDLCUDA, place) : nullptr;
    loaded.launch(Device::at(place), stream, bound, options);
    return 0;
  });
}

int ferrule_tvm_ffi_describe(const char* kernel, const TVMFFIAny* /*arguments*/, int32_t /*count*/, TVMFFIAny* result) {
  return raise_errors([&] {
    const std::string text = embedded_module().kernel(kernel).print_variants();
    const TVMFFIByteArray bytes = {text.data(), text.size()};
    return host().make_string != nullptr ? host().make_string(&bytes, result) : -1;
  });
}

int ferrule_tvm_ffi_synchronize(const char* /*kernel*/, const TVMFFIAny* /*arguments*/, int32_t /*count*/,
                                TVMFFIAny* /*result*/) {
  return raise_errors([] {
    for (Place gpu = 0; gpu < max_gpus; ++gpu) {
      Device* device = Device::last_opened(gpu);
      if (device == nullptr || !device->backend().is_alive()) continue;
      device->backend().synchronize_all();
      device->faults().raise_if([](const LaunchSource&) { return true; });
    }
    return 0;
  });
}
