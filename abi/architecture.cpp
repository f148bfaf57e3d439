#include "abi/architecture.hpp"

#include <algorithm>
#include <charconv>

namespace ferrule {

std::optional<Architecture> Architecture::parse(std::string_view name) {
  if (!name.starts_with("sm_")) return std::nullopt;
  name.remove_prefix(3);
  Architecture result;
  if (name.ends_with('a') || name.ends_with('f')) {
    result.suffix = name.back();
    name.remove_suffix(1);
  }
  const auto [end, error] = std::from_chars(name.begin(), name.end(), result.number);
  if (error != std::errc() || end != name.end() || result.number < 10 || result.number > 999) return std::nullopt;
  return result;
}

bool Architecture::ptx_runs_on(Architecture device) const {
  if (suffix == 'a') return device.number == number;
  return device.number >= number && (suffix == 0 || device.family() == family());
}

unsigned Architecture::max_shared() const {
  if (number < 70) return 48 << 10;
  if (number < 80) return (number == 75 ? 64 : 96) << 10;
  if (number == 80 || number == 87) return 163 << 10;
  return (number >= 90 && number < 120 ? 227 : 99) << 10;
}

unsigned Architecture::portable_shared() const {
  unsigned least = max_shared();
  // The GPUs that have less than an older one.
  for (const Architecture device : {Architecture{75}, Architecture{86}, Architecture{120}})
    if (ptx_runs_on(device)) least = std::min(least, device.max_shared());
  return least;
}

std::string to_string(Architecture architecture) {
  return "sm_" + std::to_string(architecture.number) +
         std::string(architecture.suffix == 0 ? 0 : 1, architecture.suffix);
}

} // namespace ferrule
