// `BoundArguments` is the oracle: it must accept each launch that hits in the cache, with the same outcome.
#include "bindings/runtime/bound_arguments.hpp"
#include "bindings/runtime/launch_cache.hpp"

#include <gmock/gmock.h>

#include <random>

namespace ferrule {
namespace {

constexpr const char* contract = R"(
struct Pair { first: i32, second: i32 }
kernel k(x: read f32[rows, n] strides [ld, 1], y: write f32[rows, n] align 8, bias: read f32[n] optional,
         scale: f16, seed: u8, steps: i32, pair: Pair, n: i32)
  block 32
  grid rows + steps + present(bias) + 2 * aligned(x, 32)
  requires steps < 3
  inplace y, x
)";

/// The grid, each parameter's bytes, and the memory that is used.
std::string outcome(const LaunchPlan& plan, const LaunchShape& shape, void* const* parameters,
                    std::span<const MemoryUse> uses) {
  std::string text = std::to_string(shape.grid[0]);
  for (const RecipeStep& step : plan.recipe) text.append(static_cast<const char*>(*parameters++), step.type.size);
  for (const MemoryUse& use : uses) text += std::to_string(use.begin) + ' ' + std::to_string(use.end) + ' ';
  return text;
}

std::string outcome(const LaunchPlan& plan, const LaunchShape& shape, const BoundArguments& bound) {
  std::vector<std::uint64_t> words(plan.recipe.size());
  std::vector<void*> parameters(words.size());
  for (std::size_t step = 0; step < words.size(); ++step)
    parameters[step] = const_cast<void*>(bound.physical_value(plan.recipe[step], words[step]));
  std::array<MemoryUse, 3> uses{};
  return outcome(plan, shape, parameters.data(), {uses.data(), bound.list_uses(uses.data())});
}

TEST(LaunchCache, HitsOnlyWhatTheChecksAcceptAndGivesTheSameLaunch) {
  const Body body{.contract = parse_contracts(contract, {}).front()};
  const LaunchPlan plan(body);
  const DeviceProperties device{on_host, "a device", {80}, 10, 1000};
  const Type& f32 = scalar_type(Scalar::F32);
  std::mt19937 random(7); // NOLINT(bugprone-random-generator-seed): a failure must repeat
  const auto rarely = [&] { return random() % 25 == 0; };
  const auto address = [&]() -> std::uint64_t {
    if (rarely()) return rarely() ? 0 : -8 * (random() % 8);
    return 0x1000 + 64 * (random() % 6) + (rarely() ? 2 * (random() % 32) : 0);
  };

  LaunchCache cache;
  int hits = 0;
  int refused = 0;
  for (int round = 0; round < 50'000; ++round) {
    const std::array<std::int64_t, 2> shape = {rarely() ? 0 : 2, rarely() ? 9 : 4};
    const std::array<std::int64_t, 2> other_shape = {rarely() ? 3 : shape[0], shape[1]};
    const std::array<std::int64_t, 2> strides = {rarely() ? -8 : shape[1], rarely() ? 2 : 1};
    const std::array pair = {random(), random()};
    std::vector arguments = {
        Argument::array(rarely() ? 0 : on_host, address(), f32, shape),
        Argument::array(on_host, address(), rarely() ? scalar_type(Scalar::I32) : f32, other_shape),
        rarely() ? Argument{.kind = Argument::Kind::None} : Argument::array(on_host, address(), f32, {&shape[1], 1}),
        Argument::of(rarely() ? 1e6 : static_cast<double>(random() % 100)),
        Argument::of(Integer{random() % 260}),
        Argument::of(Integer{rarely() ? random() % 5 : 1}),
        Argument::bytes(*plan.slots[6].type, pair.data())};
    if (!rarely()) arguments[0].strides = strides.data();
    arguments[1].is_writable = !rarely();
    if (rarely()) arguments.push_back(Argument::of(Integer{4}));
    const LaunchOptions options{.block = rarely() ? std::optional(64) : std::nullopt};

    LaunchCacheEntry* known = cache.find(arguments, options);
    try {
      BoundArguments bound(plan, arguments, device);
      const LaunchShape launched = bound.check(options);
      if (known == nullptr) {
        cache.add(plan, arguments, options, bound, launched);
        continue;
      }
      ASSERT_EQ(outcome(plan, known->shape(), known->parameters(), known->uses()), outcome(plan, launched, bound));
      ++hits;
    } catch (const Error& error) {
      ASSERT_EQ(known, nullptr) << error.what();
      ++refused;
    }
  }
  EXPECT_GT(hits, 10'000);
  EXPECT_GT(refused, 10'000);
}

} // namespace
} // namespace ferrule
