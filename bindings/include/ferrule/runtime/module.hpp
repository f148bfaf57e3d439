// Modules, and launches of their kernels.
#pragma once

#include "view.hpp"

#include <optional>

namespace ferrule::inline v1 {

/// The sizes that the contract has no clause for, and how the kernel is to run.
struct LaunchSettings {
  std::optional<int64_t> grid = std::nullopt;
  std::optional<int64_t> block = std::nullopt;
  /// Dynamic shared memory, in bytes.
  std::optional<int64_t> shared = std::nullopt;
  /// Looks for stray accesses, races and false `assume` clauses as the kernel runs. Only for the CPU device.
  bool checked = false;
};
using Sizes = LaunchSettings;

/// Where and how a kernel runs: a Stream, a cudaStream_t, or `{stream, {.grid = 4}}`.
class Launch {
public:
  Launch(const Stream& stream) : stream_(stream.get()) {}
  Launch(CUstream_st* stream, internal::NullStream null = internal::null_stream) : Launch(Stream(stream, null)) {}
  Launch(const Stream& stream, const LaunchSettings& settings)
      : stream_(stream.get()),
        sizes_{uint64_t((settings.grid ? FERRULE_GIVES_GRID : 0) | (settings.block ? FERRULE_GIVES_BLOCK : 0) |
                        (settings.shared ? FERRULE_GIVES_SHARED : 0) | (settings.checked ? FERRULE_LAUNCH_CHECKED : 0)),
               settings.grid.value_or(0), settings.block.value_or(0), settings.shared.value_or(0)} {}

  const ferrule_stream& stream() const { return stream_; }
  const ferrule_sizes& sizes() const { return sizes_; }

private:
  ferrule_stream stream_;
  ferrule_sizes sizes_{};
};

/// Stands for a size that the arrays tell.
inline constexpr struct Derived {
} derived;

namespace internal {

template <class T> ferrule_argument typed(uint8_t kind, const T* data) {
  ferrule_argument argument{};
  argument.kind = kind;
  argument.type = code<T>;
  argument.size = sizeof(T);
  argument.data = data;
  return argument;
}

template <class T> ferrule_argument to_argument(const T& value) {
  static_assert(!std::is_pointer_v<T> || std::is_void_v<std::remove_pointer_t<T>>,
                "a pointer has no extent to check: pass ferrule::View(pointer, size)");
  static_assert(std::is_trivially_copy_constructible_v<T> || code<T> != FERRULE_STRUCT,
                "an argument must be plain data");
  ferrule_argument argument{};
  if constexpr (is_one_of<T, float, double>) {
    argument.kind = FERRULE_REAL;
    argument.real = value;
  } else if constexpr (std::is_integral_v<T> && code<T> != FERRULE_STRUCT) {
    argument.kind = std::is_signed_v<T> ? FERRULE_SIGNED : FERRULE_UNSIGNED;
    argument.unsigned_integer = static_cast<uint64_t>(value);
  } else if constexpr (is_one_of<T, std::nullopt_t, std::nullptr_t>) {
    argument.kind = FERRULE_NONE;
  } else if constexpr (!std::is_same_v<T, Derived>) {
    argument = internal::typed(FERRULE_VALUE, std::addressof(value));
  }
  return argument;
}

template <class T, int Rank> ferrule_argument to_argument(const View<T, Rank>& view) {
  ferrule_argument argument = internal::typed(std::is_const_v<T> ? FERRULE_CONST_ARRAY : FERRULE_ARRAY, view.data());
  argument.rank = Rank;
  argument.device = view.device().get();
  argument.extents = view.extents().data();
  argument.strides = view.strides().data();
  return argument;
}

template <class T> ferrule_argument to_argument(const AnyRank<T>& view) { return view.get(); }

template <class T, int Rank> ferrule_argument to_argument(const std::optional<View<T, Rank>>& view) {
  return view ? internal::to_argument(*view) : internal::to_argument(std::nullopt);
}

template <class T> ferrule_argument to_argument(const std::optional<AnyRank<T>>& view) {
  return view ? view->get() : internal::to_argument(std::nullopt);
}

inline ferrule_argument to_argument(const ferrule_argument& argument) { return argument; }

/// A view of what is an array, and anything else as it is.
template <class T> decltype(auto) lend(T& value) {
  if constexpr (Shaped<T> || Container<T>) {
    return internal::view_of(value);
  } else {
    return value;
  }
}

} // namespace internal

/// A scalar parameter of type T. It takes numbers without narrowing them, so that the launch can refuse what does not
/// fit. A float for an integer does not compile.
template <class T> class Number {
public:
  template <class Given>
    requires(std::is_integral_v<Given> || (internal::is_one_of<Given, float, double> && !std::is_integral_v<T>) ||
             internal::LendsAs<Given, T>)
  Number(Given value) {
    if constexpr (std::is_same_v<Given, char>) {
      argument_ = internal::to_argument(int{value});
    } else if constexpr (std::is_integral_v<Given> || internal::is_one_of<Given, float, double>) {
      argument_ = internal::to_argument(value);
    } else {
      __builtin_memcpy(&bits_, &value, sizeof(bits_));
      argument_.kind = FERRULE_VALUE;
    }
  }
  Number(Derived /*token*/)
    requires std::is_integral_v<T>
  {}

  ferrule_argument get() const {
    return argument_.kind == FERRULE_VALUE ? internal::typed(FERRULE_VALUE, &bits_) : argument_;
  }

private:
  ferrule_argument argument_{};
  T bits_{};
};

/// It keeps its module alive.
class Kernel {
public:
  /// Takes the contract's parameters in order: numbers, structs, views, buffers and containers, std::nullopt for an
  /// optional array, and ferrule::derived for a size that the arrays tell. Derived sizes may be left off the end.
  template <class... Arguments> void operator()(const Launch& on, Arguments&&... arguments) const {
    launch(on, internal::lend(arguments)...);
  }

  ferrule_kernel* get() const { return kernel_.get(); }

private:
  friend class Module;
  explicit Kernel(std::shared_ptr<ferrule_kernel> kernel) : kernel_(std::move(kernel)) {}

  template <class... Arguments> void launch(const Launch& on, const Arguments&... arguments) const {
    const std::array<ferrule_argument, sizeof...(Arguments)> list = {internal::to_argument(arguments)...};
    internal::check(ferrule_launch(get(), on.stream(), list.data(), sizeof...(Arguments), &on.sizes()));
  }

  std::shared_ptr<ferrule_kernel> kernel_;
};

/// Copies refer to the same module. It belongs to no device: its code goes to each one when first launched there.
class Module {
public:
  static Module read(const std::string& path) {
    ferrule_module* module = nullptr;
    internal::check(ferrule_module_read(path.c_str(), &module));
    return Module(module);
  }

  static Module decode(const void* bytes, uint64_t size) {
    ferrule_module* module = nullptr;
    internal::check(ferrule_module_decode(bytes, size, &module));
    return Module(module);
  }

  Kernel kernel(const std::string& name) const {
    ferrule_kernel* kernel = nullptr;
    internal::check(ferrule_module_kernel(get(), name.c_str(), &kernel));
    return Kernel({module_, kernel});
  }

  /// As `ferrule inspect --json`.
  std::string describe() const {
    const char* json = nullptr;
    internal::check(ferrule_module_describe(get(), &json));
    return json;
  }

  ferrule_module* get() const { return module_.get(); }

private:
  explicit Module(ferrule_module* module) : module_(module, ferrule_module_free) {}

  std::shared_ptr<ferrule_module> module_;
};

} // namespace ferrule::inline v1
