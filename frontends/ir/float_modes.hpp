// How a unit computes in f32. nvcc sets this for a whole file, so in one link it belongs to each function.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace llvm {
class Function;
class Module;
} // namespace llvm

namespace ferrule {

/// The defaults are nvcc's, which are IEEE's.
struct FloatModes {
  /// PTX's div.rn, div.full and div.approx.
  enum class Division : std::uint8_t { Ieee, FullRange, Approximate };

  /// Subnormal operands and results count as zero.
  bool flushes = false;
  Division division = Division::Ieee;
  bool approximates_roots = false;

  auto operator<=>(const FloatModes&) const = default;
};

/// Makes the module's functions compute so, and call a copy of libdevice that does.
void apply_float_modes(llvm::Module& module, FloatModes modes);

void flush_subnormals(llvm::Function& function);
bool flushes_subnormals(const llvm::Function& function);

/// A function of libdevice under some modes. Its symbol spells them, as in __nv_expf__ftz.
struct LibdeviceSymbol {
  std::string name;
  FloatModes modes;

  static LibdeviceSymbol parse(std::string_view symbol);
  std::string spell() const;
};

} // namespace ferrule
