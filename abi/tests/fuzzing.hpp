// What the fuzz targets share. A broken property is an exception that is no ferrule::Error: it ends a fuzzer, and
// fails a test.
#pragma once

#include "abi/support/diagnostic.hpp"

#include <algorithm>
#include <optional>
#include <stdexcept>
#include <string_view>

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);

namespace ferrule::fuzzing {

inline std::string_view as_text(const std::uint8_t* data, std::size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

inline void require(bool holds, const char* property) {
  if (!holds) throw std::logic_error(property);
}

inline void require_same(const std::string& first, const std::string& second, const std::string& property) {
  if (first == second) return;
  const std::size_t same = std::ranges::mismatch(first, second).in1 - first.begin();
  const std::size_t start = same - std::min<std::size_t>(same, 100);
  throw std::logic_error(property + "\n< " + first.substr(start, 200) + "\n> " + second.substr(start, 200));
}

/// Nothing if the input is refused.
template <class Read> auto unless_refused(Read read) -> std::optional<decltype(read())> {
  try {
    return read();
  } catch (const Error& error) {
    require(!error.diagnostics().empty() && !error.diagnostics().front().location.file.empty(),
            "a refusal names its file");
    return std::nullopt;
  }
}

/// For reading what we have written ourselves.
template <class Read> auto never_refused(const std::string& written, Read read) {
  try {
    return read();
  } catch (const Error& error) {
    throw std::logic_error(std::string("what was written is refused: ") + error.what() + '\n' + written);
  }
}

} // namespace ferrule::fuzzing
