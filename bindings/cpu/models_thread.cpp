// Barriers, warp operations, clusters, and the ways in which a thread ends.
#include "bindings/cpu/host_machine.hpp"
#include "frontends/ir/target.hpp"

namespace ferrule::cpu {
namespace {

using llvm::Value;
using ptx::Site;
using u64 = std::uint64_t;

Value* read_word(Site& site, std::size_t index) { return site.read(index, DataType::untyped(32)); }

/// The lanes in the last operand meet, each bringing `operands`.
Value* meet(Site& site, HostMachine& machine, llvm::SmallVector<Value*, 4> operands,
            decltype(WaitPoint::result) result) {
  WaitPoint& point = machine.add_wait_point(site);
  point.result = std::move(result);
  point.orders_lanes = site.info().operation == Operation::WarpBarrier;
  operands.resize(3, site.ir().getInt32(0));
  operands.push_back(read_word(site, std::max<std::size_t>(site.operand_count(), 1) - 1));
  return machine.call_waiting(
      site.ir(),
      [&point](ThreadState& thread, const Operands& in) {
        return thread.block->meet(point, static_cast<std::uint32_t>(in[3]), in);
      },
      operands);
}

/// The low 32 bits go to the destination, and the next one to the predicate that may be paired with it.
bool write_with_flag(Site& site, Value* result) {
  const ptx::Operand& destination = site.operand(0);
  Value* word = ptx::extract_bits(site.ir(), result, 0, 32);
  if (destination.kind != ptx::Operand::Kind::Pair) return site.write(destination, word);
  return site.write(destination.parts[0], word) &&
         site.write(destination.parts[1], ptx::extract_bits(site.ir(), result, 32, 1));
}

template <class Test> u64 lanes_where(const Meeting& meeting, Test test) {
  u64 lanes = 0;
  for (unsigned lane = 0; lane < warp_size; ++lane)
    if (meeting.has(lane) && test(meeting.operands[lane][0])) lanes |= u64{1} << lane;
  return lanes;
}

bool shuffle(Site& site, HostMachine& machine) {
  site.expect_operands(5);
  const auto result = [up = site.has("up"), down = site.has("down"),
                       butterfly = site.has("bfly")](const Meeting& meeting, unsigned own) {
    const Operands& in = meeting.operands[own];
    const int lane = static_cast<int>(own);
    const int distance = static_cast<int>(in[1] & 31);
    const int segment = static_cast<int>(in[2] >> 8 & 31);
    const int limit = (lane & segment) | (static_cast<int>(in[2] & 31) & ~segment);
    int source = (lane & segment) | (distance & ~segment);
    if (up) source = lane - distance;
    if (down) source = lane + distance;
    if (butterfly) source = lane ^ distance;
    const bool in_range = up ? source >= limit : source <= limit;
    return meeting.operands[in_range && meeting.has(source) ? source : lane][0] | static_cast<u64>(in_range) << 32;
  };
  return write_with_flag(site,
                         meet(site, machine, {read_word(site, 1), read_word(site, 2), read_word(site, 3)}, result));
}

bool vote(Site& site, HostMachine& machine) {
  const auto result = [all = site.has("all"), uniform = site.has("uni")](const Meeting& meeting, unsigned) -> u64 {
    const u64 yes = lanes_where(meeting, [](u64 value) { return value != 0; });
    return all || uniform ? static_cast<u64>(yes == meeting.mask || (uniform && yes == 0)) : yes;
  };
  Value* outcome = meet(site, machine, {site.read(1, DataType::untyped(1))}, result);
  return site.has("ballot") ? write_with_flag(site, outcome) : site.write(0, site.ir().CreateIsNotNull(outcome));
}

bool match(Site& site, HostMachine& machine) {
  const auto result = [all = site.has("all")](const Meeting& meeting, unsigned lane) -> u64 {
    const u64 same = lanes_where(meeting, [&](u64 value) { return value == meeting.operands[lane][0]; });
    if (!all) return same;
    return same == meeting.mask ? same | u64{1} << 32 : 0;
  };
  return write_with_flag(site, meet(site, machine, {site.read_bits(1, site.type())}, result));
}

bool reduce(Site& site, HostMachine& machine) {
  using Combine = std::int64_t (*)(std::int64_t, std::int64_t);
  static constexpr auto operations = std::to_array<std::pair<std::string_view, Combine>>({
      {"add", [](std::int64_t a, std::int64_t b) { return a + b; }},
      {"min", [](std::int64_t a, std::int64_t b) { return std::min(a, b); }},
      {"max", [](std::int64_t a, std::int64_t b) { return std::max(a, b); }},
      {"and", [](std::int64_t a, std::int64_t b) { return a & b; }},
      {"or", [](std::int64_t a, std::int64_t b) { return a | b; }},
      {"xor", [](std::int64_t a, std::int64_t b) { return a ^ b; }},
  });
  const auto* operation = llvm::find_if(operations, [&](const auto& entry) { return site.has(entry.first); });
  if (operation == operations.end() || !site.type().is_integer()) return false;
  const auto result = [combine = operation->second, is_signed = site.type().is_signed()](const Meeting& meeting,
                                                                                         unsigned own) -> u64 {
    std::int64_t total = extend(meeting.operands[own][0], 32, is_signed);
    for (unsigned lane = 0; lane < warp_size; ++lane)
      if (meeting.has(lane) && lane != own) total = combine(total, extend(meeting.operands[lane][0], 32, is_signed));
    return total;
  };
  return write_with_flag(site, meet(site, machine, {read_word(site, 1)}, result));
}

/// The ISA promises only that it is always the same lane.
bool elect(Site& site, HostMachine& machine) {
  const auto result = [](const Meeting& meeting, unsigned own) -> u64 {
    const unsigned lowest = std::countr_zero(meeting.mask);
    return lowest | static_cast<u64>(own == lowest) << 32;
  };
  return write_with_flag(site, meet(site, machine, {}, result));
}

bool synchronize_warp(Site& site, HostMachine& machine) {
  meet(site, machine, {}, [](const Meeting&, unsigned) { return 0; });
  return true;
}

bool active_mask(Site& site, HostMachine& machine) {
  const WaitPoint& point = machine.add_wait_point(site);
  return write_with_flag(site, machine.call_waiting(site.ir(), [&point](ThreadState& thread, const Operands&) {
    return thread.block->active_mask(point);
  }));
}

// bar.sync a{, b};  bar.arrive a, b;  bar.red.popc d, a{, b}, p
bool barrier(Site& site, HostMachine& machine) {
  llvm::IRBuilder<>& ir = site.ir();
  const bool reduces = site.has("red");
  const std::size_t first = reduces ? 1 : 0;
  const bool has_count = site.operand_count() == (reduces ? 4 : 2);
  const std::array<Value*, 3> operands = {
      read_word(site, first), has_count ? read_word(site, first + 1) : ir.getInt32(0),
      reduces ? site.read(site.operand_count() - 1, DataType::untyped(1)) : ir.getFalse()};
  const WaitPoint& point = machine.add_wait_point(site);
  Value* result = machine.call_waiting(
      ir,
      [&point, waits = !site.has("arrive"), all = site.has("and")](ThreadState& thread, const Operands& in) -> u64 {
        const Block::Votes votes = thread.block->arrive(point, static_cast<std::uint32_t>(in[0]),
                                                        static_cast<std::uint32_t>(in[1]), waits, in[2] != 0);
        return all ? static_cast<u64>(votes.yes == votes.all) : votes.yes;
      },
      operands);
  return !reduces ||
         site.write(0, site.has("popc") ? ir.CreateTrunc(result, ir.getInt32Ty()) : ir.CreateIsNotNull(result));
}

/// An arrival always releases, even if it says `.relaxed`.
bool cluster_barrier(Site& site, HostMachine& machine) {
  const WaitPoint& point = machine.add_wait_point(site);
  machine.call_waiting(site.ir(), [&point, waits = site.has("wait")](ThreadState& thread, const Operands&) {
    if (waits)
      thread.block->wait_for_cluster(point);
    else
      thread.block->arrive_in_cluster();
    return 0;
  });
  return true;
}

// mapa d, a, rank. A shared address counts from the start of the block's own memory, so another block's may be
// negative.
bool map_address(Site& site, HostMachine& machine) {
  llvm::IRBuilder<>& ir = site.ir();
  const WaitPoint& point = machine.add_wait_point(site);
  Value* given = site.read_bits(1, site.type());
  Value* distance = machine.call_waiting(
      ir,
      [&point](ThreadState& thread, const Operands& in) {
        return thread.block->distance_to_block(in[0], static_cast<std::uint32_t>(in[1]), point);
      },
      {ir.CreateIntToPtr(given, ir.getPtrTy(static_cast<unsigned>(site.space()))), read_word(site, 2)});
  return site.write(0, ir.CreateAdd(given, ir.CreateTrunc(distance, given->getType())));
}

bool end_block(Site& site) {
  site.ir().CreateUnreachable();
  site.frame().start_block();
  return true;
}

bool exit_thread(Site& site, HostMachine& machine) {
  if (is_kernel(site.frame().function())) return false;
  machine.call_waiting(site.ir(), [](ThreadState& thread, const Operands&) -> u64 { thread.block->exit_thread(); });
  return end_block(site);
}

bool trap(Site& site, HostMachine& machine) {
  machine.call(site.ir(), [location = current_location(site.ir())](ThreadState& thread, const Operands&) -> u64 {
    thread.block->fault([&] { return Note{location, "trapped"}; });
  });
  return end_block(site);
}

constexpr std::string_view barrier_modifiers = "cta sync arrive red aligned popc and or";
constexpr std::string_view bar_modifiers = "cta sync arrive red popc and or";

constexpr auto models = std::to_array<HostModel>({
    {"shfl.sync", shuffle, "sync up down bfly idx"},
    {"vote.sync", vote, "sync all any uni ballot"},
    {"match", match, "sync all any"},
    {"redux.sync", reduce, "sync add min max and or xor"},
    {"elect.sync", elect, "sync"},
    {"bar.warp.sync", synchronize_warp, "warp sync"},
    {"activemask", active_mask},
    {"bar", barrier, bar_modifiers},
    {"barrier", barrier, barrier_modifiers},
    {"bar.red", barrier, bar_modifiers},
    {"bar.cta.red", barrier, bar_modifiers},
    {"barrier.red", barrier, barrier_modifiers},
    {"barrier.cta.red", barrier, barrier_modifiers},
    {"barrier.cluster", cluster_barrier, "*"},
    {"mapa", map_address, "*"},
    {"exit", exit_thread},
    {"trap", trap},
    {"brkpt", trap},
});

} // namespace

std::span<const HostModel> thread_models() { return models; }

} // namespace ferrule::cpu
