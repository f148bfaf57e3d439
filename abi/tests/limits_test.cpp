// The limits of docs/limits.md, from both sides.
#include "abi/limits.hpp"
#include "abi/module.hpp"
#include "abi/support/text.hpp"
#include "abi/tests/limit_checks.hpp"
#include "abi/tests/round_trips.hpp"

#include <gmock/gmock.h>

namespace ferrule {
namespace {

using testing::HasSubstr;

std::string parse(const std::string& text) {
  return outcome([&] { parse_contracts(text, {"app.contract"}); });
}

std::string doubling_structs(std::size_t levels) {
  return "struct S0 { a: u8 }\n" + repeat("struct S@ { a: S#, b: S# }\n", levels);
}

TEST(Limits, AContractAtALimitIsAcceptedAndOnePastItIsRefused) {
  const std::vector<Limit> limits = {
      {65536, [](std::size_t n) { return "device " + std::string(n, 'f') + "()"; }, "at most 65536 bytes"},
      {65536, [](std::size_t n) { return "device f()\n  from \"" + std::string(n, 'f') + '"'; }, "at most 65536 bytes"},
      {64,
       [](std::size_t n) {
         return concat("device f()\n  const A = \"", std::string(1024, 'a'), "\"\n  from \"", repeat("{A}", n), '"');
       },
       "at most 65536 bytes"},
      {1024, [](std::size_t n) { return "device f(" + repeat("p#: i32,", n) + ')'; }, "at most 1024 parameters"},
      {1024, [](std::size_t n) { return "device f()" + repeat("\n  const C# = 1", n); }, "at most 1024 clauses"},
      {999, [](std::size_t n) { return "device f()\n  requires " + repeat("(", n) + '1' + repeat(")", n); },
       "at most 1000 operands"},
      {999, [](std::size_t n) { return "device f()\n  requires " + repeat("-", n) + '1'; }, "at most 1000 operands"},
      {999, [](std::size_t n) { return "device f()\n  requires 1" + repeat("+1", n); }, "at most 1000 operands"},
      {16, [](std::size_t n) { return "device f(x: f32[" + repeat("1,", n) + "])"; }, "at most 16 dimensions"},
      {256, [](std::size_t n) { return "struct S1 { a: u8 }\n" + repeat("struct S@ { a: S# }\n", n).substr(20); },
       "nest at most 256 deep"},
      {65536, [](std::size_t n) { return "struct S {" + repeat("f#: u8,", n) + '}'; }, "65536 fields"},
      {14, doubling_structs, "65536 fields"},
      {1 << 20, [](std::size_t n) { return concat("struct S { a: u8[", n, "] }"); }, "at most 1048576 bytes"},
      {4096, [](std::size_t n) { return "kernel k()\n  for N in 0" + repeat(", @", n - 1); }, "at most 4096 variants"},
      {12, [](std::size_t n) { return "kernel k(n: i32)" + repeat("\n  const C# = n > #", n); },
       "at most 4096 variants"},
  };
  check_limits(limits, parse);
}

TEST(Limits, AShortTextCannotExpandWithoutEnd) {
  const std::string variants = "\n  for N in 0" + repeat(", @", 4095);
  const std::vector<std::string> texts = {
      doubling_structs(14) + "kernel k(s: S14)" + variants,
      "kernel k(" + repeat("p#: i32,", 1000) + ')' + variants,
      "kernel k()" + repeat("\n  for A# in 1" + repeat("+1", 400), 10) + variants,
  };
  for (const std::string& text : texts) EXPECT_THAT(parse(text), HasSubstr("at most 4194304 tokens and fields"));
  EXPECT_THAT(parse(repeat("+", max_contract_tokens + 1)), HasSubstr("at most 2097152 tokens"));
}

TEST(Limits, ErrorsEndAfterAHundred) {
  const std::string errors = parse(repeat("device f#(x: what)\n", 5000));
  EXPECT_EQ(std::ranges::count(errors, '\n'), 100);
  EXPECT_THAT(errors, testing::EndsWith("app.contract:101:1: error: after 100 errors, the rest is not read"));
}

TEST(Limits, AModulesCountsAreNotBelieved) {
  const auto with_functions = [](std::string_view count) {
    const std::string bytes = fuzzing::reseal_module(encode_module({}).replace(24, 4, count));
    return outcome([&] { decode_module(bytes, "app.fer"); });
  };
  EXPECT_THAT(with_functions("\xff\xff\xff\xff"), HasSubstr("a list has at most 1048576 records, not 4294967295"));
  EXPECT_THAT(with_functions({"\0\0\x10\0", 4}), HasSubstr("a record runs past its end"));
}

} // namespace
} // namespace ferrule
