// The host's half of a .simt.cpp file that `ferrule build` makes into a program. docs/single-source.md is the guide.
#pragma once

#ifndef __FERRULE__
#error                                                                                                                 \
    "<ferrule/host.hpp> is for 'ferrule build'. Other compilers use <ferrule/runtime.hpp> and 'ferrule link --header'."
#endif

#include "runtime.hpp"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <ferrule/simt.hpp>
// Unlike <cmath>, it gives the host all of its functions without std::, as the device has them.
#include <math.h>

/// FERRULE_LAUNCH(kernel)(stream, arguments...) chooses or instantiates a kernel as a call would, and launches it.
#define FERRULE_LAUNCH(...)                                                                                            \
  ([] __host__(const ::ferrule::Launch& ferrule_on, auto&&... ferrule_given) {                                         \
    [&] __host__(const auto&... ferrule_lent) {                                                                        \
      ::ferrule::single_source::Call ferrule_call(ferrule_on, ferrule_lent...);                                        \
      __VA_ARGS__<<<ferrule_call>>>(::ferrule::single_source::stand_in(ferrule_lent)...);                              \
      ferrule_call.finish();                                                                                           \
    }(::ferrule::single_source::lend(ferrule_given)...);                                                               \
  })

extern "C" const unsigned char ferrule_module_of_program[];
extern "C" const uint64_t ferrule_module_of_program_size;

namespace ferrule {

/// The kernels of all the inputs, by name.
inline const Module& program_module() {
  static const Module& module = *new Module(Module::decode(ferrule_module_of_program, ferrule_module_of_program_size));
  return module;
}

// Clang does the overload resolution and the deduction, on a CUDA launch whose arrays are empty stubs of the
// kernel's own types. The stub that it makes for the launch then says which kernel that was, and the real arguments go
// through the same checks as everyone's.
namespace single_source {

namespace types = simt::types;

/// A std::array that a kernel takes by value would be a Container, so only Ferrule's own arrays are lent.
template <class T> decltype(auto) lend(T& value) {
  if constexpr (internal::Shaped<T>) {
    return value.view();
  } else {
    return value;
  }
}

template <class T> T zeroed() { return __builtin_bit_cast(T, std::array<char, sizeof(T)>{}); }

template <class... Bases> struct AllOf : Bases... {
  AllOf() : Bases(zeroed<Bases>())... {}
};

template <class T, int Rank, types::Right Rights>
using Views = AllOf<types::View<T, Rank, Rights, false>, types::View<T, Rank, Rights, true>>;

/// Deduction looks at base classes, but not at conversions.
template <class T, int Rank>
struct Writable : Views<T, Rank, types::Right::Read>,
                  Views<T, Rank, types::Right::AtomicInDevice>,
                  Views<T, Rank, types::Right::AtomicInSystem>,
                  AllOf<types::Part<T, Rank, types::all_of_grid>> {
  template <types::Cut First, types::Cut... More>
  operator types::Part<T, Rank, types::all_of_grid, First, More...>() const {
    return zeroed<types::Part<T, Rank, types::all_of_grid, First, More...>>();
  }
};

template <class T> const T& stand_in(const T& value) { return value; }
template <class T, int Rank> Writable<T, Rank> stand_in(const View<T, Rank>& /*view*/) { return {}; }
template <class T, int Rank> Views<T, Rank, types::Right::Read> stand_in(const View<const T, Rank>& /*view*/) {
  return {};
}
inline simt::Index stand_in(Derived /*token*/) { return 0; }

/// `ferrule build` makes one for each kernel, and puts it in the kernel's stub.
struct Entry {
  const char* name;
  std::atomic<ferrule_kernel*> kernel;
};

class Call {
public:
  template <class... Arguments>
  explicit Call(const Launch& on, const Arguments&... arguments) : on_(on), given_(sizeof...(Arguments)) {
    static_assert(sizeof...(Arguments) <= max_arguments);
    uint32_t index = 0;
    ((arguments_[index++] = internal::to_argument(arguments)), ...);
  }

  static inline thread_local Call* current = nullptr;

  /// A struct is taken from the stub, where it has the parameter's type, and so is a default argument.
  void take(const void* value, uint64_t size) {
    ferrule_argument argument = seen_ < given_ ? arguments_[seen_] : internal::typed(FERRULE_VALUE, this);
    if (argument.kind == FERRULE_VALUE) {
      argument.type = FERRULE_STRUCT;
      argument.size = static_cast<uint32_t>(size);
      argument.data = value;
    }
    if (count_ < max_arguments) arguments_[count_++] = argument;
    ++seen_;
  }

  /// For a DynamicShared whose size the kernel requires.
  void skip() {
    gives_too_much_ |= seen_ < given_ && arguments_[seen_].kind != FERRULE_DERIVED;
    ++seen_;
  }

  void launch(Entry& entry) {
    if (entry.kernel == nullptr) entry.kernel = program_module().kernel(entry.name).get();
    if (!gives_too_much_) status_ = ferrule_launch(entry.kernel, on_.stream(), arguments_.data(), count_, &on_.sizes());
  }

  void finish() const {
    if (gives_too_much_)
      throw Refusal("error: this kernel's FERRULE_REQUIRES sets the size of its DynamicShared: pass ferrule::derived");
    internal::check(status_);
  }

private:
  static constexpr uint32_t max_arguments = 128;

  const Launch& on_;
  std::array<ferrule_argument, max_arguments> arguments_;
  uint32_t given_;
  uint32_t seen_ = 0;
  uint32_t count_ = 0;
  bool gives_too_much_ = false;
  ferrule_status status_ = FERRULE_OK;
};

#ifndef __CUDA_ARCH__
// What the stubs call, once `ferrule build` has rewired them.
extern "C" [[gnu::used]] inline int ferrule_stub_take(const void* value, uint64_t size, uint64_t /*offset*/) {
  Call::current->take(value, size);
  return 0;
}
extern "C" [[gnu::used]] inline int ferrule_stub_skip(const void* /*value*/, uint64_t /*size*/, uint64_t /*offset*/) {
  Call::current->skip();
  return 0;
}
extern "C" [[gnu::used]] inline int ferrule_stub_launch(Entry* entry) {
  Call::current->launch(*entry);
  return 0;
}

// On the host, a failed check of the safe library's or a failed assert ends the program.
extern "C" [[gnu::used]] inline void ferrule_host_fault(int /*kind*/, int64_t index, int64_t extent, const char* text) {
  if (text != nullptr)
    std::fprintf(stderr, "error: the assertion '%s' failed on the host\n", text);
  else
    std::fprintf(stderr, "error: index %ld is out of bounds for extent %ld on the host\n", index, extent);
  std::abort();
}
extern "C" [[gnu::used]] inline const void* ferrule_host_guard(const void* address, bool /*is_valid*/,
                                                               size_t /*size*/) {
  return address;
}
#endif

} // namespace single_source
} // namespace ferrule

// NOLINTBEGIN(readability-identifier-naming): Clang calls these for <<<...>>>, by these names
/// The other name keeps it apart from CUDA's own.
inline int cudaConfigureCall(ferrule::single_source::Call& from_FERRULE_LAUNCH) asm("ferrule_stub_configure");
inline int cudaConfigureCall(ferrule::single_source::Call& from_FERRULE_LAUNCH) {
  ferrule::single_source::Call::current = &from_FERRULE_LAUNCH;
  return 0;
}
/// With these, Clang gets as far as the name above when it refuses a launch that is written without the macro.
__device__ int cudaLaunchDevice(...);
__device__ void* cudaGetParameterBuffer(size_t, size_t);
// NOLINTEND(readability-identifier-naming)
