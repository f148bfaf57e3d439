// The parts of DLPack 1's ABI that a consumer reads.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ferrule::dlpack {

constexpr std::uint32_t major_version = 1;

enum class DeviceKind : std::int32_t { Cpu = 1, Cuda = 2, Pinned = 3, Managed = 13 }; // NOLINT(performance-enum-size)
enum class Code : std::uint8_t {
  Int = 0,
  Unsigned = 1,
  Float = 2,
  BFloat = 4,
  Complex = 5,
  Bool = 6,
  E4M3 = 10,
  E5M2 = 12
};

struct Tensor {
  void* data;
  DeviceKind device_kind;
  std::int32_t ordinal;
  std::int32_t rank;
  Code code;
  std::uint8_t bits;
  std::uint16_t lanes;
  const std::int64_t* shape;
  /// In elements. Null means dense and row-major.
  const std::int64_t* strides;
  std::uint64_t byte_offset;
};
static_assert(sizeof(Tensor) == 48 && offsetof(Tensor, code) == 20);

constexpr std::uint64_t read_only_flag = 1;
constexpr std::uint64_t copied_flag = 2;

/// What a capsule named "dltensor_versioned" holds. One named "dltensor" starts with its Tensor.
struct VersionedTensor {
  std::uint32_t major;
  std::uint32_t minor;
  void* manager;
  void* deleter;
  std::uint64_t flags;
  Tensor tensor;
};
static_assert(offsetof(VersionedTensor, tensor) == 32);

/// A framework's table of C functions. Each returns zero, or sets a Python error.
struct Exchange {
  std::uint32_t major;
  std::uint32_t minor;
  const Exchange* older;
  void* allocate;
  void* take;
  void* give;
  /// May be null.
  int (*borrow)(void* object, Tensor* tensor);
  int (*current_stream)(DeviceKind kind, std::int32_t ordinal, void** stream);
};
static_assert(offsetof(Exchange, borrow) == 40);

} // namespace ferrule::dlpack
