#include "frontends/ptx/syntax.hpp"

#include <algorithm>

namespace ferrule::ptx {
namespace {

constexpr auto spaces = std::to_array<std::pair<std::string_view, Space>>({
    {"global", Space::Global},
    {"shared", Space::Shared},
    {"shared::cta", Space::Shared},
    {"const", Space::Const},
    {"local", Space::Local},
    {"param", Space::Param},
    {"param::entry", Space::Param},
    {"param::func", Space::Param},
    {"reg", Space::Register},
});

} // namespace

std::optional<Space> space_named(std::string_view name) {
  for (const auto& [spelling, space] : spaces)
    if (spelling == name) return space;
  return std::nullopt;
}

} // namespace ferrule::ptx
