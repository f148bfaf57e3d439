// For testing a parser's limits from both sides.
#pragma once

#include "abi/support/diagnostic.hpp"

#include <gmock/gmock.h>

namespace ferrule {

template <class Read> std::string outcome(Read read) {
  try {
    read();
  } catch (const Error& error) {
    return error.what();
  }
  return "accepted";
}

/// With each '#' as the number of the repetition, and each '@' as the next.
inline std::string repeat(std::string_view pattern, std::size_t count) {
  std::string text;
  for (std::size_t number = 0; number < count; ++number)
    for (const char letter : pattern)
      text += letter == '#' || letter == '@' ? std::to_string(number + (letter == '@' ? 1 : 0)) : std::string{letter};
  return text;
}

struct Limit {
  std::size_t most;
  std::string (*text)(std::size_t);
  const char* message;
};

/// `parse` gives the outcome of a text.
template <class Parse> void check_limits(const std::vector<Limit>& limits, Parse parse) {
  for (const Limit& limit : limits) {
    EXPECT_EQ(parse(limit.text(limit.most)), "accepted") << limit.message;
    EXPECT_THAT(parse(limit.text(limit.most + 1)), testing::HasSubstr(limit.message));
  }
}

} // namespace ferrule
