// Ordered and hinted accesses, asynchronous copies, atomics and fences. Every order is strengthened to sequential
// consistency, but a checked launch is told the order and scope that the instruction states.
#include "abi/support/text.hpp"
#include "bindings/cpu/checker/checker.hpp"
#include "bindings/cpu/instrumentation.hpp"
#include "bindings/cpu/soft_float.hpp"
#include "frontends/ptx/models.hpp"

#include <llvm/Analysis/ValueTracking.h>

namespace ferrule::cpu {
namespace {

using llvm::AtomicRMWInst;
using llvm::Value;
using ptx::Site;

constexpr auto ordering = llvm::AtomicOrdering::SequentiallyConsistent;

/// Lets the block's other threads run: this one may be waiting for them in a loop, or count on moving in step with
/// them.
bool yield(Site& site, HostMachine& machine) {
  machine.call_waiting(site.ir(), [](ThreadState& thread, const Operands&) {
    thread.block->yield();
    return 0;
  });
  return true;
}

bool sleep(Site& site, HostMachine& machine) {
  machine.call_waiting(site.ir(), [](ThreadState& thread, const Operands&) {
    thread.block->sleep();
    return 0;
  });
  return true;
}

Ordering stated_ordering(const Site& site) {
  const bool is_fence = site.name() == "membar" || site.name() == "fence";
  const bool does_both = site.has("acq_rel") || (is_fence && !site.has("acquire") && !site.has("release"));
  return {.scope = site.has("cta") ? Scope::Block : Scope::Device,
          .acquires = does_both || site.has("acquire"),
          .releases = does_both || site.has("release")};
}

bool fence(Site& site, HostMachine& machine) {
  site.ir().CreateFence(ordering);
  if (!machine.is_checked) return true;
  // A proxy fence orders one thread's ways of reaching memory, not two threads.
  if (site.has("proxy") && site.has("async") && !site.has("global"))
    machine.call(site.ir(), [](ThreadState& thread, const Operands&) {
      thread.block->checker()->fence_async_proxy(thread);
      return 0;
    });
  if (site.has("proxy") || site.has("mbarrier_init")) return true;
  machine.call(site.ir(), [stated = stated_ordering(site)](ThreadState& thread, const Operands&) {
    thread.block->checker()->fence(thread, stated);
    return 0;
  });
  return true;
}

bool ignore(Site& /*site*/, HostMachine& /*machine*/) { return true; }

/// A checked launch takes the ordered load or store that was just lifted, after a fence, for an atomic.
void mark_as_atomic(Site& site) {
  for (llvm::Instruction* made = &site.ir().GetInsertBlock()->back();
       made != nullptr && !llvm::isa<llvm::FenceInst>(made); made = made->getPrevNode()) {
    // The registers that it names are still variables.
    const Value* address = llvm::getLoadStorePointerOperand(made);
    if (address == nullptr || llvm::isa<llvm::AllocaInst>(llvm::getUnderlyingObject(address))) continue;
    if (auto* load = llvm::dyn_cast<llvm::LoadInst>(made)) load->setVolatile(true);
    if (auto* store = llvm::dyn_cast<llvm::StoreInst>(made)) store->setVolatile(true);
    attach_ordering(*made, stated_ordering(site));
  }
}

bool access(Site& site, HostMachine& machine) {
  const auto is_ordering = [&](std::string_view name) { return site.has(name); };
  const bool ordered = llvm::any_of(std::array{"volatile", "relaxed", "acquire", "release", "cv"}, is_ordering);
  if (ordered) yield(site, machine);
  if (ordered) site.ir().CreateFence(ordering);
  const bool lifted = site.name() == "st" ? ptx::models::store(site) : ptx::models::load(site);
  if (!ordered || !lifted) return lifted;
  if (machine.is_checked) mark_as_atomic(site);
  site.ir().CreateFence(ordering);
  return true;
}

/// The adder in front of global memory flushes f32 subnormals, and leaves a signalling f64 NaN as it is.
std::uint64_t add_lane(FloatRules rules, bool is_global, std::uint64_t old, std::uint64_t addend) {
  rules.flushes = is_global && rules.bits == 32;
  const llvm::APFloat left = rules.unpack(old);
  const llvm::APFloat right = rules.unpack(addend);
  const llvm::APFloat sum = left + right;
  if (!sum.isNaN() || rules.bits < 64) return rules.pack(sum);
  return is_global ? nan_from({right, left}).bitcastToAPInt().getZExtValue() : rules.pack(nan_from({left, right}));
}

template <class Word>
std::uint64_t add_floats(std::uint64_t address, std::uint64_t addend, const FloatRules& rules, bool is_global) {
  const std::atomic_ref<Word> cell(*reinterpret_cast<Word*>(address));
  Word old = cell.load();
  std::uint64_t sum = 0;
  do {
    sum = 0;
    for (unsigned shift = 0; shift < 8 * sizeof(Word); shift += rules.bits)
      sum |= add_lane(rules, is_global, old >> shift, addend >> shift) << shift;
  } while (!cell.compare_exchange_weak(old, static_cast<Word>(sum)));
  return old;
}

Value* atomic_float_add(Site& site, HostMachine& machine, Value* address, Value* addend) {
  const auto add = [rules = FloatRules(site, site.type()), bits = site.type().bits](ThreadState& thread,
                                                                                    const Operands& in) {
    const bool is_global = !thread.block->is_shared(in[0]);
    if (bits == 16) return add_floats<std::uint16_t>(in[0], in[1], rules, is_global);
    if (bits == 32) return add_floats<std::uint32_t>(in[0], in[1], rules, is_global);
    return add_floats<std::uint64_t>(in[0], in[1], rules, is_global);
  };
  const unsigned bytes = site.type().bits / 8;
  const AccessSite update{.kind = AccessKind::Update,
                          .align = bytes,
                          .ordering = stated_ordering(site),
                          .is_result_used = site.name() == "atom"};
  address = machine.check_access(site.ir(), update, address, site.ir().getInt64(bytes));
  return site.ir().CreateTrunc(machine.call(site.ir(), add, {address, addend}), addend->getType());
}

/// Each element is updated on its own.
bool add_vector(Site& site, HostMachine& machine) {
  const std::size_t first = site.name() == "atom" ? 1 : 0;
  const DataType type = site.type();
  const std::vector<ptx::Operand>& addends = site.operand(first + 1).parts;
  if (!site.has("add") || !FloatRules::knows(type) || (first == 1 && site.operand(0).parts.size() != addends.size()))
    return false;
  Value* address = site.address(site.operand(first), site.space());
  llvm::SmallVector<Value*, 8> olds;
  for (const auto& [index, addend] : llvm::enumerate(addends)) {
    Value* element = site.ir().CreatePtrAdd(address, site.ir().getInt64(index * type.bits / 8));
    olds.push_back(atomic_float_add(site, machine, element, site.to_bits(site.read(addend, type))));
  }
  if (first == 1)
    for (const auto& [result, old] : llvm::zip(site.operand(0).parts, olds)) site.write(result, old);
  return true;
}

bool atomic(Site& site, HostMachine& machine) {
  struct Operation {
    std::string_view name;
    AtomicRMWInst::BinOp on_unsigned;
    AtomicRMWInst::BinOp on_signed = on_unsigned;
  };
  static constexpr auto operations = std::to_array<Operation>({
      {"add", AtomicRMWInst::Add},
      {"and", AtomicRMWInst::And},
      {"or", AtomicRMWInst::Or},
      {"xor", AtomicRMWInst::Xor},
      {"exch", AtomicRMWInst::Xchg},
      {"inc", AtomicRMWInst::UIncWrap},
      {"dec", AtomicRMWInst::UDecWrap},
      {"min", AtomicRMWInst::UMin, AtomicRMWInst::Min},
      {"max", AtomicRMWInst::UMax, AtomicRMWInst::Max},
  });
  if (site.vector_size() != 1) return add_vector(site, machine);
  const DataType type = site.type();
  const auto* operation = llvm::find_if(operations, [&](const Operation& entry) { return site.has(entry.name); });
  const bool is_known =
      type.is_float() ? site.has("add") && FloatRules::knows(type) : operation != operations.end() || site.has("cas");
  if (!is_known || type.bits > 64) return false;

  llvm::IRBuilder<>& ir = site.ir();
  const std::size_t first = site.name() == "atom" ? 1 : 0;
  Value* address = site.address(site.operand(first), site.space());
  Value* operand = site.read_bits(first + 1, type);
  // These are the forms with which a thread polls.
  const bool polls = site.has("cas") || site.has("exch") || (first == 1 && operand == ir.getIntN(type.bits, 0));
  if (polls) yield(site, machine);
  if (type.is_float()) {
    Value* old = atomic_float_add(site, machine, address, operand);
    return first == 0 || site.write(0, old);
  }
  llvm::Instruction* update = nullptr;
  if (site.has("cas"))
    update = ir.CreateAtomicCmpXchg(address, operand, site.read_bits(first + 2, type), {}, ordering, ordering);
  else
    update = ir.CreateAtomicRMW(type.is_signed() ? operation->on_signed : operation->on_unsigned, address, operand, {},
                                ordering);
  if (machine.is_checked) {
    Ordering stated = stated_ordering(site);
    stated.counts = !polls && (site.has("add") || site.has("inc") || site.has("dec"));
    attach_ordering(*update, stated);
  }
  return first == 0 || site.write(0, site.has("cas") ? ir.CreateExtractValue(update, 0) : update);
}

bool is_in_space(Site& site, HostMachine& machine) {
  const auto test = [space = site.space()](ThreadState& thread, const Operands& in) {
    if (thread.block->is_shared(in[0])) return space == Space::Shared;
    return space == (thread.block->is_local(in[0]) ? Space::Local : Space::Global);
  };
  return site.write(0, site.ir().CreateIsNotNull(machine.call(site.ir(), test, {site.read(1, DataType::untyped(64))})));
}

/// LLVM may have kept the parameter's address in 32 bits. It lies on the stack, so it is widened as a local one is.
bool address_parameter(Site& site, HostMachine& /*machine*/) {
  llvm::IRBuilder<>& ir = site.ir();
  Value* local = ir.CreateIntToPtr(site.read(1), ir.getPtrTy(static_cast<unsigned>(Space::Local)));
  return site.write(0, ir.CreateAddrSpaceCast(local, ir.getPtrTy()));
}

// cp.async.ca [to], [from], size{, bytes to read, or whether to read none}{, cache policy}
bool start_copy(Site& site, HostMachine& machine) {
  llvm::IRBuilder<>& ir = site.ir();
  const std::uint64_t size = site.operand(2).value;
  if (size != 4 && size != 8 && size != 16) return false;
  Value* given = ir.getInt32(size);
  if (site.operand_count() > (site.has("L2::cache_hint") ? 4 : 3)) {
    const ptx::Operand& limit = site.operand(3);
    Value* name = limit.kind == ptx::Operand::Kind::Name ? site.read_name(limit) : nullptr;
    given = name != nullptr && name->getType()->isIntegerTy(1) ? ir.CreateSelect(name, ir.getInt32(0), given)
                                                               : site.read(3, DataType::untyped(32));
  }
  const auto align = static_cast<std::uint32_t>(size);
  Value* from =
      machine.check_access(ir, {AccessKind::Load, align}, site.address(site.operand(1), Space::Global), given);
  Value* to =
      machine.check_access(ir, {.kind = AccessKind::Store, .align = align, .queue = Queue::Copies, .noun = "cp.async"},
                           site.address(site.operand(0), Space::Shared), ir.getInt64(size));
  machine.call_waiting(ir,
                       [size, location = current_location(ir)](ThreadState& thread, const Operands& in) {
                         if (in[0] % size != 0 || (in[2] != 0 && in[1] % size != 0) || in[2] > size)
                           thread.block->fault([&] {
                             return Note{location, concat("gave cp.async a misaligned address, or too large a size: 0x",
                                                          std::hex, in[0], " from 0x", in[1], std::dec, ", ", in[2],
                                                          " of ", size, " bytes")};
                           });
                         AsyncCopies& copies = thread.block->copies();
                         copies.start(reinterpret_cast<void*>(in[0]), reinterpret_cast<void*>(in[1]), size, in[2]);
                         if (Checker* checker = thread.block->checker()) {
                           // The checker finds an early read by itself. Garbage would only make the kernel fail
                           // somewhere else first.
                           copies.commit();
                           copies.wait(0);
                           checker->after_store();
                         }
                         return 0;
                       },
                       {to, from, given});
  return true;
}

bool order_copies(Site& site, HostMachine& machine) {
  const std::uint64_t left = site.has("wait_group") ? site.operand(0).value : 0;
  machine.call_waiting(site.ir(), [left, commits = !site.has("wait_group"),
                                   waits = !site.has("commit_group")](ThreadState& thread, const Operands&) {
    if (Checker* checker = thread.block->checker()) {
      if (commits) checker->commit(thread, Queue::Copies);
      if (waits) checker->wait(thread, Queue::Copies, left);
      return 0;
    }
    if (commits) thread.block->copies().commit();
    if (waits) thread.block->copies().wait(left);
    return 0;
  });
  return true;
}

bool create_policy(Site& site, HostMachine& /*machine*/) { return site.write(0, site.ir().getInt64(0)); }

constexpr auto models = std::to_array<HostModel>({
    {"ld", access, "*"},
    {"st", access, "*"},
    {"atom", atomic, "*"},
    {"red", atomic, "*"},
    {"cp.async.ca", start_copy, "*"},
    {"cp.async.cg", start_copy, "*"},
    {"cp.async.commit_group", order_copies, "*"},
    {"cp.async.wait_group", order_copies, "*"},
    {"cp.async.wait_all", order_copies, "*"},
    {"membar", fence, "*"},
    {"fence", fence, "*"},
    {"nanosleep", sleep, "*"},
    {"prefetch", ignore, "*"},
    {"prefetchu", ignore, "*"},
    {"cp.async.bulk.prefetch", ignore, "*"},
    {"setmaxnreg", ignore, "*"},
    {"wgmma.fence", ignore, "*"},
    {"griddepcontrol", ignore, "*"},
    {"pmevent", ignore, "*"},
    {"createpolicy.fractional", create_policy, "*"},
    {"cvta", address_parameter, "param"},
    {"isspacep", is_in_space, "global shared shared::cta local"},
});

} // namespace

std::span<const HostModel> memory_models() { return models; }

} // namespace ferrule::cpu
