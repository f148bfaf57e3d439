#include "abi/contract.hpp"
#include "abi/support/files.hpp"

#include <gmock/gmock.h>

namespace ferrule {
namespace {

using testing::HasSubstr;

std::vector<Contract> parse(std::string_view text) { return parse_contracts(text, {"app.contract"}); }

std::string refusal(std::string_view text) {
  try {
    parse(text);
  } catch (const Error& error) {
    return error.what();
  }
  return "accepted";
}

std::string value_of(const std::string& expression) {
  return to_string(evaluate(parse("device f()\n  const C = " + expression).front().constants.front().value).value());
}

constexpr std::string_view everything = R"(struct Inner { tag: u8, weight: f64 } packed
struct Body { mass: f32, position: f32[3], inner: Inner[2, 2], next: ptr } align 32

kernel softmax(x: read f32[rows, cols] strides [ld, 1], y: write f32[rows, ?] align 16 optional, b: Body, cols: i32, ld: i64)
  const BLOCK = 4 * (255 + 1)
  block BLOCK / 8, 2
  grid present(y) ? ceil_div(rows, 2) : -(1 - device.sm_count)
  shared next_pow2(cols) * sizeof(f32)
  requires cols <= BLOCK && (aligned(x, 16) || !(ld - (cols - 1) > 0))
  inplace y, x
  trust races "a \"benign\" one"
  recipe x, field(b, 4), i64(extent(y, 1)), ptr(0), scratch(128)

device block_sum(values: atomic f32[n], n: i32) -> Body
  collective block 256
)";

TEST(Contract, PrintsAsItWasWritten) { EXPECT_EQ(print_contracts(parse(everything)), everything); }

TEST(Contract, LaysStructsOutAsCDoes) {
  const Type body = parse(everything).back().result;
  EXPECT_EQ(body.fields[2].offset, 16U);
  EXPECT_EQ(body.fields[2].type.size, 36U);
  EXPECT_EQ(body.fields[3].offset, 56U);
  EXPECT_EQ(body.size, 64U);
  EXPECT_EQ(body.align, 32U);
}

TEST(Contract, BindsAndDerivesSizes) {
  const Contract kernel = parse(everything).front();
  EXPECT_THAT(kernel.bound_names, testing::ElementsAre("rows"));
  EXPECT_TRUE(kernel.is_derived(4));
  EXPECT_FALSE(kernel.is_derived(2));
}

TEST(Contract, ReservesNoWord) {
  const Contract kernel = parse("kernel grid(read: read f32[block], block: i32, min: i32, device: i32)\n"
                                "  block block\n  grid min(min, device)")
                              .front();
  EXPECT_EQ(kernel.grid.front().operands[1].slot, 3U);
}

TEST(Contract, MayBreakLinesInBracketsAndUseAStructBeforeItsDeclaration) {
  const auto contracts = parse("device f(  # why\n  p: Pair,\n)\n\nstruct Pair {\n  a: i8\n  b: i16\n}");
  EXPECT_EQ(contracts.front().parameters.front().type.size, 4U);
}

TEST(Contract, ReadsTheSameAsPeopleSaveIt) {
  const std::string saved = "\xef\xbb\xbf# gr\xc3\xb6\xc3\x9f"
                            "e\r\nkernel k(n:\xc2\xa0i32)\r\n\tgrid n";
  EXPECT_EQ(print_contracts(parse(normalize_text(saved))), "kernel k(n: i32)\n  grid n\n");
}

TEST(Expression, IsExactAndDividesAsCDoes) {
  EXPECT_EQ(value_of("-7 / 2"), "-3");
  EXPECT_EQ(value_of("-7 % 2"), "-1");
  EXPECT_EQ(value_of("ceil_div(-7, 2) * 10 + ceil_div(7, 2)"), "-26");
  EXPECT_EQ(value_of("next_pow2(0) + next_pow2(64) + next_pow2(65)"), "193");
  EXPECT_EQ(value_of("0xffffffff * 0x100000001"), "18446744073709551615");
  EXPECT_EQ(value_of("0 && 1 / 0 || 1 ? 5 : 1 / 0"), "5");
}

TEST(Contract, RefusesWithLineAndColumn) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"kernel k(x: reed f32[n])", "1:13: error: unknown type 'reed'; did you mean 'read'?"},
      {"kernel k(x: read f32)", "1:21: error: expected extents such as '[n]' or '[?]', but found ')'"},
      {"kernel k(n: i32\n  grid 1", "1:9: error: this '(' is never closed"},
      {"kernel k(n: i32, n: i32)", "1:18: error: 'k' has two parameters named 'n'"},
      {"kernel k() -> f32", "1:12: error: a kernel returns nothing"},
      {"kernel k()\ngrid 1", "2:1: error: indent 'grid' under its declaration"},
      {"kernel k()\n  gird 1", "2:3: error: unknown clause 'gird'; did you mean 'grid'?"},
      {"kernel k()\n  grid 1\n  grid 2", "3:3: error: 'k' already has a 'grid' clause"},
      {"kernel k(rows: i32)\n  grid row",
       "2:8: error: unknown name 'row' in the contract of 'k'; did you mean 'rows'?"},
      {"kernel k(a: f32)\n  grid a", "2:8: error: 'a' is f32, but expressions work on integers"},
      {"kernel k()\n  block 64, 32", "2:9: error: a block has at most 1024 threads, not 2048"},
      {"kernel k(x: read f32[-1])", "1:22: error: an extent cannot be -1"},
      {"kernel k(x: read f32[2] align 12)", "1:31: error: an alignment is a power of two"},
      {"kernel k(x: read f32[2, 2] strides [1])", "1:28: error: 'x' has 2 extents but 1 stride"},
      {"kernel k()\n  grid 0xffffffffffffffff + 1", "2:8: error: '18446744073709551615 + 1' overflows 64 bits"},
      {"device f(x: read f32[n])", "1:22: error: unknown name 'n'"},
      {"device f()\n  block 32", "2:3: error: 'block' is a clause of kernels"},
      {"device f()\n  trust races", "2:14: error: expected a reason in double quotes"},
      // Each of these would print as text that means something else.
      {"device f()\n  const A = \"{B}\"\n  from \"f<{A}>\"", "'A' has a '{' in it, and cannot go into a 'from'"},
      {"kernel k(n: i32)\n  const true = 0\n  const BIG = n > 1", "'true' is a value or a type, and cannot name"},
      {"kernel k()\n  for (f16, T) in (1, f16)", "'f16' is a value or a type, and cannot name a constant"},
      {"struct S { a: u8 }\nkernel k(s: T)\n  for T in S\n  const S = f32", "'S' is a value or a type"},
      {"kernel k(false: i32)", "1:10: error: 'false' is a value, and cannot name a parameter"},
      {"struct void { a: u8 }", "there is already a type named 'void'"},
      {"device f()\n  requires " + std::string(5000, '(') + "1" + std::string(5000, ')'), "at most 1000 operands"},
  };
  for (const auto& [text, message] : cases) EXPECT_THAT(refusal(text), HasSubstr(message));
}

TEST(Contract, AConstantThatNamesAnotherIsOfItsKind) {
  EXPECT_EQ(parse("kernel k()\n  for A in true\n  for B in A\n  from \"k<{B}>\"").front().source, "k<true>");
}

TEST(Contract, ReportsEveryBadLine) {
  EXPECT_THAT(refusal("kernel a(x: foo)\n  grid 1\nkernel b()\n  grid +\n  block"),
              testing::AllOf(HasSubstr(":1:13:"), HasSubstr(":4:8:"), HasSubstr(":5:8:")));
}

} // namespace
} // namespace ferrule
