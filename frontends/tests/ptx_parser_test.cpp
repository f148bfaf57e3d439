// The PTX parser's limits, its round trip on generated files, and what fuzzing has found in it.
#include "abi/support/text.hpp"
#include "abi/tests/dice.hpp"
#include "abi/tests/limit_checks.hpp"
#include "frontends/tests/ptx_round_trip.hpp"

#include <gmock/gmock.h>

namespace ferrule::fuzzing {
namespace {

using testing::HasSubstr;

const std::string header = ".version 8.0\n.target sm_80\n.address_size 64\n";

std::string parse(const std::string& text) {
  return outcome([&] { ptx::parse_module(text, "k.ptx"); });
}

std::string kernel(const std::string& body) { return ".entry k() {\n" + body + "\n}\n"; }

class PtxWriter {
public:
  explicit PtxWriter(unsigned seed) : dice_(seed) {}

  std::string file() {
    return header + dice_.several(1, 4, "\n", [&] {
      const std::string linkage = dice_.pick({"", ".visible ", ".weak "});
      return linkage + (dice_.one_in(2) ? function() : variable(dice_.pick({".global", ".const"})) + initializer());
    });
  }

private:
  std::string name() { return dice_.pick({"a", "%r1", "$L__BB0_2", "_Z1fv", "generic"}); }

  std::string constant(int depth) {
    if (depth == 0) return dice_.pick({"1", "-7", "0x80000000U", "017", "0b11", "WARP_SZ", "18446744073709551615"});
    std::string text = dice_.pick({"(", "-(", "~(", "(.u64)("}) + constant(depth - 1);
    text += dice_.pick({" + ", " - ", " * ", " << ", " >> ", " & ", " ^ ", " < ", " || ", " ? 3 : ", " / 3 + "});
    return text + constant(depth - 1) + ')';
  }

  std::string operand() {
    std::string first = dice_.pick({"%tid.x", "%v.w", "a", "%r1", "$L__BB0_2", "generic"});
    switch (dice_.below(8)) {
    case 0: return '+' + constant(static_cast<int>(dice_.below(3)));
    case 1: return dice_.pick({"0f7fc00001", "-0f3f800000", "0d8000000000000000", "1e-3", "1.5 * -2."});
    case 2: return '[' + first + '+' + constant(1) + ']';
    case 3: return '{' + first + ", _}";
    case 4: return first + "|%p1";
    case 5: return '!' + first;
    default: return first;
    }
  }

  std::string variable(const std::string& space) {
    std::string text = space + dice_.pick({"", " .align 16"});
    text += dice_.pick({" .b8 ", " .u64 ", " .f32 ", " .f16x2 "});
    return text + name();
  }

  std::string initializer() {
    const auto row = [&] {
      return '{' + dice_.several(0, 3, ", ", [&] { return dice_.one_in(4) ? "generic(a)+8" : constant(1); }) + '}';
    };
    if (dice_.one_in(3)) return dice_.pick({";", "[4];", " = 0xff00(a);"});
    const std::string dimensions = dice_.pick({"[][3] = {", "[2][4] = {"});
    return dimensions + dice_.several(1, 2, ", ", row) + "};";
  }

  std::string statement(int depth) {
    switch (dice_.below(depth > 0 ? 8 : 7)) {
    case 0: return name() + dice_.pick({":", ": .branchtargets a, b;", ": .callprototype _ (.param .b32 _);"});
    case 1: return variable(".reg") + "<20>;";
    case 2: return dice_.pick({".loc 1 2 3", ".pragma \"nounroll\";", "/* } */", "call.uni (r), f, (a, -1);"});
    case 7: return '{' + block(depth - 1) + '}';
    default: break;
    }
    const std::string opcode = dice_.pick({"add.s32 ", "@!%p ld.shared::cta.v2.b32 ", "@p st .global.u8 "});
    return opcode + dice_.several(0, 4, ", ", [&] { return operand(); }) + ';';
  }

  std::string block(int depth) {
    return dice_.several(0, 8, "\n", [&] { return statement(depth); });
  }

  std::string function() {
    std::string text = dice_.pick({".entry k(", ".func f(", ".func (.param .b32 r) g("});
    text += dice_.several(0, 3, ", ", [&] { return variable(".param"); });
    text += dice_.pick({")", ") .maxntid 128, 1, 1 .minnctapersm 2"});
    return text + (dice_.one_in(4) ? ";" : '{' + block(3) + '}');
  }

  Dice dice_;
};

TEST(PtxParser, AGeneratedFilePrintsToTextThatParsesToTheSame) {
  for (unsigned seed = 0; seed < 1000; ++seed) {
    const std::string text = PtxWriter(seed).file();
    ASSERT_TRUE(check_ptx_text(text)) << "seed " << seed << ": " << parse(text) << '\n' << text;
  }
}

TEST(PtxParser, AFileAtALimitIsAcceptedAndOnePastItIsRefused) {
  const std::vector<Limit> limits = {
      {65536, [](std::size_t n) { return ".func " + std::string(n, 'f') + ';'; }, "at most 65536 bytes"},
      {256, [](std::size_t n) { return kernel(repeat("{", n) + repeat("}", n)); }, "blocks nest at most 256 deep"},
      {256, [](std::size_t n) { return kernel("mov.b32 a, " + repeat("(", n) + '1' + repeat(")", n) + ';'); },
       "an operand nests at most 256 deep"},
      {256, [](std::size_t n) { return kernel("mov.b32 a, " + repeat("{", n) + '1' + repeat("}", n) + ';'); },
       "an operand nests at most 256 deep"},
      {256,
       [](std::size_t n) {
         return ".global .b8 x" + repeat("[1]", n) + '=' + repeat("{", n) + '1' + repeat("}", n) + ';';
       },
       "at most 256 dimensions"},
      {1 << 22,
       [](std::size_t n) { return kernel(concat(".reg .b32 %r<", n - 5, ">, %s<5>;")) + kernel(".reg .b8 %r<9>;"); },
       "at most 4194304 registers"},
      {8192, [](std::size_t n) { return ".func f(.param .b8 a" + repeat(", .param .b8 a", n - 1) + ");"; },
       "at most 8192 parameters"},
      {1 << 20, [](std::size_t n) { return concat(".func f(.param .b8 a[", n, "]);"); }, "from 1 byte to 1 MiB"},
      {1 << 20, [](std::size_t n) { return concat(".global .b8 x[1048576][", n, "];"); },
       "at most 1099511627776 elements"},
      {128 << 20, [](std::size_t n) { return concat(".global .b8 x[", n, "] = {1}, y[", n, "] = {1};"); },
       "at most 256 MiB in all"},
  };
  check_limits(limits, [](const std::string& text) { return parse(header + text); });
}

TEST(PtxParser, AZeroByteCannotHideCodeInAComment) {
  using namespace std::string_literals;
  EXPECT_THAT(parse(header + kernel("/* *\0/ trap; /* */"s)), HasSubstr("5:5: error: PTX has no zero byte"));
  EXPECT_EQ(parse(header + kernel("ret;") + "\0\n"s), "accepted");
}

} // namespace
} // namespace ferrule::fuzzing
