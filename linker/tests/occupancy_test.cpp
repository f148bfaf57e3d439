#include "linker/emit/occupancy.hpp"

#include "abi/support/text.hpp"

#include <gmock/gmock.h>

namespace ferrule {
namespace {

using testing::HasSubstr;
using testing::Not;

const std::string ptx = ".visible .entry a(\n)\n.reqntid 256\n.minnctapersm 1\n{\n}\n.visible .entry b(\n)\n{\n}\n";

std::string report(const char* kernel, int registers, int stack = 0, int shared = 0) {
  return concat("ptxas info    : Compiling entry function '", kernel, "' for 'sm_90'\n    ", stack,
                " bytes stack frame, 0 bytes spill stores\nptxas info    : Used ", registers, " registers, ", shared,
                " bytes smem\n");
}

/// Returns the PTX whose cubin is kept, if another than the first is.
std::optional<std::string> raise(const std::string& first, const std::string& later) {
  std::string last;
  const bool is_better = raise_occupancy(ptx, first, {{"a", {256}}, {"b", {256}}}, {90}, [&](const std::string& text) {
    last = text;
    return later;
  });
  return is_better ? std::optional(last) : std::nullopt;
}

TEST(Occupancy, AKernelJustAboveAStepAsksForOneMoreBlock) {
  const auto kept = raise(report("a", 136) + report("b", 40), report("a", 128) + report("b", 40));
  ASSERT_TRUE(kept);
  EXPECT_THAT(*kept, HasSubstr(".minnctapersm 2 {\n}\n.visible .entry b(\n)\n{"));
  EXPECT_THAT(*kept, Not(HasSubstr(".minnctapersm 1")));
}

TEST(Occupancy, AKernelThatWouldSpillIsLeftAsItWas) {
  const auto kept = raise(report("a", 136) + report("b", 136), report("a", 128, 8) + report("b", 128));
  ASSERT_TRUE(kept);
  EXPECT_THAT(*kept, HasSubstr(".minnctapersm 1\n{\n}\n.visible .entry b(\n)\n.minnctapersm 2 {"));
}

TEST(Occupancy, NothingIsAskedFarFromAStepOrWhereSharedMemoryIsTheLimit) {
  EXPECT_FALSE(raise(report("a", 200) + report("b", 136, 0, 150'000), ""));
}

} // namespace
} // namespace ferrule
