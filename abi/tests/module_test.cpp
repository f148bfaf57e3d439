#include "abi/module.hpp"
#include "abi/module_json.hpp"

#include <gmock/gmock.h>

namespace ferrule {
namespace {

Module example() {
  Body body{{90, 'a'}, parse_contracts("kernel k(x: read f32[n])\n  grid n", {}).front(), "PTX", {"k.ptx", 3, 4}};
  body.verdicts[Property::Access] = Verdict::proved();
  body.verdicts[Property::Races] = Verdict::trusted("why", {"k.cu", 1, 2});
  body.entry = "_Z1kPf";
  return {{{"k", {body}}}, {{{90, 'a'}, "ptx", std::string("\0cubin", 6)}}};
}

TEST(ModuleFile, KeepsEverything) {
  const std::string bytes = encode_module(example());
  const Module module = decode_module(bytes, "app.fer");
  EXPECT_EQ(encode_module(module), bytes);
  const Body& body = *module.kernel("k").front();
  EXPECT_EQ(to_string(body.architecture), "sm_90a");
  EXPECT_EQ(to_string(body.verdicts[Property::Races].location), "k.cu:1:2");
  EXPECT_EQ(module.images.front().cubin.size(), 6U);
}

TEST(ModuleFile, RefusesEveryTruncationAndEveryChangedByte) {
  const std::string bytes = encode_module(example());
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    std::string changed = bytes;
    changed[at] ^= 0x10;
    EXPECT_THROW(decode_module(changed, "app.fer"), Error) << at;
    EXPECT_THROW(decode_module(bytes.substr(0, at), "app.fer"), Error) << at;
  }
}

TEST(ModuleFile, NamesBothVersions) {
  std::string bytes = encode_module(example());
  bytes[8] = 9;
  EXPECT_THAT(
      [&] { decode_module(bytes, "app.fer"); },
      testing::ThrowsMessage<Error>(testing::HasSubstr("format version 9, and this Ferrule reads versions 1 to 2")));
}

TEST(ModuleJson, KeepsItsKeysInOrderAndReplacesBytesThatAreNotUtf8) {
  Module module = example();
  module.functions.front().bodies.front().location.file = "\"caf\xe9\"\n.ptx";
  EXPECT_THAT(to_json(module),
              testing::StartsWith(R"({"format":2,"functions":[{"name":"k","kind":"kernel","bodies":[{)"
                                  R"("architecture":"sm_90a","language":"PTX","location":{"file":"\"caf)"
                                  "\ufffd"
                                  R"(\"\n.ptx","line":3,"column":4},"contract":)"));
}

TEST(Architecture, PortableSharedMemoryIsThatOfTheSmallestGpuThatRunsItsCode) {
  EXPECT_EQ(Architecture{75}.portable_shared(), 64U << 10);
  EXPECT_EQ(Architecture{80}.portable_shared(), 99U << 10);
  EXPECT_EQ(Architecture{100}.portable_shared(), 99U << 10);
  EXPECT_EQ((Architecture{100, 'f'}.portable_shared()), 227U << 10);
}

TEST(Architecture, RunsWhereNvidiaSaysItDoes) {
  EXPECT_TRUE(Architecture{80}.cubin_runs_on({86}));
  EXPECT_FALSE(Architecture{80}.cubin_runs_on({90}));
  EXPECT_TRUE(Architecture{80}.ptx_runs_on({90}));
  EXPECT_FALSE((Architecture{90, 'a'}.ptx_runs_on({100})));
  EXPECT_TRUE((Architecture{100, 'f'}.ptx_runs_on({103})));
  EXPECT_FALSE((Architecture{100, 'f'}.ptx_runs_on({101})));
}

} // namespace
} // namespace ferrule
