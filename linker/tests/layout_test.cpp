// Which bytes belong to a strided array, against a list of them all.
#include "linker/proof/launch.hpp"

#include <gtest/gtest.h>

#include <random>
#include <set>

namespace ferrule::proof {
namespace {

TEST(Layout, TheSearchFindsExactlyTheElementsOfAnyStrides) {
  constexpr int element = 2;
  for (unsigned trial = 0; trial < 400; ++trial) {
    std::mt19937 random(trial);
    const auto draw = [&](int low, int high) { return std::uniform_int_distribution(low, high)(random); };
    Terms terms;
    Layout layout = Layout::of_bytes(terms.constant(element));
    std::set<int> starts = {0};
    for (int axis = draw(1, 3); axis > 0; --axis) {
      const int extent = draw(0, 4);
      const int stride = element * draw(-9, 9);
      layout.axes.insert(layout.axes.begin(), {terms.constant(extent), terms.constant(stride)});
      for (const int start : std::exchange(starts, {}))
        for (int index = 0; index < extent; ++index) starts.insert(start + index * stride);
    }
    for (int offset = -170; offset <= 170; offset += element) {
      bool is_inside = true;
      for (int bytes = element; bytes <= 4 * element; bytes += element) {
        is_inside &= starts.contains(offset + bytes - element);
        const Term found = layout.contains_exactly(terms.constant(offset), terms.constant(bytes));
        ASSERT_TRUE(is_inside ? found.is_true() : found.is_false()) << trial << ": " << bytes << " at " << offset;
      }
    }
  }
}

TEST(Layout, ASearchThatGivesUpNeitherProvesNorRefutes) {
  // All strides are multiples of 4, so no element is at 2 modulo 4. But the axes overlap in very many ways.
  Terms terms;
  Layout layout = Layout::of_bytes(terms.constant(2));
  for (const int stride : {4, 8, 12})
    layout.axes.insert(layout.axes.begin(), {terms.constant(100'000), terms.constant(stride)});
  const Term found = layout.contains_exactly(terms.constant(1'000'002), terms.constant(2));
  EXPECT_FALSE(found.is_true() || found.is_false());
}

} // namespace
} // namespace ferrule::proof
