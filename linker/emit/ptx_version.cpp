#include "linker/emit/ptx_version.hpp"

#include <llvm/ADT/StringExtras.h>

#include <map>

namespace ferrule {

int first_ptx_version(Architecture architecture) {
  // An architecture that is missing starts from the row before it, and ptxas says if that is too low.
  static const std::map<int, int> introductions = {
      {0, 40},  {52, 41}, {53, 42}, {60, 50},  {70, 60},  {72, 61},  {75, 63},  {80, 70},  {86, 71}, {87, 74},
      {88, 90}, {89, 78}, {90, 78}, {100, 86}, {103, 88}, {107, 94}, {110, 90}, {120, 87}, {121, 88}};
  const int of_suffix = architecture.suffix == 'f' ? 88 : architecture.suffix == 'a' ? 80 : 0;
  return std::max(std::prev(introductions.upper_bound(architecture.number))->second, of_suffix);
}

std::optional<int> next_ptx_version(std::string_view messages, int tried) {
  int needed = tried;
  for (const llvm::StringRef line : llvm::split(messages, '\n')) {
    llvm::StringRef named = line.split("requires PTX ISA .version ").second;
    int major = 0;
    int minor = 0;
    if (!named.consumeInteger(10, major) && named.consume_front(".") && !named.consumeInteger(10, minor))
      needed = std::max(needed, major * 10 + minor);
    // ptxas gives the second message for a version that no release has, such as 8.9.
    if (line.contains("does not support .target") || line.contains("Unsupported .version"))
      needed = std::max(needed, tried + 1);
  }
  return needed > tried ? std::optional(needed) : std::nullopt;
}

} // namespace ferrule
