// What only a program that goes on after a fault can see. FERRULE_TEST_DEVICE chooses the device.
#include "abi/files.hpp"
#include "abi/installation.hpp"
#include "bindings/runtime/loaded_module.hpp"

#include <gmock/gmock.h>
#include <spawn.h>
#include <sys/wait.h>

namespace ferrule {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::string_view source = R"(
FERRULE_KERNEL(block(32)) void poke(Disjoint<int, per_thread(whole)> y, Atomic<int> counts, int index) {
  const auto all = y.mine();
  if (all) all[index] = 7 + all[index];
  sync_block();
  if (all) counts[index] += 1, all[0] = all[index] + 100;
})";

Module link_source() {
  const TemporaryFolder folder;
  std::vector<std::string> command = {installation_prefix() / "bin/ferrule", "link", folder.path() / "k.simt.cpp", "-o",
                                      folder.path() / "k.fer"};
  write_file(command[2], source);
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(), [](std::string& word) { return word.data(); });
  if (pid_t child = 0; posix_spawn(&child, arguments[0], nullptr, nullptr, arguments.data(), environ) == 0)
    waitpid(child, nullptr, 0);
  return read_module(command.back());
}

class LinkedFaults : public testing::Test {
protected:
  LinkedFaults() { device_->upload(memory_.address(), words_.data(), sizeof(words_)); }

  /// The two arrays are words 1 and 2, and 5 and 6.
  void poke(int index) {
    const auto array = [&](int word) {
      return ArrayArgument::dense(memory_.address() + 4 * word, Type::of(Scalar::I32), {2});
    };
    module_.launch("poke", std::vector<Argument>{array(1), array(5), Integer{index}});
  }

  const std::array<int, 8>& words() {
    device_->download(words_.data(), memory_.address(), sizeof(words_));
    return words_;
  }

  void synchronize() { module_.synchronize(); }

private:
  static const char* device_name() {
    const char* name = std::getenv("FERRULE_TEST_DEVICE");
    return name != nullptr ? name : "cpu";
  }

  std::unique_ptr<Device> device_ = open_device(device_name());
  LoadedModule module_{link_source(), *device_};
  std::array<int, 8> words_ = {1, 1, 1, 1, 1, 1, 1, 1};
  Buffer memory_{*device_, sizeof(words_)};
};

TEST_F(LinkedFaults, AFailedAccessTouchesNothingAndALoadGivesZero) {
  for (const int index : {2, -1}) {
    poke(index);
    EXPECT_THAT([&] { synchronize(); }, ThrowsMessage<Error>(HasSubstr("k.simt.cpp:4:")));
    EXPECT_THAT(words(), ElementsAre(1, 100, 1, 1, 1, 1, 1, 1));
  }
}

TEST_F(LinkedFaults, TheDeviceStaysUsableAndAFaultIsRaisedOnce) {
  poke(5);
  EXPECT_THAT([&] { synchronize(); },
              ThrowsMessage<Error>(HasSubstr("'poke' faulted: index 5 is out of bounds for extent 2")));
  poke(1);
  synchronize();
  EXPECT_THAT(words(), ElementsAre(1, 108, 8, 1, 1, 1, 2, 1));
}

TEST_F(LinkedFaults, TheNextLaunchRaisesAFaultAndDoesNotRun) {
  poke(9);
  words();
  EXPECT_THAT([&] { poke(1); }, ThrowsMessage<Error>(HasSubstr("index 9")));
  EXPECT_THAT(words(), ElementsAre(1, 100, 1, 1, 1, 1, 1, 1));
}

} // namespace
} // namespace ferrule
