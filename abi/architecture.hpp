// GPU architectures: sm_80, sm_90a.
#pragma once

#include <compare>
#include <optional>
#include <string>
#include <string_view>

namespace ferrule {

struct Architecture {
  /// 90 for compute capability 9.0.
  int number = 80;
  /// 'a' for code that runs on this chip alone, 'f' on its family; otherwise zero.
  char suffix = 0;

  static std::optional<Architecture> parse(std::string_view name);

  /// Whether PTX for this architecture can be compiled for `device`.
  bool ptx_runs_on(Architecture device) const;
  /// Whether machine code for this architecture runs on `device` as it is.
  bool cubin_runs_on(Architecture device) const { return ptx_runs_on(device) && family() == device.family(); }
  /// The major version, which the chips that can share machine code have in common. CUDA 12 calls sm_110 sm_101.
  int family() const { return number == 101 ? 11 : number / 10; }

  /// The shared memory that one block can have, in bytes.
  unsigned max_shared() const;
  /// What it can have on every GPU that runs this architecture's code: 99 KB for sm_80, because of sm_86.
  unsigned portable_shared() const;

  auto operator<=>(const Architecture&) const = default;
};
std::string to_string(Architecture architecture);

/// What the CPU device prefers, and so the default target.
constexpr Architecture baseline_architecture{80};

} // namespace ferrule
