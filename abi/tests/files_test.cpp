#include "abi/support/files.hpp"

#include <gmock/gmock.h>

namespace ferrule {
namespace {

using namespace std::string_literals;

TEST(Text, IsTheSameInEachEncoding) {
  const std::string text = "\u00f6\n\U0001f600x";
  EXPECT_EQ(normalize_text(text), text);
  EXPECT_EQ(normalize_text("\xef\xbb\xbf" + text), text);
  EXPECT_EQ(normalize_text("\xff\xfe\xf6\0\r\0\n\0\x3d\xd8\0\xdex\0"s), text);
  EXPECT_EQ(normalize_text("\xfe\xff\0\xf6\0\r\xd8\x3d\xde\0\0x"s), text);
}

TEST(Text, MayBeEmptyOrVeryShort) {
  for (const char* saved : {"", "\xef\xbb\xbf", "\xff\xfe", "\xfe\xff"}) EXPECT_EQ(normalize_text(saved), "");
  for (const char* saved : {"x", "xy", "xyz"}) EXPECT_EQ(normalize_text(saved), saved);
}

TEST(Text, KeepsBytesThatAreNotUtf8) { EXPECT_EQ(normalize_text("// caf\xe9\r\nx"), "// caf\xe9\nx"); }

TEST(Text, GoesOnAfterAZeroOrHalfASurrogatePair) {
  EXPECT_EQ(normalize_text("\xff\xfex\0\0\0y\0"s), "x\0y"s);
  EXPECT_EQ(normalize_text("\xff\xfex\0\0\xdey\0"s), "xy");
}

} // namespace
} // namespace ferrule
