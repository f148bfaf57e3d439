// The instructions of mbarriers. The block keeps their state, and their eight bytes hold only a mark that they are in
// use. To a checked launch, `init` stores that mark and each use loads it, so it finds a use that races with `init`.
// It is not shown `inval`, which `cuda::pipeline` orders after the other lanes' uses only by a shuffle.
#include "abi/support/text.hpp"
#include "bindings/cpu/checker/checker.hpp"
#include "bindings/cpu/host_machine.hpp"

namespace ferrule::cpu {
namespace {

using llvm::Value;
using ptx::Site;
using u64 = std::uint64_t;

constexpr u64 mark = 0x7fd6'7fd5'7fd4'7fd3;

struct Instruction {
  const WaitPoint& point;
  AccessSite access;

  template <class Describe> [[noreturn]] void fail(ThreadState& thread, const Describe& describe) const {
    thread.block->fault([&] { return Note{point.location, describe()}; });
  }

  void load_mark(ThreadState& thread, u64 address) const {
    if (MemoryPort(thread, access).read_as<u64>(address) != mark)
      fail(thread, [] { return "used an mbarrier that has been overwritten"; });
  }

  /// For an operation that changes it.
  Mbarrier& open(ThreadState& thread, u64 address) const {
    Mbarrier& mbarrier = find_mbarrier(thread, point, address);
    load_mark(thread, address);
    thread.block->note_progress();
    return mbarrier;
  }

  void make_room(ThreadState& thread, Mbarrier& mbarrier, std::int64_t arrivals) const {
    if (!mbarrier.admits(arrivals))
      fail(thread, [&] { return "arrived more often than its count allows: " + mbarrier.describe(); });
  }

  void check_end_of_phase(ThreadState& thread, const Mbarrier& mbarrier) const {
    if (thread.block->checker() != nullptr && mbarrier.has_ended_early())
      fail(thread, [&] {
        return concat("copies more bytes than the mbarrier at byte ", mbarrier.offset(),
                      " of shared memory expects, so its phase ends too soon");
      });
  }
};

using Work = std::function<u64(const Instruction&, ThreadState&, const Operands&)>;

/// `work` gets the address in operand `index`, and then `others`.
Value* operate(Site& site, HostMachine& machine, std::size_t index, llvm::ArrayRef<Value*> others, Work work) {
  const WaitPoint& point = machine.add_wait_point(site);
  const bool stores = site.has("init");
  const Instruction instruction{point,
                                {.kind = stores ? AccessKind::Store : AccessKind::Load,
                                 .align = sizeof(mark),
                                 .noun = stores ? site.info().name : "use of the mbarrier",
                                 .location = point.location}};
  llvm::SmallVector<Value*, 3> operands = {site.address(site.operand(index), site.space())};
  llvm::append_range(operands, others);
  return machine.call_waiting(
      site.ir(),
      [instruction, work = std::move(work)](ThreadState& thread, const Operands& in) {
        return work(instruction, thread, in);
      },
      operands);
}

Value* read_count(Site& site, std::size_t index) { return site.read(index, DataType::untyped(32)); }

bool initialise(Site& site, HostMachine& machine) {
  operate(site, machine, 0, read_count(site, 1), [](const Instruction& self, ThreadState& thread, const Operands& in) {
    Block& block = *thread.block;
    const std::uint32_t offset = block.find_in_shared(in[0], sizeof(mark), sizeof(mark), self.point);
    const auto count = static_cast<std::int64_t>(in[1]);
    if (count == 0 || count > Mbarrier::max_count)
      self.fail(thread, [&] { return concat("gave an mbarrier the count ", count); });
    MemoryPort(thread, self.access).write_as(in[0], mark);
    block.mbarriers().insert_or_assign(offset, Mbarrier(offset, count, block.checker()));
    return 0;
  });
  return true;
}

bool invalidate(Site& site, HostMachine& machine) {
  operate(site, machine, 0, {}, [](const Instruction& self, ThreadState& thread, const Operands& in) {
    thread.block->mbarriers().erase(thread.block->find_in_shared(in[0], sizeof(mark), sizeof(mark), self.point));
    return 0;
  });
  return true;
}

// mbarrier.arrive state, [a]{, arrivals};  mbarrier.arrive.expect_tx state, [a], bytes
bool arrive(Site& site, HostMachine& machine) {
  const bool expects = site.has("expect_tx");
  Value* arrivals = site.operand_count() > 2 && !expects ? read_count(site, 2) : site.ir().getInt32(1);
  Value* bytes = expects ? read_count(site, 2) : site.ir().getInt32(0);
  const auto work = [drops = site.has("arrive_drop")](const Instruction& self, ThreadState& thread,
                                                      const Operands& in) {
    Mbarrier& mbarrier = self.open(thread, in[0]);
    const auto count = static_cast<std::int64_t>(in[1]);
    self.make_room(thread, mbarrier, count);
    if (Checker* checker = thread.block->checker()) checker->signal(thread, mbarrier.offset());
    const u64 state = mbarrier.state();
    mbarrier.expect(static_cast<std::int64_t>(in[2]));
    if (drops) mbarrier.drop(count);
    mbarrier.arrive(count);
    self.check_end_of_phase(thread, mbarrier);
    return state;
  };
  return site.write(0, operate(site, machine, 1, {arrivals, bytes}, work));
}

/// `expect_tx` and `complete_tx`.
bool count_bytes(Site& site, HostMachine& machine) {
  operate(site, machine, 0, read_count(site, 1),
          [sign = site.has("expect_tx") ? 1 : -1](const Instruction& self, ThreadState& thread, const Operands& in) {
            self.open(thread, in[0]).expect(sign * static_cast<std::int64_t>(in[1]));
            return 0;
          });
  return true;
}

bool arrive_after_copies(Site& site, HostMachine& machine) {
  operate(site, machine, 0, {},
          [is_counted = site.has("noinc")](const Instruction& self, ThreadState& thread, const Operands& in) {
            Mbarrier& mbarrier = self.open(thread, in[0]);
            if (is_counted) self.make_room(thread, mbarrier, 1);
            if (Checker* checker = thread.block->checker()) checker->signal(thread, mbarrier.offset(), Queue::Copies);
            mbarrier.enqueue_arrival(thread.block->copies(), is_counted);
            return 0;
          });
  return true;
}

// mbarrier.try_wait p, [a], state{, time limit};  mbarrier.try_wait.parity p, [a], parity{, time limit}
bool test(Site& site, HostMachine& machine) {
  const auto work = [](const Instruction& self, ThreadState& thread, const Operands& in) -> u64 {
    Mbarrier& mbarrier = find_mbarrier(thread, self.point, in[0]);
    if (!mbarrier.has_ended(in[1] % 2)) {
      thread.block->poll(self.point, mbarrier.offset());
      return 0;
    }
    self.load_mark(thread, in[0]);
    self.check_end_of_phase(thread, mbarrier);
    if (Checker* checker = thread.block->checker()) checker->observe_phase(thread, mbarrier.offset());
    return 1;
  };
  Value* phase = site.read(2, DataType::untyped(site.has("parity") ? 32 : 64));
  return site.write(0, site.ir().CreateIsNotNull(operate(site, machine, 1, phase, work)));
}

/// Those that have no row of their own in the instruction table.
bool other(Site& site, HostMachine& machine) {
  if (site.has("arrive_drop")) return arrive(site, machine);
  if (site.has("complete_tx")) return count_bytes(site, machine);
  return site.has("pending_count") && site.write(0, ptx::extract_bits(site.ir(), site.read(1), 32, 32));
}

constexpr auto models = std::to_array<HostModel>({
    {"mbarrier.init", initialise, "*"},
    {"mbarrier.inval", invalidate, "*"},
    {"mbarrier.arrive", arrive, "*"},
    {"mbarrier.expect_tx", count_bytes, "*"},
    {"mbarrier.test_wait", test, "*"},
    {"mbarrier.try_wait", test, "*"},
    {"mbarrier", other, "*"},
    {"cp.async.mbarrier.arrive", arrive_after_copies, "*"},
});

} // namespace

Mbarrier& find_mbarrier(ThreadState& thread, const WaitPoint& point, u64 address) {
  Block& block = *thread.block;
  const std::uint32_t offset = block.find_in_shared(address, sizeof(mark), sizeof(mark), point);
  const auto found = block.mbarriers().find(offset);
  if (found != block.mbarriers().end()) return found->second;
  block.fault([&] {
    return Note{point.location,
                concat("used an mbarrier at byte ", offset, " of shared memory that is not initialised")};
  });
}

std::span<const HostModel> mbarrier_models() { return models; }

} // namespace ferrule::cpu
