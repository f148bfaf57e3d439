// Lays out a tile program's shared memory, and chooses how many stages each pipeline gets:
//
//   | ring 0: stages x stage bytes | ring 1 ... | staging buffer | scratch area | mbarriers |
//
// The exchange buffer of a split lies over the rings, unless a Prefetched from before the split still needs its own.
//
// One stage of each ring and the scratch area are the least that works. What is left goes greedily to whatever helps
// most: a second stage for the innermost pipelines, the staging buffer for TMA stores, a second stage for the outer
// pipelines, and then more inner stages. A 128 x 256 GEMM in bf16 with steps of 64 has stages of 48 KB, so the 227 KB
// of an H100 give it four stages and the staging buffer of 32 KB.
//
// A kernel with small products and small stages is limited by memory, and gains more from a second block on its SM than
// from more stages. That block may be the next kernel's. So such a kernel takes only half.
#include "abi/support/text.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/ir/space.hpp"
#include "frontends/ir/target.hpp"
#include "frontends/tile/steps.hpp"

#include <llvm/IR/Dominators.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/Transforms/Utils/PromoteMemToReg.h>

namespace ferrule::tile {
namespace {

using llvm::CallInst;
using llvm::Value;

/// The period of the widest swizzle.
constexpr std::uint64_t alignment = 1024;
constexpr std::uint64_t barrier_bytes = 16;
/// Without a producer. The library's `cp.async.wait_group` allows for no more.
constexpr std::uint64_t max_async_copy_stages = 4;
constexpr std::uint64_t max_producer_stages = 8;
/// What each of two blocks may have on an H100's SM, and how many sums a thread can then keep in registers.
constexpr std::uint64_t half_of_sm = 113 << 10;
constexpr std::uint64_t max_light_sums = 16;
/// With the registers that the producer can spare.
constexpr std::uint64_t max_interleaved_sums = 64;
constexpr std::uint64_t min_light_stages = 3;
/// A function's memory is static, and adds to its caller's.
constexpr std::uint64_t max_function_bytes = 48 << 10;

std::uint64_t largest_request(llvm::Function& function, llvm::StringRef name) {
  std::uint64_t bytes = 0;
  for (const CallInst* call : simt::find_calls(function, name)) bytes = std::max(bytes, constant_operand(*call, 0));
  return bytes;
}

} // namespace

SharedMemory::SharedMemory(llvm::Function& function) {
  const std::vector<CallInst*> openings = simt::find_calls(function, marker::ring);
  for (CallInst* opening : openings) {
    rings_.push_back({constant_operand(*opening, 0)});
    opening->setArgOperand(0, llvm::ConstantInt::get(opening->getArgOperand(0)->getType(), rings_.size() - 1));
  }
  const llvm::DominatorTree dominators(function);
  for (const CallInst* iteration : simt::find_calls(function, marker::enter))
    for (const CallInst* opening : openings)
      rings_[ring_of(*iteration)].is_outer |= dominators.dominates(iteration, opening);
  replace_calls(function, marker::enter, nullptr);
  for (const CallInst* split : simt::find_calls(function, marker::split))
    for (const CallInst* opening : openings) has_ring_before_split_ |= !dominators.dominates(split, opening);
}

std::uint64_t SharedMemory::lay_out() {
  std::uint64_t end = 0;
  for (Ring& ring : rings_) ring.offset = std::exchange(end, end + ring.stages * ring.stage_bytes);
  exchange_offset_ = has_ring_before_split_ ? std::exchange(end, end + exchange_bytes_) : 0;
  end = std::max(end, exchange_bytes_);
  staging_offset_ = std::exchange(end, end + staging_bytes_ + scratch_bytes_);
  for (Ring& ring : rings_)
    ring.barriers_offset = std::exchange(end, end + (has_barriers_ ? ring.stages * barrier_bytes : 0));
  return end;
}

void SharedMemory::plan(llvm::Function& function, Boundary& boundary, Architecture architecture, Schedule& schedule) {
  const bool has_producer = schedule.has_producer;
  const std::uint64_t portable = architecture.portable_shared();
  const std::uint64_t of_kernel = boundary.is_fallback ? portable : architecture.max_shared();
  std::uint64_t limit = is_kernel(function) ? of_kernel : max_function_bytes;
  const std::uint64_t reserve = llvm::any_of(llvm::instructions(function), passes_arrays) ? max_function_bytes : 0;
  has_barriers_ = has_producer;
  exchange_bytes_ = largest_request(function, marker::exchange_buffer);
  scratch_bytes_ = llvm::alignTo(std::max(largest_request(function, marker::scratch),
                                          is_kernel(function) ? 0 : bytes_to_guard_arguments(function)),
                                 16);
  const std::uint64_t least = lay_out();
  if (least > limit)
    throw Error(location_of(function),
                concat("this needs ", llvm::divideCeil(least, 1024), " KB of shared memory (", staging_offset_ / 1024,
                       " KB for one stage of each pipeline, and ", llvm::divideCeil(scratch_bytes_, 1024),
                       " KB to rearrange tiles), but ",
                       is_kernel(function) ? "a block on " + to_string(architecture) : "a tile function", " has ",
                       limit / 1024, " KB; use smaller tiles"));

  const auto try_for = [&](std::uint64_t& size, std::uint64_t wanted) {
    const std::uint64_t before = std::exchange(size, std::max(size, wanted));
    if (lay_out() + reserve > limit) size = before;
  };
  const auto deepen = [&](bool outer, std::uint64_t stages) {
    for (Ring& ring : rings_)
      if (ring.is_outer == outer) try_for(ring.stages, stages);
  };
  // In the order of what each is worth.
  deepen(false, 2);
  if (!is_kernel(function)) return;
  const std::vector<CallInst*> products = simt::find_calls(function, marker::product);
  std::uint64_t sums = 0;
  for (const CallInst* product : products) sums += constant_operand(*product, 0);
  // Between two products the threads compute, and then two more warpgroups keep the tensor cores busy.
  if (has_producer && sums <= (products.size() > 1 ? max_interleaved_sums : max_light_sums)) {
    deepen(false, min_light_stages);
    schedule.is_light = lay_out() <= half_of_sm;
    if (schedule.is_light) limit = half_of_sm;
    schedule.moves_registers = !schedule.is_light || sums > max_light_sums;
  }
  // A block that runs one program has nothing to do while its stores are under way.
  if (has_producer && schedule.parts == 1 && !schedule.is_light)
    try_for(staging_bytes_, largest_request(function, marker::staging_buffer));
  deepen(true, 2);
  for (std::uint64_t stages = 3; stages <= (has_producer ? max_producer_stages : max_async_copy_stages); ++stages)
    deepen(false, stages);
  boundary.needs_fallback = least <= portable && lay_out() > least && lay_out() + reserve > portable;
}

Value* SharedMemory::at(std::uint64_t offset) const {
  llvm::IRBuilder<> folder(start_->getContext());
  return folder.CreatePtrAdd(folder.CreateAddrSpaceCast(start_, folder.getPtrTy()), folder.getInt64(offset));
}

llvm::Constant* SharedMemory::short_address(std::uint64_t offset) const {
  llvm::IRBuilder<> folder(start_->getContext());
  return llvm::ConstantExpr::getAdd(llvm::ConstantExpr::getPtrToInt(start_, folder.getInt32Ty()),
                                    folder.getInt32(offset));
}

bool SharedMemory::pair_rings(llvm::Function& function, const llvm::SmallDenseSet<const CallInst*>& common) {
  for (const CallInst* strip : common) rings_[ring_of(*strip)].is_paired = true;
  replace_calls(function, marker::is_common, [&](llvm::IRBuilder<>& ir, CallInst& strip) {
    return common.contains(&strip) ? emit_has_pairs(ir) : ir.getFalse();
  });
  replace_calls(function, marker::is_paired, [&](llvm::IRBuilder<>& ir, CallInst& call) {
    return rings_[ring_of(call)].is_paired ? emit_has_pairs(ir) : ir.getFalse();
  });
  return !common.empty();
}

Value* SharedMemory::allocate(llvm::Function& function, Contract& contract) {
  llvm::IRBuilder<> ir(function.getContext());
  start_ = llvm::Constant::getNullValue(ir.getPtrTy());
  if (const std::uint64_t total = lay_out(); total != 0) {
    const bool is_dynamic = is_kernel(function);
    llvm::Type* type = llvm::ArrayType::get(ir.getInt8Ty(), is_dynamic ? 0 : total);
    auto* memory =
        new llvm::GlobalVariable(*function.getParent(), type, false,
                                 is_dynamic ? llvm::GlobalValue::ExternalLinkage : llvm::GlobalValue::InternalLinkage,
                                 is_dynamic ? nullptr : llvm::UndefValue::get(type), "tile_shared", nullptr,
                                 llvm::GlobalValue::NotThreadLocal, static_cast<unsigned>(Space::Shared));
    memory->setAlignment(llvm::Align(is_dynamic ? alignment : std::min(llvm::PowerOf2Ceil(total), alignment)));
    start_ = memory;
    if (is_dynamic) contract.shared = Expression::constant(total);
  }

  std::vector<llvm::AllocaInst*> counters(rings_.size());
  for (llvm::AllocaInst*& counter : counters) {
    start_at_entry(ir, function);
    ir.CreateStore(ir.getInt32(0), counter = ir.CreateAlloca(ir.getInt32Ty()));
  }
  replace_calls(function, marker::iteration, [&](llvm::IRBuilder<>& here, CallInst& call) {
    Value* counter = counters[ring_of(call)];
    Value* iteration = here.CreateLoad(here.getInt32Ty(), counter);
    Value* wraps = here.CreateICmpEQ(iteration, here.getInt32(2 * rings_[ring_of(call)].stages - 1));
    here.CreateStore(here.CreateSelect(wraps, here.getInt32(0), here.CreateAdd(iteration, here.getInt32(1))), counter);
    return iteration;
  });
  llvm::DominatorTree dominators(function);
  llvm::PromoteMemToReg(counters, dominators);
  replace_calls(function, marker::stages,
                [&](llvm::IRBuilder<>& here, CallInst& call) { return here.getInt32(rings_[ring_of(call)].stages); });
  replace_calls(function, marker::barriers, [&](llvm::IRBuilder<>&, CallInst& call) {
    return short_address(rings_[ring_of(call)].barriers_offset);
  });
  replace_calls(function, marker::ring,
                [&](llvm::IRBuilder<>&, CallInst& call) { return at(rings_[constant_operand(call, 0)].offset); });
  Value* scratch = at(staging_offset_ + staging_bytes_);
  replace_calls(function, marker::staging_buffer, at(staging_offset_));
  replace_calls(function, marker::scratch, scratch);
  replace_calls(function, marker::exchange_buffer, at(exchange_offset_));
  return scratch;
}

void SharedMemory::emit_barrier_setup(llvm::IRBuilder<>& ir) const {
  for (const Ring& ring : rings_) {
    Value* consumers = ir.getInt32(threads / 32);
    if (ring.is_paired) consumers = ir.CreateSelect(emit_has_pairs(ir), ir.getInt32(2 * threads / 32), consumers);
    for (std::uint64_t stage = 0; stage < ring.stages; ++stage)
      emit_ptx(ir, "mbarrier.init.shared::cta.b64 [$0], 1; mbarrier.init.shared::cta.b64 [$0+8], $1;", "r,r",
               {short_address(ring.barriers_offset + stage * barrier_bytes), consumers});
  }
  if (llvm::any_of(rings_, std::mem_fn(&Ring::is_paired))) emit_ptx(ir, "fence.mbarrier_init.release.cluster;");
  emit_ptx(ir, "fence.proxy.async.shared::cta;");
}

} // namespace ferrule::tile
