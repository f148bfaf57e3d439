#include "abi/contract.hpp"
#include "abi/type_match.hpp"

#include <gtest/gtest.h>

namespace ferrule {
namespace {

Type record(const std::string& body) {
  return parse_contracts("struct S " + body + "\ndevice f() -> S", {}).front().result;
}

TEST(TypeMatch, StructsAgreeByLayoutWhateverTheirNesting) {
  EXPECT_FALSE(find_mismatch(record("{ v: f32[2], n: i32 }"), record("{ x: f32, y: f32, count: i32 }")));
  EXPECT_EQ(find_mismatch(record("{ a: f32, b: i32 }"), record("{ c: i32, d: f32 }")),
            "offset 0 holds f32 'a' in one and i32 'c' in the other");
  EXPECT_EQ(find_mismatch(record("{ a: i8, c: i32 }"), record("{ a: i8, b: i8, c: i32 }")),
            "offset 1 holds i8 'b' in one and padding in the other");
  EXPECT_EQ(find_mismatch(record("{ a: i8, b: i32 }"), record("{ a: i8, b: i32 } packed")),
            "one has 8 bytes and the other 5");
}

TEST(TypeMatch, AWrapperIsItsScalar) {
  EXPECT_FALSE(find_mismatch(record("{ metres: f32 }"), Type::of(Scalar::F32)));
  EXPECT_TRUE(find_mismatch(record("{ metres: f32 }"), Type::of(Scalar::I32)));
}

TEST(TypeMatch, OnlyADeviceFunctionsSlotIsWiderThanItsValue) {
  EXPECT_FALSE(find_mismatch(Type::slot(4), Type::of(Scalar::I8), Widening::To32Bits));
  EXPECT_TRUE(find_mismatch(Type::slot(4), Type::of(Scalar::I8), Widening::None));
  EXPECT_TRUE(find_mismatch(Type::slot(8), record("{ a: i32, b: i32 }"), Widening::To32Bits));
}

} // namespace
} // namespace ferrule
