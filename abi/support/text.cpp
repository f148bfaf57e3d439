#include "abi/support/text.hpp"

#include <algorithm>
#include <cctype>
#include <cxxabi.h>
#include <memory>
#include <numeric>

namespace ferrule {
namespace {

/// Edits between two names, ignoring case. Swapping two neighbours is one edit.
std::size_t edit_distance(std::string_view left, std::string_view right) {
  const auto same = [](unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); };
  std::vector<std::size_t> older(right.size() + 1);
  std::vector<std::size_t> old(right.size() + 1);
  std::vector<std::size_t> row(right.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (std::size_t i = 1; i <= left.size(); ++i) {
    older.swap(old);
    old.swap(row);
    row[0] = i;
    for (std::size_t j = 1; j <= right.size(); ++j) {
      row[j] = std::min({old[j] + 1, row[j - 1] + 1, old[j - 1] + (same(left[i - 1], right[j - 1]) ? 0 : 1)});
      if (i > 1 && j > 1 && same(left[i - 1], right[j - 2]) && same(left[i - 2], right[j - 1]))
        row[j] = std::min(row[j], older[j - 2] + 1);
    }
  }
  return row.back();
}

/// Empty if it is no mangled name.
std::string demangle(const std::string& symbol) {
  const std::unique_ptr<char, void (*)(void*)> text(
      symbol.starts_with("_Z") ? abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr) : nullptr, std::free);
  return text ? text.get() : "";
}

std::string replace_all(std::string text, std::string_view from, std::string_view to) {
  for (std::size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size())
    text.replace(at, from.size(), to);
  return text;
}

} // namespace

std::string quote(std::string_view name) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text = "'";
  for (const unsigned char letter : name) {
    if (letter < ' ' || letter == 0x7f)
      text += {'\\', 'x', digits[letter / 16], digits[letter % 16]};
    else
      text += static_cast<char>(letter);
  }
  return text + "'";
}

std::string readable_name(const std::string& symbol) {
  // Before GCC 13 the demangler does not know bf16, and since then it has another name for it. So it is shown the code
  // of a type that no GPU has.
  std::string demangled = replace_all(demangle(replace_all(symbol, "DF16b", "De")), "decimal128", "bf16");
  if (demangled.empty()) demangled = demangle(symbol);
  if (demangled.empty()) return symbol;
  std::string_view name = demangled;
  if (name.starts_with("void ")) name.remove_prefix(5);
  // The parameters are the last pair of parentheses.
  int depth = 0;
  for (std::size_t at = name.size(); name.ends_with(')') && at-- > 0;) {
    depth += static_cast<int>(name[at] == ')') - static_cast<int>(name[at] == '(');
    if (depth == 0) return std::string(name.substr(0, at));
  }
  return std::string(name);
}

std::string plural(std::size_t count, std::string_view noun) { return concat(count, ' ', noun, count == 1 ? "" : "s"); }

std::optional<std::string> closest_name(std::string_view name, const std::vector<std::string>& candidates) {
  // Nobody types a longer name, and comparing takes the square of its length.
  if (name.size() > 256) return std::nullopt;
  std::optional<std::string> best;
  std::size_t bound = std::min<std::size_t>((name.size() + 1) / 3, 3) + 1;
  for (const std::string& candidate : candidates) {
    if (candidate == name || candidate.size() >= name.size() + bound || name.size() >= candidate.size() + bound)
      continue;
    if (const std::size_t distance = edit_distance(name, candidate); distance < bound) {
      bound = distance;
      best = candidate;
    }
  }
  return best;
}

std::string spelling_hint(std::string_view name, const std::vector<std::string>& candidates) {
  const auto closest = closest_name(name, candidates);
  return closest ? concat("; did you mean ", quote(*closest), "?") : "";
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  std::vector<std::string_view> parts;
  for (std::size_t end = 0; (end = text.find(separator)) != std::string_view::npos; text.remove_prefix(end + 1))
    parts.push_back(text.substr(0, end));
  parts.push_back(text);
  return parts;
}

} // namespace ferrule
