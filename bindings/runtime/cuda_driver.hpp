// The few functions of the CUDA driver that the runtime calls. They are looked up when first needed, so that building
// needs no toolkit and starting needs no driver.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

namespace ferrule::cuda {

using Status = int;
using Handle = void*;
using Address = std::uint64_t;

constexpr Status success = 0;

namespace attribute {
constexpr int sm_count = 16;
constexpr int capability_major = 75;
constexpr int capability_minor = 76;
constexpr int max_shared_with_opt_in = 97;
/// Of a function.
constexpr int max_dynamic_shared = 8;
} // namespace attribute

struct Driver {
  Status (*init)(unsigned);
  Status (*version)(int*);
  Status (*error_name)(Status, const char**);
  Status (*error_text)(Status, const char**);
  Status (*device_count)(int*);
  Status (*device)(int*, int);
  Status (*device_name)(char*, int, int);
  Status (*device_attribute)(int*, int, int);
  Status (*retain_context)(Handle*, int);
  Status (*release_context)(int);
  Status (*push_context)(Handle);
  Status (*pop_context)(Handle*);
  Status (*synchronize)();
  Status (*load_module)(Handle*, const void*);
  Status (*unload_module)(Handle);
  Status (*function)(Handle*, Handle, const char*);
  Status (*variable)(Address*, std::size_t*, Handle, const char*);
  Status (*set_function_attribute)(Handle, int, int);
  Status (*launch)(Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void**,
                   void**);
  Status (*allocate)(Address*, std::size_t);
  Status (*release)(Address);
  Status (*allocate_on_host)(void**, std::size_t);
  Status (*release_on_host)(void*);
  Status (*fill)(Address, unsigned char, std::size_t);
  Status (*upload)(Address, const void*, std::size_t);
  Status (*download)(void*, Address, std::size_t);
  Status (*copy)(Address, Address, std::size_t);

  /// Empty if the driver is loaded and initialised.
  std::string problem;

  std::string describe(Status status) const;
};

const Driver& driver();

} // namespace ferrule::cuda
