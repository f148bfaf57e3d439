// Warp specialisation by program slicing.
//
// On Hopper a GEMM is fastest if one warpgroup, the producer, does nothing but issue TMA loads, far ahead of the
// warpgroups that compute, the consumers. The user writes one program, in which loading and computing are mixed:
//
//   auto sum = zeros<float, 128, 256>();
//   for (auto [left, right] : pipeline<64>(a.rows_of(c), b.columns_of(c))) sum = mma(left, right, sum);
//   c.store(sum);
//
// The producer must go through the same iterations of the same pipelines, with the same coordinates. Those come from
// the program's scalar code, which may have any loops, branches and early exits. So we do not look for a loop to
// transform. We clone the inlined kernel, and delete from the clone everything but that scalar code:
//
//   consumers: warps 0 to 7                    producer: warps 8 to 11
//   for (k = 0; k < K; k += 64) {              for (k = 0; k < K; k += 64) {
//     wait(full[stage]);                         wait(empty[stage]);
//     sum = mma(left, right, sum);               TMA loads of both tiles at k, which signal full[stage];
//     arrive(empty[stage]);                    }
//   }
//   c.store(sum);
//
// The library's pipeline has both roles, under `if (is_producer())`, and brackets the producer's part with the markers
// `produce` and `produced`. Uniformity analysis decides the rest of the slice, since all that comes from a tile depends
// on the thread's index. Outside the markers, the clone loses
//
//   1. each value that is not uniform, and each instruction with a side effect;
//   2. each region under a divergent branch, such as a masked store. A new edge goes straight to the block where the
//      threads reconverge.
//
// What remains has no effect but the loads, and both copies compute their control flow from the same uniform values.
// They therefore use the stages in the same order, and need no communication besides the mbarriers. The clone is then
// inlined into the kernel, under a test of the warp's index.
//
// The slice does not exist if a load's coordinates, or whether it is reached, depend on a tile's elements, since the
// producer holds no tiles. can_have_producer() tests for that first, and such a kernel loads with cp.async instead.
#include "abi/support/text.hpp"
#include "abi/tensor_map.hpp"
#include "frontends/ir/safe_code.hpp"
#include "frontends/tile/steps.hpp"
#include "frontends/tile/uniformity_rules.hpp"

#include <llvm/ADT/SetVector.h>
#include <llvm/Analysis/PostDominators.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/Transforms/Utils/BasicBlockUtils.h>
#include <llvm/Transforms/Utils/Cloning.h>

namespace ferrule::tile {
namespace {

using llvm::BasicBlock;
using llvm::CallInst;
using llvm::Instruction;
using llvm::Value;
using Blocks = llvm::SetVector<BasicBlock*>;

/// For each thread. A block keeps as many as it starts with.
struct Registers {
  unsigned at_launch;
  unsigned of_producer;
  unsigned of_consumer;
};
constexpr Registers with_one_block{168, 40, 232};
constexpr Registers with_two_blocks{80, 32, 104};

/// The launch's step that makes the requested tensor map. Nothing unless the array is a parameter of the kernel, and
/// TMA supports the box.
std::optional<RecipeStep> step_for(const CallInst& request, const Contract& contract) {
  const auto* array = llvm::dyn_cast<llvm::Argument>(request.getArgOperand(0));
  if (array == nullptr) return std::nullopt;
  RecipeStep step{.kind = RecipeStep::Kind::TensorMap,
                  .value = contract.effective_recipe()[array->getArgNo()].value,
                  .type = Type::bytes(sizeof(TensorMap), alignof(TensorMap)),
                  .box = {constant_operand(request, 1), constant_operand(request, 2)}};
  step.swizzle = step.box[1] * contract.parameters[step.value.slot].type.size;
  // With fewer rows, a box would not start where the swizzle does.
  const bool is_box = step.box[0] >= 8 && is_tensor_map_box(step.box[0], step.swizzle);
  return is_box ? std::optional(step) : std::nullopt;
}

/// As in the library's machine.hpp.
enum class MapUse : std::uint8_t { Stores, Loads, Pages };

MapUse use_of(const CallInst& request) { return static_cast<MapUse>(constant_operand(request, 3)); }

/// An edge into code that not all threads run together, and the block where they reconverge.
struct DivergentRegion {
  BasicBlock* from;
  BasicBlock* into;
  /// Null if they never do.
  BasicBlock* end;
};

std::vector<DivergentRegion> find_divergent_regions(llvm::Function& kernel, const Blocks& own,
                                                    const Uniformity& uniformity) {
  const llvm::PostDominatorTree tree(kernel);
  std::vector<DivergentRegion> regions;
  for (BasicBlock& block : kernel) {
    if (own.contains(&block) || uniformity.divergent_branch(&block) != nullptr) continue;
    for (BasicBlock* next : Blocks(llvm::succ_begin(&block), llvm::succ_end(&block))) {
      const auto* end = tree.getNode(next);
      while (end->getBlock() != nullptr && uniformity.divergent_branch(end->getBlock()) != nullptr)
        end = end->getIDom();
      if (end->getBlock() != next) regions.push_back({&block, next, end->getBlock()});
    }
  }
  return regions;
}

void skip(const DivergentRegion& divergent, const Uniformity& uniformity) {
  // What does not vary at the end is the same by every way through.
  Blocks region;
  region.insert(divergent.into);
  for (std::size_t next = 0; next < region.size(); ++next)
    if (region[next] != divergent.end) region.insert_range(llvm::successors(region[next]));
  const BasicBlock* last = *llvm::find_if(llvm::predecessors(divergent.end), [&](BasicBlock* before) {
    return before != divergent.end && region.contains(before);
  });
  BasicBlock* bypass = BasicBlock::Create(divergent.from->getContext(), "", divergent.from->getParent());
  llvm::IRBuilder<>(bypass).CreateBr(divergent.end);
  for (llvm::PHINode& phi : divergent.end->phis())
    phi.addIncoming(uniformity.is_divergent(&phi) ? llvm::PoisonValue::get(phi.getType())
                                                  : phi.getIncomingValueForBlock(last),
                    bypass);
  for (llvm::PHINode& phi : divergent.into->phis())
    phi.removeIncomingValueIf([&](unsigned index) { return phi.getIncomingBlock(index) == divergent.from; }, false);
  divergent.from->getTerminator()->replaceSuccessorWith(divergent.into, bypass);
}

void slice_producer(llvm::Function& producer, const Boundary& boundary) {
  const std::size_t fetches = simt::find_calls(producer, marker::produce).size();
  const Blocks own = isolate_producer_code(producer);
  const Uniformity uniformity = analyse_uniformity(producer, boundary, Among::AllThreads);
  std::vector<Instruction*> unwanted;
  for (Instruction& instruction : llvm::instructions(producer))
    if (!own.contains(instruction.getParent()) && uniformity.divergent_branch(instruction.getParent()) == nullptr &&
        marker_of(instruction) != marker::is_producer &&
        (uniformity.is_divergent(&instruction) || (!instruction.isTerminator() && instruction.mayHaveSideEffects())))
      unwanted.push_back(&instruction);
  for (const DivergentRegion& divergent : find_divergent_regions(producer, own, uniformity))
    skip(divergent, uniformity);
  for (Instruction* instruction : unwanted) {
    // All of its successors now lead to the same block.
    if (instruction->isTerminator()) {
      instruction->setOperand(0, llvm::Constant::getNullValue(instruction->getOperand(0)->getType()));
      continue;
    }
    instruction->replaceAllUsesWith(llvm::PoisonValue::get(instruction->getType()));
    instruction->eraseFromParent();
  }
  llvm::EliminateUnreachableBlocks(producer);
  if (simt::find_calls(producer, marker::produce).size() != fetches)
    throw Error(boundary.contract.location,
                "the producer of this kernel has lost a pipeline, which is a fault in Ferrule");
}

} // namespace

Blocks isolate_producer_code(llvm::Function& kernel) {
  const std::vector<CallInst*> starts = simt::find_calls(kernel, marker::produce);
  Blocks ends;
  for (CallInst* start : starts) start->getParent()->splitBasicBlock(start);
  for (CallInst* end : simt::find_calls(kernel, marker::produced)) ends.insert(end->getParent()->splitBasicBlock(end));
  Blocks own;
  for (CallInst* start : starts) own.insert(start->getParent());
  for (std::size_t next = 0; next < own.size(); ++next)
    own.insert_range(
        llvm::make_filter_range(llvm::successors(own[next]), [&](BasicBlock* block) { return !ends.contains(block); }));
  return own;
}

bool can_have_producer(llvm::Function& kernel, const Boundary& boundary) {
  const Blocks own = isolate_producer_code(kernel);
  const Uniformity uniformity = analyse_uniformity(kernel, boundary, Among::AllThreads);
  const auto is_available = [&](const Value* operand) {
    return !uniformity.is_divergent(operand) ||
           own.contains(const_cast<BasicBlock*>(llvm::cast<Instruction>(operand)->getParent()));
  };
  for (Instruction& instruction : llvm::instructions(kernel)) {
    const llvm::StringRef name = marker_of(instruction);
    const bool is_split = uniformity.divergent_branch(instruction.getParent()) != nullptr;
    if (own.contains(instruction.getParent()) && !llvm::all_of(instruction.operand_values(), is_available))
      return false;
    if (is_split && (name == marker::produce || name == marker::iteration)) return false;
    // It may be a collective, whose barriers would wait for the producer too.
    if (passes_arrays(instruction)) return false;
    if (const auto* request = name == marker::tensor_map ? llvm::cast<CallInst>(&instruction) : nullptr)
      if (use_of(*request) == MapUse::Loads && !step_for(*request, boundary.contract)) return false;
  }
  return llvm::all_of(find_divergent_regions(kernel, own, uniformity),
                      [](const DivergentRegion& divergent) { return divergent.end != nullptr; });
}

llvm::Function& add_tensor_maps(llvm::Function& kernel, Boundary& boundary, bool has_staging_buffer) {
  llvm::LLVMContext& context = kernel.getContext();
  Recipe recipe = boundary.contract.effective_recipe();
  llvm::DenseMap<const CallInst*, unsigned> places;
  const std::vector<CallInst*> requests = simt::find_calls(kernel, marker::tensor_map);
  // Nothing orders TMA's stores with the threads' own, so all stores to an array must go one way.
  has_staging_buffer &= llvm::all_of(requests, [](const CallInst* request) {
    return use_of(*request) != MapUse::Stores || llvm::isa<llvm::Argument>(request->getArgOperand(0));
  });
  for (const CallInst* request : requests) {
    const std::optional<RecipeStep> step = step_for(*request, boundary.contract);
    if (!step || (use_of(*request) == MapUse::Stores && !has_staging_buffer)) continue;
    const auto known = llvm::find_if(recipe, [&](const RecipeStep& other) {
      return other.kind == step->kind && other.value.slot == step->value.slot && other.box == step->box;
    });
    places[request] = known - recipe.begin();
    if (known != recipe.end()) continue;
    recipe.push_back(*step);
    boundary.symbol.signature.parameters.push_back({step->value.name + "_map", step->type});
  }

  std::vector<llvm::Type*> types = kernel.getFunctionType()->params();
  types.resize(recipe.size(), llvm::PointerType::getUnqual(context));
  llvm::Function* wider = llvm::Function::Create(llvm::FunctionType::get(kernel.getReturnType(), types, false),
                                                 kernel.getLinkage(), "", kernel.getParent());
  wider->takeName(&kernel);
  wider->copyAttributesFrom(&kernel);
  wider->copyMetadata(&kernel, 0);
  wider->splice(wider->begin(), &kernel);
  for (auto&& [old, fresh] : llvm::zip(kernel.args(), wider->args())) old.replaceAllUsesWith(&fresh);
  for (llvm::Argument& map : llvm::drop_begin(wider->args(), kernel.arg_size())) {
    map.addAttr(llvm::Attribute::getWithByValType(
        context, llvm::ArrayType::get(llvm::Type::getInt8Ty(context), sizeof(TensorMap))));
    map.addAttr(llvm::Attribute::getWithAlignment(context, llvm::Align(alignof(TensorMap))));
    map.addAttr(llvm::Attribute::get(context, "nvvm.grid_constant"));
  }
  kernel.replaceAllUsesWith(wider);
  kernel.eraseFromParent();
  boundary.contract.recipe = std::move(recipe);
  replace_calls(*wider, marker::tensor_map, [&](llvm::IRBuilder<>& ir, CallInst& request) -> Value* {
    if (places.contains(&request)) return wider->getArg(places[&request]);
    return llvm::Constant::getNullValue(ir.getPtrTy());
  });
  return *wider;
}

void add_producer(llvm::Function& kernel, Boundary& boundary, const SharedMemory& memory, const Schedule& schedule) {
  llvm::IRBuilder<> ir(kernel.getContext());
  const Registers& registers = schedule.is_light ? with_two_blocks : with_one_block;
  llvm::ValueToValueMapTy copies;
  llvm::Function& producer = *llvm::CloneFunction(&kernel, copies);
  slice_producer(producer, boundary);
  overlap_producer(producer, schedule);
  producer.setAttributes({});
  producer.setCallingConv(llvm::CallingConv::C);
  replace_calls(producer, marker::is_producer, ir.getTrue());
  replace_calls(producer, marker::produce, [](llvm::IRBuilder<>& here, CallInst&) {
    return here.CreateAnd(emit_thread_index(here), producer_threads - 1);
  });
  replace_calls(kernel, marker::is_producer, ir.getFalse());

  // Shared memory must stay until TMA has read it, and the other block of a pair has released its stages.
  for (llvm::ReturnInst* exit : find_returns(kernel)) {
    ir.SetInsertPoint(exit);
    emit_ptx(ir, "cp.async.bulk.wait_group.read 0;");
    if (schedule.is_paired) emit_cluster_barrier(ir);
  }
  start_at_entry(ir, kernel);
  const llvm::DebugLoc line = ir.getCurrentDebugLocation();
  llvm::IRBuilder<> first(emit_unless(ir, ir.CreateIsNotNull(emit_thread_index(ir))));
  memory.emit_barrier_setup(first);
  if (schedule.is_paired)
    emit_cluster_barrier(ir);
  else
    ir.CreateIntrinsic(llvm::Intrinsic::nvvm_barrier_cta_sync_aligned_all, {}, {ir.getInt32(0)});
  Instruction* other_role = emit_unless(ir, ir.CreateICmpULT(emit_warp_index(ir), ir.getInt32(threads / 32)));
  if (schedule.moves_registers) emit_ptx(ir, concat("setmaxnreg.inc.sync.aligned.u32 ", registers.of_consumer, ';'));
  if (schedule.overlaps_launches) emit_wait_for_previous_kernel(ir, schedule);

  ir.SetInsertPoint(other_role);
  ir.SetCurrentDebugLocation(line);
  if (schedule.moves_registers) emit_ptx(ir, concat("setmaxnreg.dec.sync.aligned.u32 ", registers.of_producer, ';'));
  CallInst* call = ir.CreateCall(&producer, llvm::to_vector_of<Value*>(llvm::make_pointer_range(kernel.args())));
  ir.CreateRetVoid();
  other_role->eraseFromParent();
  llvm::InlineFunctionInfo info;
  llvm::InlineFunction(*call, info, false, nullptr, false);
  producer.eraseFromParent();

  boundary.contract.block = {Expression::constant(threads + producer_threads)};
  kernel.addFnAttr("nvvm.maxnreg", std::to_string(registers.at_launch));
}

} // namespace ferrule::tile
