#include "bindings/runtime/bound_arguments.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <deque>

namespace ferrule {
namespace {

using testing::HasSubstr;

Argument array(std::uint64_t address, std::vector<std::int64_t> shape, std::vector<std::int64_t> strides = {},
               Scalar element = Scalar::F32) {
  // An argument only borrows its sizes.
  static std::deque<std::vector<std::int64_t>> kept;
  Argument view = Argument::array(on_host, address, scalar_type(element), kept.emplace_back(std::move(shape)));
  if (!strides.empty()) view.strides = kept.emplace_back(std::move(strides)).data();
  return view;
}

Argument integer(Integer value) { return Argument::of(value); }

constexpr Argument not_given;
constexpr Argument none{.kind = Argument::Kind::None};

/// The grid, or the refusal.
std::string launch(const std::string& heading, const std::vector<Argument>& arguments,
                   const std::string& clauses = "grid 1") {
  const DeviceProperties device{on_host, "a device", {80}, 10, 1000};
  try {
    const Body body{.contract = parse_contracts("kernel k(" + heading + ")\n  block 32\n  " + clauses, {}).front()};
    return "grid " + std::to_string(BoundArguments(LaunchPlan(body), arguments, device).check({}).grid[0]);
  } catch (const Error& error) {
    return error.what();
  }
}

constexpr std::uint64_t here = 0x1000;
constexpr std::uint64_t there = 0x100000;

TEST(BoundArguments, DerivesSizesFromArrays) {
  EXPECT_EQ(launch("x: read f32[rows, n] strides [ld, 1], n: i32", {array(here, {3, 5}, {8, 1}), not_given},
                   "grid 1000 * rows + 100 * n + ld + device.sm_count"),
            "grid 3518");
}

TEST(BoundArguments, NamesBothSourcesOfAnExtent) {
  EXPECT_EQ(launch("x: read f32[n], y: write f32[n]", {array(here, {3}), array(there, {4})}),
            "error: cannot launch 'k': 'y' must have extent 3 on axis 0 (n = 3 from 'x'), but has shape [4]\n"
            "  the contract says y: write f32[n]");
}

TEST(BoundArguments, RefusesTheWrongArray) {
  EXPECT_THAT(launch("x: read f32[n]", {array(here, {3}, {}, Scalar::F64)}), HasSubstr("must hold f32, but holds f64"));
  EXPECT_THAT(launch("x: read f32[n]", {array(here, {3, 1})}), HasSubstr("must have 1 dimension"));
  EXPECT_THAT(launch("x: read f32[m, n]", {array(here, {2, 3}, {1, 2})}),
              HasSubstr("must have strides [3, 1], but has [1, 2]"));
  EXPECT_THAT(launch("x: read f32[n] align 16", {array(here + 4, {3})}), HasSubstr("must be aligned to 16 bytes"));
  EXPECT_THAT(launch("x: mut f32[n] strides [s]", {array(here, {3}, {0})}), HasSubstr("make its elements overlap"));
  EXPECT_THAT(launch("x: read f32[n]", {none}), HasSubstr("must be an array, but is given none"));
  EXPECT_EQ(launch("x: read f32[3] optional", {none}, "grid 1 + present(x)"), "grid 1");
  Argument frozen = array(here, {3});
  frozen.is_writable = false;
  EXPECT_THAT(launch("x: write f32[n]", {frozen}), HasSubstr("is written, but the array is read-only"));
}

TEST(BoundArguments, RefusesOverlapUnlessBothOnlyReadOrItIsInPlace) {
  const std::vector<Argument> shifted = {array(here, {4}), array(here + 12, {4})};
  EXPECT_THAT(launch("x: read f32[n], y: write f32[n]", shifted), HasSubstr("'x' and 'y' overlap, and 'y' is written"));
  EXPECT_EQ(launch("x: read f32[n], y: read f32[n]", shifted), "grid 1");
  EXPECT_THAT(launch("x: read f32[n], y: write f32[n]", shifted, "grid 1\n  inplace y, x"), HasSubstr("overlap"));
  EXPECT_EQ(launch("x: read f32[n], y: write f32[n]", {shifted[0], shifted[0]}, "grid 1\n  inplace y, x"), "grid 1");
}

TEST(BoundArguments, RefusesNumbersThatDoNotFit) {
  EXPECT_THAT(launch("n: u8", {integer(256)}), HasSubstr("'n' must fit u8, but is given 256"));
  EXPECT_THAT(launch("n: i32", {Argument::of(1.5)}), HasSubstr("'n' must fit i32, but is given the float 1.5"));
  EXPECT_THAT(launch("a: f16", {Argument::of(1e5)}), HasSubstr("'a' must fit f16"));
  EXPECT_THAT(launch("x: read f32[n], n: i32", {array(here, {1LL << 31}), not_given}),
              HasSubstr("'n' must fit i32, but is given 2147483648 by the shape of 'x'"));
  EXPECT_THAT(launch("a: f32", {not_given}), HasSubstr("'a' is not given"));
}

TEST(BoundArguments, RefusesWhatTheClausesOrTheDeviceRuleOut) {
  EXPECT_THAT(launch("n: i32", {integer(7)}, "grid 1\n  requires n % 2 == 0"),
              HasSubstr("it requires n % 2 == 0 (n = 7)"));
  EXPECT_THAT(launch("n: i32", {integer(70000)}, "grid 1, n"), HasSubstr("from 0 to 65535, but is 70000"));
  EXPECT_THAT(launch("n: i32", {integer(1001)}, "grid 1\n  shared n"), HasSubstr("from 0 to 1000, but is 1001"));
  EXPECT_THAT(launch("n: i32", {integer(0)}, "grid 1 / n"), HasSubstr("'1 / n' divides by zero (n = 0)"));
}

TEST(BoundArguments, MapsOnlyWhatTmaCanTake) {
  const char* text =
      "kernel k(x: read f32[a, b, c] strides [r, s, t])\n  block 32\n  grid 1\n  recipe tensor_map(x, 8, 32)";
  const Body body{.contract = parse_contracts(text, {}).front()};
  EXPECT_EQ(to_string(body.contract.effective_recipe()), "tensor_map(x, 8, 32)");
  const auto strides_of = [&](const Argument& given) -> std::vector<std::uint64_t> {
    const auto mapped = BoundArguments(LaunchPlan(body), {&given, 1}, {}).map_array(0);
    return mapped ? std::vector{mapped->strides[1], mapped->strides[2]} : std::vector<std::uint64_t>();
  };
  EXPECT_THAT(strides_of(array(here, {2, 3, 5}, {0, 8, 1})), testing::ElementsAre(32, 0));
  EXPECT_THAT(strides_of(array(here, {1, 3, 1}, {7, 4, 9})), testing::ElementsAre(16, 16));
  for (const Argument& unfit : {array(here + 4, {2, 3, 4}), array(here, {2, 3, 5}), array(here, {0, 3, 4}),
                                array(here, {2, 3, 4}, {12, -4, 1}), array(here, {2, 3, 4}, {24, 8, 2}),
                                array(here, {1, (1 << 30) + 1, 4}), array(here, {2, 3, 4}, {1LL << 38, 4, 1})})
    EXPECT_THAT(strides_of(unfit), testing::IsEmpty());
  for (const auto& [step, cause] :
       {std::pair("x, 257, 32", "1 to 256 rows"), std::pair("x, 8, 4", "32, 64 or 128 bytes"),
        std::pair("y, 8, 32", "2 to 5 dimensions")})
    EXPECT_THAT(launch("x: read f32[a, b], y: read f32[a]", {}, std::string("recipe tensor_map(") + step + ")"),
                HasSubstr(cause));
}

TEST(BoundArguments, MapsNoOutputWhoseRowsAStoreWouldOverrun) {
  const char* text = "kernel k(x: mut f32[a, b] strides [r, 1])\n  block 32\n  grid 1\n  recipe tensor_map(x, 8, 32)";
  const Body body{.contract = parse_contracts(text, {}).front()};
  for (const std::int64_t rows : {1, 3}) {
    for (std::int64_t columns = 1; columns <= 8; ++columns) {
      const Argument given = array(here, {rows, columns}, {8, 1});
      EXPECT_EQ(BoundArguments(LaunchPlan(body), {&given, 1}, {}).map_array(0).has_value(), columns % 4 == 0)
          << columns;
    }
  }
}

TEST(Scalars, RoundToNearestEven) {
  const auto bits = [](double value, Scalar scalar) {
    return encode_scalar(Argument::of(value), Type::of(scalar)).value();
  };
  EXPECT_EQ(bits(0.1, Scalar::F64), 0x3fb999999999999aU);
  EXPECT_EQ(bits(0.1, Scalar::F32), 0x3dcccccdU);
  EXPECT_EQ(bits(2049, Scalar::F16), 0x6800U);
  EXPECT_EQ(bits(0x1p-24, Scalar::F16), 1U);
  EXPECT_EQ(bits(-INFINITY, Scalar::BF16), 0xff80U);
  EXPECT_EQ(bits(448, Scalar::F8E4M3), 0x7eU);
}

} // namespace
} // namespace ferrule
