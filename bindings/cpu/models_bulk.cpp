// Bulk and tensor copies between global memory and shared memory, and the making of tensor maps.
#include "abi/support/text.hpp"
#include "bindings/cpu/checker/checker.hpp"
#include "bindings/cpu/exchange.hpp"
#include "bindings/cpu/soft_float.hpp"
#include "bindings/cpu/tensor_map.hpp"
#include "frontends/ir/assembly.hpp"

namespace ferrule::cpu {
namespace {

using llvm::APFloat;
using llvm::Value;
using ptx::Site;
using u64 = std::uint64_t;

constexpr u64 bulk_align = 16;
constexpr u64 tile_align = 128;
constexpr u64 map_size = sizeof(TensorMap::descriptor);

Reduction reduce_floats(const Site& site, DataType type) {
  const auto combine = [rules = FloatRules(site, type), adds = site.has("add"), least = site.has("min")](u64 old,
                                                                                                         u64 given) {
    const APFloat left = rules.unpack(old);
    const APFloat right = rules.unpack(given);
    if (!adds) return rules.pack(least ? llvm::minimumnum(left, right) : llvm::maximumnum(left, right));
    const APFloat sum = left + right;
    // As with `red`, an f64 NaN passes through as it is.
    return sum.isNaN() && rules.bits == 64 ? nan_from({right, left}).bitcastToAPInt().getZExtValue() : rules.pack(sum);
  };
  return site.has("add") || site.has("min") || site.has("max") ? Reduction{type.bits / 8, combine} : Reduction{};
}

/// Its size is zero if the instruction has no meaning for that type.
Reduction reduction_of(const Site& site, std::optional<DataType> type) {
  using Combine = u64 (*)(u64, u64);
  static constexpr auto operations = std::to_array<std::pair<std::string_view, Combine>>({
      {"add", [](u64 a, u64 b) { return a + b; }},
      {"min", [](u64 a, u64 b) { return std::min(a, b); }},
      {"max", [](u64 a, u64 b) { return std::max(a, b); }},
      {"inc", [](u64 a, u64 b) { return a >= b ? 0 : a + 1; }},
      {"dec", [](u64 a, u64 b) { return a == 0 || a > b ? b : a - 1; }},
      {"and", [](u64 a, u64 b) { return a & b; }},
      {"or", [](u64 a, u64 b) { return a | b; }},
      {"xor", [](u64 a, u64 b) { return a ^ b; }},
  });
  if (type && FloatRules::knows(*type)) return reduce_floats(site, *type);
  const auto* operation = llvm::find_if(operations, [&](const auto& entry) { return site.has(entry.first); });
  if (!type || type->bits < 32 || operation == operations.end()) return {};
  // With their signs flipped, signed numbers compare as unsigned ones do.
  const u64 sign = type->is_signed() && (site.has("min") || site.has("max")) ? u64{1} << (type->bits - 1) : 0;
  return {type->bits / 8,
          [combine = operation->second, sign](u64 old, u64 given) { return combine(old ^ sign, given ^ sign) ^ sign; }};
}

/// What bulk and tensor copies have in common.
struct CopyInstruction {
  CopyInstruction(Site& site, HostMachine& machine)
      : point(machine.add_wait_point(site)), is_load(copies_into_shared(point.opcode)), reduces(site.has("reduce")) {
    const std::string_view noun = site.has("tensor") ? "tensor copy" : "bulk copy";
    // As with cp.async, a source in global memory is taken to be read at once.
    source = {.kind = AccessKind::Load,
              .align = 1,
              .queue = is_load ? Queue::None : Queue::BulkReads,
              .noun = noun,
              .location = point.location};
    map_read = destination = source;
    map_read.queue = Queue::None;
    destination.kind = reduces ? AccessKind::Update : AccessKind::Store;
    destination.queue = is_load ? Queue::BulkLoads : Queue::BulkWrites;
  }

  template <class Describe> [[noreturn]] void fail(ThreadState& thread, const Describe& describe) const {
    thread.block->fault([&] { return Note{point.location, concat("gave a ", source.noun, ' ', describe())}; });
  }

  /// `describe` lists the runs of the copy. A load adds its `bytes` to the mbarrier at `signalled`.
  void issue(ThreadState& thread, u64 signalled, u64 bytes, llvm::function_ref<void(BulkCopy&)> describe) const {
    Block& block = *thread.block;
    Mbarrier* mbarrier = is_load ? &find_mbarrier(thread, point, signalled) : nullptr;
    BulkCopy& copy = is_load ? mbarrier->enqueue_copy(static_cast<std::int64_t>(bytes)) : block.bulk_stores().start();
    describe(copy);
    block.note_progress();
    Checker* checker = block.checker();
    if (is_load || checker != nullptr) copy.read({thread, source});
    if (checker == nullptr) return copy.spoil();
    copy.write({thread, destination, is_load ? mbarrier->offset() : 0});
    if (is_load) checker->signal(thread, mbarrier->offset(), Queue::BulkLoads);
  }

  const WaitPoint& point;
  bool is_load;
  bool reduces;
  AccessSite map_read{};
  AccessSite source{};
  AccessSite destination{};
};

constexpr llvm::StringLiteral multicast = ".multicast::cluster";

bool has_model(const Site& site) {
  const auto [before, after] = llvm::StringRef(site.instruction().opcode).split(multicast);
  return operation_as_assembly((before + after).str()) != Operation::Unmodelled;
}

// cp.async.bulk [to], [from], bytes{, [mbarrier]}{, cache policy}
bool copy_bytes(Site& site, HostMachine& machine) {
  if (!has_model(site) || site.has(multicast.drop_front())) return false;
  const CopyInstruction self(site, machine);
  const Reduction reduction = self.reduces ? reduction_of(site, site.type()) : Reduction();
  if (self.reduces && (self.is_load || reduction.element_size == 0)) return false;
  const std::array<Value*, 4> operands = {
      site.address(site.operand(0), self.is_load ? Space::Shared : Space::Global),
      site.address(site.operand(1), self.is_load ? Space::Global : Space::Shared), site.read(2, DataType::untyped(32)),
      self.is_load ? site.address(site.operand(3), Space::Shared) : site.ir().getInt64(0)};
  const auto work = [self, reduction](ThreadState& thread, const Operands& in) {
    const u64 global = in[self.is_load ? 1 : 0];
    if (global == 0 || global % bulk_align != 0 || in[2] % bulk_align != 0)
      self.fail(thread, [&] {
        return concat(plural(in[2], "byte"), " at 0x", std::hex, global, ", but both must be multiples of 16");
      });
    thread.block->find_in_shared(in[self.is_load ? 0 : 1], in[2], bulk_align, self.point);
    self.issue(thread, in[3], in[2], [&](BulkCopy& copy) {
      copy.runs.push_back({in[0], in[1], static_cast<std::uint32_t>(in[2])});
      if (self.reduces) copy.reduction = &reduction;
    });
    return 0;
  };
  machine.call_waiting(site.ir(), work, operands);
  return true;
}

// cp.async.bulk.tensor [to], [map, {x, y}], [mbarrier]{, blocks}{, cache policy};  ... [map, {x, y}], [from]{, cache
// policy}
bool copy_box(Site& site, HostMachine& machine) {
  if (!has_model(site)) return false;
  const CopyInstruction self(site, machine);
  const ptx::Operand& tensor = site.operand(self.is_load ? 1 : 0);
  if (tensor.parts.size() != 2) return false;
  const bool is_multicast = site.has(multicast.drop_front());
  const llvm::ArrayRef<ptx::Operand> coordinates = registers_of(tensor.parts[1]);
  std::array<Reduction, tensor_elements.size()> reductions;
  for (const auto& [number, name] : llvm::enumerate(tensor_elements))
    reductions[number] = reduction_of(site, DataType::named(name));

  const auto work = [self, reductions, is_multicast, rank = coordinates.size()](ThreadState& thread, const u64* given,
                                                                                const Operands& in) {
    const auto map = MemoryPort(thread, self.map_read).read_as<HostTensorMap>(in[0]);
    if (!map.is_valid() || map.last_axis + 1 != rank || (self.reduces && reductions[map.elemtype].element_size == 0))
      self.fail(thread, [] { return "a tensor map that does not suit it, or of which the CPU device has no model"; });
    HostTensorMap::Coordinates corner{};
    std::transform(given, given + rank, corner.begin(), [](u64 bits) { return extend(bits, 32, true); });
    // A GPU stops at each of these.
    if (corner[0] * map.element_size() % bulk_align != 0)
      self.fail(thread,
                [&] { return concat("the innermost coordinate ", corner[0], ", which is no multiple of 16 bytes"); });
    if (const std::int64_t least = std::ranges::min(corner); !self.is_load && least < 0)
      self.fail(thread, [&] { return concat("the coordinate ", least, ", but only a load may have a negative one"); });
    const auto copy_to = [&](std::int64_t distance) {
      const u64 tile = thread.block->find_in_shared(in[1] + distance, map.tile_bytes(), tile_align, self.point);
      self.issue(thread, in[2] + distance, map.box_bytes(), [&](BulkCopy& copy) {
        map.describe_copy(copy, self.is_load, corner, thread.block->shared_start(), tile);
        if (self.reduces) copy.reduction = &reductions[map.elemtype];
      });
    };
    if (!is_multicast) return copy_to(0);
    for (u64 blocks = given[rank]; blocks != 0; blocks &= blocks - 1)
      copy_to(thread.block->distance_to_block(in[1], std::countr_zero(blocks), self.point));
  };
  const std::array<Value*, 4> others = {
      site.address(tensor, Space::Generic), site.address(site.operand(self.is_load ? 0 : 1), Space::Shared),
      self.is_load ? site.address(site.operand(2), Space::Shared) : site.ir().getInt64(0),
      is_multicast ? site.read(3, DataType::untyped(16)) : site.ir().getInt16(0)};
  return exchange(site, machine, coordinates, {}, 32, others, work);
}

bool commit(Site& site, HostMachine& machine) {
  machine.call_waiting(site.ir(), [](ThreadState& thread, const Operands&) {
    thread.block->bulk_stores().commit();
    if (Checker* checker = thread.block->checker())
      for (const Queue queue : {Queue::BulkReads, Queue::BulkWrites}) checker->commit(thread, queue);
    return 0;
  });
  return true;
}

bool wait(Site& site, HostMachine& machine) {
  machine.call_waiting(
      site.ir(), [left = site.operand(0).value, for_writes = !site.has("read")](ThreadState& thread, const Operands&) {
        thread.block->bulk_stores().wait_until_read(left);
        if (for_writes) thread.block->bulk_stores().wait_until_written(left);
        if (Checker* checker = thread.block->checker()) {
          checker->wait(thread, Queue::BulkReads, left);
          if (for_writes) checker->wait(thread, Queue::BulkWrites, left);
        }
        return 0;
      });
  return true;
}

// tensormap.replace.tile.box_dim [map], axis, value;  tensormap.replace.tile.rank [map], value
bool replace_field(Site& site) {
  struct Field {
    std::string_view name;
    std::size_t offset;
    unsigned bits = 32;
    std::size_t count = 1;
  };
  static constexpr auto fields = std::to_array<Field>({
      {"global_address", offsetof(HostTensorMap, global_address), 64},
      {"global_stride", offsetof(HostTensorMap, global_stride), 64, max_tensor_map_rank - 1},
      {"global_dim", offsetof(HostTensorMap, global_dim), 32, max_tensor_map_rank},
      {"box_dim", offsetof(HostTensorMap, box_dim), 32, max_tensor_map_rank},
      {"element_stride", offsetof(HostTensorMap, element_stride), 32, max_tensor_map_rank},
      {"rank", offsetof(HostTensorMap, last_axis)},
      {"elemtype", offsetof(HostTensorMap, elemtype)},
      {"interleave_layout", offsetof(HostTensorMap, interleave_layout)},
      {"swizzle_mode", offsetof(HostTensorMap, swizzle_mode)},
      {"fill_mode", offsetof(HostTensorMap, fill_mode)},
  });
  const auto* field = llvm::find_if(fields, [&](const Field& each) { return site.has(each.name); });
  if (field == fields.end()) return false;
  const u64 axis = field->count > 1 ? site.operand(1).value : 0;
  if (axis >= field->count) return false;
  llvm::IRBuilder<>& ir = site.ir();
  Value* map = site.address(site.operand(0), site.space());
  ir.CreateStore(site.read(site.operand_count() - 1, DataType::untyped(field->bits)),
                 ir.CreatePtrAdd(map, ir.getInt64(field->offset + axis * field->bits / 8)));
  return true;
}

// tensormap.cp_fenceproxy [to], [from], 128
bool publish_map(Site& site, HostMachine& machine) {
  const WaitPoint& point = machine.add_warp_barrier(site);
  const AccessSite load{.kind = AccessKind::Load, .align = bulk_align, .location = point.location};
  const AccessSite store{.kind = AccessKind::Store, .align = bulk_align, .location = point.location};
  const auto work = [&point, load, store](ThreadState& thread, const Operands& in) {
    thread.block->meet(point, all_lanes, {});
    if (thread.index % warp_size == 0)
      MemoryPort(thread, store)
          .write_as(in[0], MemoryPort(thread, load).read_as<std::array<std::byte, map_size>>(in[1]));
    return thread.block->meet(point, all_lanes, {});
  };
  machine.call_waiting(site.ir(), work,
                       {site.address(site.operand(0), Space::Global), site.address(site.operand(1), Space::Shared)});
  return true;
}

bool edit_map(Site& site, HostMachine& machine) {
  return site.has("replace") ? replace_field(site) : site.has("cp_fenceproxy") && publish_map(site, machine);
}

constexpr auto models = std::to_array<HostModel>({
    {"cp.async.bulk", copy_bytes, "*"},
    {"cp.reduce.async.bulk", copy_bytes, "*"},
    {"cp.async.bulk.tensor", copy_box, "*"},
    {"cp.reduce.async.bulk.tensor", copy_box, "*"},
    {"cp.async.bulk.commit_group", commit, "*"},
    {"cp.async.bulk.wait_group", wait, "*"},
    {"tensormap", edit_map, "*"},
});

} // namespace

std::span<const HostModel> bulk_models() { return models; }

} // namespace ferrule::cpu
