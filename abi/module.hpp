// A linked module, and its file. docs/abi.md specifies the format.
#pragma once

#include "abi/architecture.hpp"
#include "abi/contract.hpp"

#include <filesystem>

namespace ferrule {

/// Code that a device loads as one piece.
struct Image {
  Architecture architecture;
  std::string ptx;
  std::string cubin;
};

/// A function as it was linked for one architecture, and of a kernel one variant.
struct Body {
  Architecture architecture;
  /// Complete: with what was inferred, and with the launch shape and recipe that the producer dictates.
  Contract contract;
  std::string language;
  Location location;
  Verdicts verdicts;

  /// Its symbol.
  std::string entry;

  // Of a kernel:
  std::uint32_t image = 0;
  bool uses_dynamic_shared = false;
  /// It touches no memory until the kernel before it in the stream has ended, so it may be started sooner. CUDA calls
  /// that a programmatic dependent launch.
  bool overlaps_launches = false;
};

/// A body may have *limits*: `when` conditions that the linker has added, because its proof needs them. The next body
/// then takes the launches past those limits. It has the same contract without them, and its entry has this ending.
constexpr std::string_view past_limits_suffix = "__guarded";

inline bool is_past_limits_of(const Body& body, const Body& limited) {
  return body.entry == limited.entry + std::string(past_limits_suffix);
}

struct Function {
  std::string name;
  std::vector<Body> bodies;

  bool is_kernel() const { return bodies.front().contract.is_kernel(); }
  // These two are asked of one of `bodies`.
  bool is_past_limits(const Body& body) const { return &body != bodies.data() && is_past_limits_of(body, (&body)[-1]); }
  std::span<const Expression> limits_of(const Body& body) const;
};

struct Module {
  /// The kernels, and for their verdicts the device functions at language boundaries.
  std::vector<Function> functions;
  std::vector<Image> images;

  /// The bodies of the kernel of this name, or else those with this entry. Throws, with the names that there are.
  std::vector<const Body*> kernel(std::string_view name) const;
};

constexpr std::uint32_t module_format_version = 2;

bool looks_like_module(std::string_view bytes);
std::string encode_module(const Module& module);
/// Refuses a module that could not be decoded. What was derived from a source, or added to a contract, may be past a
/// limit that the inputs are not.
std::string encode_loadable(const Module& module);
/// `name` stands for the file in errors.
Module decode_module(std::string_view bytes, const std::string& name);
Module read_module(const std::filesystem::path& path);

} // namespace ferrule
