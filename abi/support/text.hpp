// Building the sentences of diagnostics.
#pragma once

#include <cstddef>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

namespace ferrule {

template <class... Parts> std::string concat(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return std::move(out).str();
}

/// Joins `spell(item)` for each item.
template <class Range, class Spell> std::string join(const Range& items, std::string_view separator, Spell spell) {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    if (!first) text += separator;
    text += spell(item);
    first = false;
  }
  return text;
}

template <class Range> std::string join(const Range& items, std::string_view separator) {
  return join(items, separator, [](const auto& item) { return concat(item); });
}

/// 'name', with control characters escaped so that input cannot rewrite a terminal.
std::string quote(std::string_view name);

/// "fill<float>" for a mangled C++ name, and any other name as it is.
std::string readable_name(const std::string& symbol);

/// "1 parameter", "2 parameters".
std::string plural(std::size_t count, std::string_view noun);

/// The candidate that `name` is most likely a misspelling of.
std::optional<std::string> closest_name(std::string_view name, const std::vector<std::string>& candidates);

/// "; did you mean 'x'?", or nothing.
std::string spelling_hint(std::string_view name, const std::vector<std::string>& candidates);

std::vector<std::string_view> split(std::string_view text, char separator);

} // namespace ferrule
