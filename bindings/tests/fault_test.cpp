// What only a program that goes on after a fault can see. FERRULE_TEST_DEVICE chooses the device.
#include "bindings/tests/linked.hpp"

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

class LinkedFaults : public testing::Test {
protected:
  /// The two arrays are words 1 and 2, and 5 and 6.
  void poke(int index) { poke_(stream_, memory_.view().subview(1, 2), memory_.view().subview(5, 2), index); }

  /// Unlike Buffer::to_vector, it leaves a fault to be raised later: a copy to pageable memory ends before it returns.
  std::vector<int> words() {
    std::vector<int> copied(memory_.size());
    copy(stream_, copied, memory_);
    return copied;
  }

  void synchronize() { stream_.synchronize(); }

private:
  Stream stream_{test_device()};
  Kernel poke_ = link_source("k.simt.cpp", source).kernel("poke");
  Buffer<int> memory_{stream_, std::vector<int>(8, 1)};
};

TEST_F(LinkedFaults, AFailedAccessTouchesNothingAndALoadGivesZero) {
  for (const int index : {2, -1}) {
    EXPECT_THAT(
        [&] {
          poke(index);
          synchronize();
        },
        ThrowsMessage<Fault>(HasSubstr("k.simt.cpp:4:")));
    EXPECT_THAT(words(), ElementsAre(1, 100, 1, 1, 1, 1, 1, 1));
  }
}

TEST_F(LinkedFaults, TheDeviceStaysUsableAndAFaultIsRaisedOnce) {
  EXPECT_THAT(
      [&] {
        poke(5);
        synchronize();
      },
      ThrowsMessage<Fault>(HasSubstr("'poke' faulted: index 5 is out of bounds for extent 2")));
  poke(1);
  synchronize();
  EXPECT_THAT(words(), ElementsAre(1, 108, 8, 1, 1, 1, 2, 1));
}

TEST_F(LinkedFaults, ALaunchRaisesItsOwnFaultOrOnAGpuTheNextOneDoesAndDoesNotRun) {
  const bool is_late = !test_device().is_cpu();
  if (is_late) {
    poke(9);
    words();
  }
  EXPECT_THAT([&] { poke(is_late ? 1 : 9); }, ThrowsMessage<Fault>(HasSubstr("index 9")));
  EXPECT_THAT(words(), ElementsAre(1, 100, 1, 1, 1, 1, 1, 1));
}

} // namespace
} // namespace ferrule
