// Generated contracts and modules, each from a seed, have the properties that the fuzzers check.
#include "abi/support/text.hpp"
#include "abi/tests/dice.hpp"
#include "abi/tests/round_trips.hpp"

#include <gmock/gmock.h>

#include <set>

namespace ferrule::fuzzing {
namespace {

/// Most of what it writes is accepted. The rest divides by zero, is never true, or the like.
class ContractWriter {
public:
  explicit ContractWriter(unsigned seed) : dice_(seed) {}

  std::string file() {
    std::string text = dice_.several(0, 3, "", [&] { return structure(); });
    return text + dice_.several(1, 2, "\n", [&] { return function(); });
  }

  /// With parentheses at random, so that precedence decides the rest.
  std::string expression(int depth) {
    if (depth == 0 || dice_.one_in(5)) return dice_.one_in(4) ? dice_.pick(numbers_) : dice_.pick(integers_);
    const auto part = [&] {
      const std::string inner = expression(depth - 1);
      return dice_.one_in(2) ? '(' + inner + ')' : inner;
    };
    std::string first = part();
    switch (dice_.below(8)) {
    case 0: return dice_.pick({"-", "!", "- -", "-!"}) + first;
    case 1: first += " ? " + part(); return first + " : " + part();
    case 2: first = dice_.pick({"min(", "max(", "ceil_div("}) + first; return first + ", " + part() + ')';
    case 3: return "next_pow2(" + first + ')';
    default: first += infix_operators()[dice_.below(infix_operators().size())].spelling; return first + ' ' + part();
    }
  }

private:
  std::string structure() {
    // A struct may be called by a word of the language.
    const std::string name = concat(dice_.pick({"S", "packed", "read", "kernel"}), std::string(structs_++, '_'));
    int field = 0;
    const std::string fields = dice_.several(1, 4, ", ", [&] {
      const std::string type = dice_.pick(types_);
      return concat('f', field++, ": ", type, dice_.pick({"", "", "[3]", "[2, 1 + 1]"}));
    });
    types_.push_back(name);
    return concat("struct ", name, " { ", fields, " }", dice_.pick({"", " packed", " align 32", " packed align 2"}),
                  '\n');
  }

  std::string text() {
    const auto piece = [&] { return dice_.pick({"a", " ", "\\\"", "\\\\", "#", "*/", "\xff", "\t", ",", ")", "}"}); };
    return '"' + dice_.several(0, 6, "", piece) + '"';
  }

  std::string value() {
    if (dice_.one_in(3)) return dice_.one_in(2) ? text() : dice_.pick(types_);
    return dice_.pick({"true", "!false", "none", "-1e-5", "2.5", "1 - (2 - 3)", "-5", "sizeof(ptr) > 4", "\"{B}\""});
  }

  std::string array(const std::string& name, bool of_kernel) {
    const std::size_t rank = 1 + dice_.below(3);
    const auto size = [&] { return dice_.one_in(6) ? "?" : expression(1); };
    std::string text = name + ": " + dice_.pick({"", "read ", "write ", "mut ", "atomic "});
    text += dice_.pick(types_) + '[';
    text += of_kernel && dice_.one_in(3) ? dice_.pick({"rows...", "rows", "2..."}) : size();
    if (rank > 1) text += ", " + dice_.several(rank - 1, rank - 1, ", ", size);
    text += ']';
    if (dice_.one_in(3)) text += " strides [" + dice_.several(rank, rank, ", ", size) + ']';
    return text + dice_.pick({"", " align 16", " optional", " optional align 4"});
  }

  std::string function() {
    const bool is_kernel = !dice_.one_in(3);
    const std::string integer = dice_.pick({"m", "device", "min", "block", "in", "f32", "none", "field"});
    integers_ = {"n", integer};
    std::string text = concat(is_kernel ? "kernel " : "device ", dice_.pick({"f", "kernel", "a$b"}), '(');
    text += array("x", is_kernel) + ", ";
    text += array("y", is_kernel) + ", ids: read i32[n], tiles: f16[n, 64], s: ";
    text += dice_.pick(types_) + ", n: i32, " + integer + ": u64)";
    if (!is_kernel && dice_.one_in(2)) text += " -> " + dice_.pick(types_);
    integers_.insert(integers_.end(),
                     {"extent(x, 0)", "stride(y, 0)", "present(x)", "aligned(y, 16)", "device.sm_count"});

    const auto maybe = [&](const std::string& clause) { text += dice_.one_in(3) ? "\n  " + clause : ""; };
    const auto shape = [&] { return dice_.several(1, 3, ", ", [&] { return expression(2); }); };
    text += is_kernel ? "\n  for B in 2, 4" : "\n  const B = 2";
    text += "\n  const " + dice_.pick({"V", "V", "V", "V", "true", "f16"});
    text += " = " + value();
    numbers_.back() = "B";
    maybe("option stages = " + value());
    maybe(dice_.one_in(2) ? "from \"f<{B}, {V}>\"" : "from " + this->text());
    maybe("requires " + expression(4));
    maybe("inplace y, x");
    maybe("trust races " + this->text());
    maybe("recipe x, field(s, 0), ptr(0), i64(" + expression(2) + ')' +
          (is_kernel ? ", scratch(n), tensor_map(tiles, 8, 32), descriptor(tiles, 0, 8, 8)" : ""));
    if (is_kernel) {
      maybe("for (T, C) in (f32, \"float\"), (u8, 1 + 1)");
      maybe("const HAS = " + dice_.pick({"present(y)", "!present(y)", "n > 1 || n < -1"}));
      maybe("when " + expression(2));
      maybe("block " + shape());
      maybe("grid " + shape());
      maybe("shared " + expression(3));
      maybe("cluster B, 2");
      maybe("cooperative");
      maybe("assume all(i in ids: i < " + expression(2) + ')');
      maybe(dice_.pick({"assume distinct(ids)", "assume ascending(ids)"}));
    } else {
      maybe(dice_.one_in(2) ? "collective block " + shape() : dice_.pick({"collective warp", "collective block"}));
    }
    numbers_.back() = "3";
    return text + '\n';
  }

  Dice dice_;
  std::size_t structs_ = 0;
  std::vector<std::string> types_ = {"bool", "u8", "i16", "f8e4m3", "bf16", "f32", "u64", "ptr"};
  std::vector<std::string> integers_ = {"a", "b"};
  std::vector<std::string> numbers_ = {"1", "2", "0x7", "sizeof(f16)", "3"};
};

std::vector<Contract> generate_contracts(Dice& dice) {
  std::vector<Contract> contracts;
  while (contracts.empty())
    Diagnostics().attempt([&] { contracts = parse_contracts(ContractWriter(dice.below(1 << 30)).file(), {"made"}); });
  return contracts;
}

Module generate_module(unsigned seed) {
  Dice dice(seed);
  const auto architecture = [&] { return *Architecture::parse(dice.pick({"sm_80", "sm_90a", "sm_100f"})); };
  const auto number = [&] { return static_cast<std::uint32_t>(dice.below(std::uint64_t{1} << 32)); };
  const auto location = [&] { return Location{dice.bytes(20), number(), number()}; };
  Module module;
  for (std::size_t left = 1 + dice.below(3); left > 0; --left)
    module.images.push_back({architecture(), dice.bytes(300), dice.bytes(300)});
  for (std::size_t left = dice.below(4); left > 0; --left) {
    Function& function = module.functions.emplace_back(Function{dice.bytes(10)});
    const std::vector<Contract> contracts = generate_contracts(dice);
    for (const Contract& contract : contracts) {
      if (!take_same_arguments(contract, contracts.front())) continue;
      Body& body = function.bodies.emplace_back(Body{architecture(), contract, dice.bytes(10), location()});
      for (Verdict& verdict : body.verdicts.all)
        verdict = {static_cast<Status>(dice.below(3)), dice.bytes(20), location()};
      body.entry = dice.bytes(10);
      body.image = dice.below(module.images.size());
      body.uses_dynamic_shared = dice.one_in(2);
      body.overlaps_launches = dice.one_in(2);
    }
  }
  return module;
}

TEST(Property, AContractPrintsToTextThatMeansTheSame) {
  constexpr unsigned seeds = 1000;
  std::string accepted;
  unsigned count = 0;
  for (unsigned seed = 0; seed < seeds; ++seed) {
    const std::string text = ContractWriter(seed).file();
    bool parses = false;
    ASSERT_NO_THROW(parses = check_contract_text(text)) << "seed " << seed << ":\n" << text;
    if (parses) accepted += text;
    count += parses ? 1 : 0;
  }
  EXPECT_GT(count, seeds / 3);
  for (const std::string word : {"for", "when", "from", "option", "assume", "cooperative", "cluster", "const", "block",
                                 "grid", "shared", "requires", "inplace", "collective", "trust", "recipe"})
    EXPECT_NE(accepted.find("\n  " + word), std::string::npos) << word;
}

TEST(Property, AnExpressionKeepsItsTreeInPrint) {
  for (unsigned seed = 0; seed < 2000; ++seed) {
    // No evaluation gets past the unknown 'a', so none is refused.
    const std::string text = "device f(a: i32, b: i32)\n  requires a ? " + ContractWriter(seed).expression(5) + " : 1";
    ASSERT_TRUE(check_contract_text(text)) << text;
  }
}

TEST(Property, AModuleDecodesToWhatWasEncoded) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    const Module module = generate_module(seed);
    const std::string bytes = encode_module(module);
    ASSERT_EQ(outline(decode_module(bytes, "made")), outline(module)) << "seed " << seed;
    ASSERT_EQ(reseal_module(bytes), bytes) << "seed " << seed;
    ASSERT_TRUE(check_module_bytes(bytes)) << "seed " << seed;
  }
}

TEST(Property, AChangedModuleWithARightChecksumIsRefusedOrSound) {
  std::set<bool> outcomes;
  for (unsigned seed = 0; seed < 500; ++seed) {
    std::string bytes = encode_module(generate_module(seed));
    Dice dice(seed);
    char& changed = bytes[dice.below(bytes.size())];
    changed = static_cast<char>(dice.below(256));
    ASSERT_NO_THROW(outcomes.insert(check_module_bytes(reseal_module(bytes)))) << "seed " << seed;
  }
  EXPECT_EQ(outcomes.size(), 2U);
}

} // namespace
} // namespace ferrule::fuzzing
