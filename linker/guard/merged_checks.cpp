// Unrolled code has long runs of accesses, most of them at constant distances from each other. A branch around each
// would keep ptxas from issuing the loads together, and the back end from joining them into vectors. So a run gets one
// test, which has one comparison for each cluster of addresses, and the code exists twice:
//
//   a = p[0];  b = p[1];               if (p[0..3] lie in x  &&  q[0] lies in y) { the same code }
//   c = p[3];  q[0] = a + b + c;   ->  else { the same code, with a check at each access }
//
// The second copy alone decides what is skipped and reported, so the test may be stricter than the checks are.
#include "linker/guard/merged_checks.hpp"

#include "frontends/ir/effects.hpp"
#include "frontends/ir/safe_code.hpp"
#include "linker/guard/deferred_access.hpp"
#include "linker/guard/skipping.hpp"
#include "linker/guard/versioning.hpp"

#include <llvm/Analysis/ScalarEvolutionExpressions.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/Transforms/InstCombine/InstCombine.h>
#include <llvm/Transforms/Scalar/EarlyCSE.h>
#include <llvm/Transforms/Scalar/LICM.h>
#include <llvm/Transforms/Scalar/LoopPassManager.h>
#include <llvm/Transforms/Scalar/SROA.h>
#include <llvm/Transforms/Scalar/SimplifyCFG.h>
#include <llvm/Transforms/Utils/Local.h>
#include <llvm/Transforms/Utils/Mem2Reg.h>

#include <set>

namespace ferrule {
namespace {

using llvm::Instruction;
using llvm::Value;

/// The address of each is computed before the test, and takes two registers from then on.
constexpr std::size_t max_clusters = 8;
/// Of the instructions that move up for one address.
constexpr std::size_t max_hoisted = 64;
constexpr std::int64_t max_distance = std::int64_t{1} << 30;

std::vector<DeferredAccess> deferred_in(llvm::Function& function) {
  std::vector<DeferredAccess> found;
  for (Instruction& instruction : llvm::instructions(function))
    if (const auto access = DeferredAccess::of(instruction)) found.push_back(*access);
  return found;
}

/// LLVM does not follow the alignment of a shared array through the cast to a generic address.
llvm::Align alignment_of_base(const DeferredAccess& access) {
  return access.memory().base->stripPointerCasts()->getPointerAlignment(access.call().getDataLayout());
}

/// Whether all of the `offsets` from its array's start would do.
bool surely_fits(const DeferredAccess& access, const llvm::ConstantRange& offsets) {
  const auto* size = llvm::dyn_cast<llvm::ConstantInt>(access.memory().run);
  const auto [lead, bytes] = access.span();
  return size != nullptr && size->uge(bytes) && offsets.getUnsignedMin().uge(lead) &&
         offsets.getUnsignedMax().ule(size->getZExtValue() - bytes + lead);
}

/// Null if it is not known. Scalar evolution does not look through a cast between address spaces.
const llvm::SCEV* difference(Value* end, Value* start, llvm::ScalarEvolution& evolution) {
  const auto with_or_without_casts = [](Value* address) { return std::array{address, address->stripPointerCasts()}; };
  for (Value* left : with_or_without_casts(end)) {
    for (Value* right : with_or_without_casts(start)) {
      const llvm::SCEV* bytes = evolution.getMinusSCEV(evolution.getSCEV(left), evolution.getSCEV(right));
      if (!llvm::isa<llvm::SCEVCouldNotCompute>(bytes)) return bytes;
    }
  }
  return nullptr;
}

const llvm::SCEV* offset_of(const DeferredAccess& access, llvm::ScalarEvolution& evolution) {
  return difference(access.address(), access.memory().base, evolution);
}

bool is_surely_aligned(const DeferredAccess& access, llvm::ScalarEvolution& evolution) {
  const llvm::SCEV* offset = offset_of(access, evolution);
  return llvm::getKnownAlignment(access.address(), access.call().getDataLayout()) >= access.align() ||
         (offset != nullptr && alignment_of_base(access) >= access.align() &&
          evolution.getMinTrailingZeros(offset) >= llvm::Log2(access.align()));
}

/// Accesses of one array, at constant distances from the first.
struct Cluster {
  DeferredAccess first;
  std::int64_t start = 0;
  std::int64_t end = 0;
  /// Each an alignment that is not known to hold, and a distance that must have it.
  std::set<std::pair<std::uint64_t, std::uint64_t>> alignments;
};

struct Run {
  std::vector<DeferredAccess> accesses;
  std::vector<Cluster> clusters;
};

class Planner {
public:
  explicit Planner(llvm::ScalarEvolution& evolution) : evolution_(evolution) {}

  std::vector<Run> plan(llvm::Function& function) {
    for (llvm::BasicBlock& block : function) {
      std::size_t gap = max_gap;
      for (Instruction& instruction : llvm::make_early_inc_range(block)) {
        const auto access = DeferredAccess::of(instruction);
        if (access && (gap >= max_gap || !join(runs_.back(), *access))) join(runs_.emplace_back(), *access);
        gap = access ? 0 : can_be_duplicated(instruction, effects_of(instruction)) ? gap + 1 : max_gap;
      }
    }
    return std::move(runs_);
  }

private:
  /// Returns whether the run could take it.
  bool join(Run& run, const DeferredAccess& access) {
    std::optional<std::int64_t> distance;
    auto cluster = llvm::find_if(run.clusters, [&](const Cluster& each) {
      return (distance = distance_between(each.first, access)).has_value();
    });
    if (cluster == run.clusters.end()) {
      if (run.clusters.size() == max_clusters ||
          (!run.accesses.empty() && !hoist_operands(access, run.accesses.front().call())))
        return false;
      cluster = run.clusters.insert(cluster, {access});
    }
    const std::int64_t start = distance.value_or(0);
    const auto [lead, bytes] = access.span();
    cluster->start = std::min(cluster->start, start - static_cast<std::int64_t>(lead));
    cluster->end = std::max(cluster->end, start + static_cast<std::int64_t>(bytes - lead));
    const std::uint64_t align = access.align().value();
    if (!is_surely_aligned(access, evolution_))
      cluster->alignments.emplace(align, static_cast<std::uint64_t>(start) % align);
    run.accesses.push_back(access);
    return true;
  }

  std::optional<std::int64_t> distance_between(const DeferredAccess& first, const DeferredAccess& second) {
    if (first.memory().base != second.memory().base || first.memory().run != second.memory().run) return std::nullopt;
    const auto* distance =
        llvm::dyn_cast_or_null<llvm::SCEVConstant>(difference(second.address(), first.address(), evolution_));
    if (distance == nullptr || distance->getAPInt().abs().uge(max_distance)) return std::nullopt;
    return distance->getAPInt().getSExtValue();
  }

  /// Moves the arithmetic that the test of `access` needs up before `place`, if that is all that it needs.
  static bool hoist_operands(const DeferredAccess& access, Instruction& place) {
    llvm::SmallSetVector<Instruction*, 8> needed;
    const auto need = [&](Value* value) {
      auto* source = llvm::dyn_cast<Instruction>(value);
      if (source != nullptr && source->getParent() == place.getParent() && !source->comesBefore(&place))
        needed.insert(source);
    };
    for (Value* value : {access.address(), access.memory().base, access.memory().run}) need(value);
    for (std::size_t next = 0; next < needed.size(); ++next) {
      if (next == max_hoisted || needed[next]->mayReadOrWriteMemory() ||
          !llvm::isSafeToSpeculativelyExecute(needed[next]))
        return false;
      llvm::for_each(needed[next]->operand_values(), need);
    }
    auto ordered = needed.takeVector();
    llvm::sort(ordered, std::mem_fn(&Instruction::comesBefore));
    for (Instruction* instruction : ordered) instruction->moveBefore(place.getIterator());
    return true;
  }

  llvm::ScalarEvolution& evolution_;
  std::vector<Run> runs_;
};

Value* emit_test(const Run& run) {
  llvm::IRBuilder<> ir(&run.accesses.front().call());
  Value* holds = ir.getTrue();
  for (const Cluster& cluster : run.clusters) {
    const auto at = [&](std::uint64_t distance) {
      return ir.CreatePtrAdd(cluster.first.address(), ir.getInt64(distance));
    };
    const AllowedMemory memory = cluster.first.memory();
    Value* offset = offset_in(ir, memory, at(cluster.start));
    holds = ir.CreateAnd(test_offset(ir, memory, offset, ir.getInt64(cluster.end - cluster.start)).is_inside, holds);
    for (const auto& [align, distance] : cluster.alignments)
      holds = ir.CreateAnd(is_aligned(ir, at(distance), align), holds);
  }
  return holds;
}

/// Returns the report.
llvm::CallInst& emit_check(const DeferredAccess& deferred, bool is_cold) {
  AllowedMemory memory = deferred.memory();
  const std::uint64_t align = deferred.align().value();
  llvm::IRBuilder<> ir(&deferred.call());
  Value* bytes = ir.getInt64(deferred.span().bytes);
  Value* address = is_cold ? pin(ir, deferred.address()) : deferred.address();
  if (is_cold) memory.run = pin(ir, memory.run);
  Value* offset = ir.CreateSub(offset_in(ir, memory, address), ir.getInt64(deferred.span().lead));
  const AddressTest test = test_offset(ir, memory, offset, bytes);
  Value* holds = ir.CreateAnd(test.is_inside, is_aligned(ir, address, align));
  skip_unless(ir, deferred.unwrap(), holds);
  report_access(ir, memory, is_cold ? test : retest(ir, memory, offset, bytes), align);
  return *llvm::cast<llvm::CallInst>(ir.GetInsertPoint()->getPrevNode());
}

/// Only the first fault is recorded, so the reports can leave their operands in variables, for one report at `end`.
void share_report(llvm::ArrayRef<llvm::CallInst*> reports, Instruction& start, Instruction& end) {
  llvm::IRBuilder<> ir(&start);
  llvm::IRBuilder<> entry(&start.getFunction()->getEntryBlock().front());
  auto* shared = llvm::cast<llvm::CallInst>(reports.front()->clone());
  llvm::SmallVector<llvm::AllocaInst*> variables;
  for (const Value* operand : shared->args())
    ir.CreateStore(llvm::Constant::getNullValue(operand->getType()),
                   variables.emplace_back(entry.CreateAlloca(operand->getType())));
  const auto load = [&](llvm::AllocaInst* variable) { return ir.CreateLoad(variable->getAllocatedType(), variable); };
  const auto is_first = [&] { return ir.CreateIsNull(load(variables[site_operand])); };
  for (llvm::CallInst* report : reports) {
    ir.SetInsertPoint(report);
    Value* keeps = is_first();
    for (const auto& [operand, variable] : llvm::zip(report->args(), variables))
      ir.CreateStore(ir.CreateSelect(keeps, operand, load(variable)), variable);
  }
  ir.SetInsertPoint(&end);
  ir.SetInsertPoint(emit_unless(ir, is_first()));
  for (auto&& [operand, variable] : llvm::zip(shared->args(), variables)) operand = load(variable);
  ir.Insert(shared);
  for (llvm::CallInst* report : reports) report->eraseFromParent();
}

void emit_checks(const Run& run) {
  if (run.accesses.size() == 1) {
    emit_check(run.accesses.front(), /*is_cold=*/false);
    return;
  }
  Value* holds = emit_test(run);
  const Isolated code = isolate(run.accesses.front().call(), *run.accesses.back().call().getNextNode(), holds);
  llvm::BasicBlock& slow = *code.entry->getSuccessor(0);
  Instruction& end = *slow.getTerminator();
  llvm::ValueToValueMapTy copies;
  duplicate(code, copies);
  std::vector<llvm::CallInst*> reports;
  for (const DeferredAccess& access : run.accesses) {
    if (const auto fast = DeferredAccess::of(*llvm::cast<Instruction>(copies[&access.call()]))) fast->unwrap();
    reports.push_back(&emit_check(access, /*is_cold=*/true));
  }
  share_report(reports, slow.front(), end);
}

void merge_checks(llvm::Function& function, llvm::FunctionAnalysisManager& analyses) {
  // Unrolling has repeated loads, and GVN does not look far for a call that it has seen.
  analyses.invalidate(function, llvm::EarlyCSEPass(/*UseMemorySSA=*/true).run(function, analyses));
  auto& evolution = analyses.getResult<llvm::ScalarEvolutionAnalysis>(function);
  for (const DeferredAccess& access : deferred_in(function)) {
    const llvm::SCEV* offset = offset_of(access, evolution);
    if (offset != nullptr && surely_fits(access, evolution.getUnsignedRange(offset)) &&
        is_surely_aligned(access, evolution))
      access.unwrap();
  }
  llvm::for_each(Planner(evolution).plan(function), emit_checks);
  analyses.invalidate(function, llvm::PreservedAnalyses::none());

  llvm::FunctionPassManager tidy;
  tidy.addPass(llvm::PromotePass());
  tidy.addPass(llvm::InstCombinePass());
  tidy.addPass(llvm::EarlyCSEPass());
  tidy.addPass(llvm::createFunctionToLoopPassAdaptor(llvm::LICMPass(llvm::LICMOptions()), /*UseMemorySSA=*/true));
  tidy.addPass(llvm::SimplifyCFGPass());
  tidy.run(function, analyses);
}

} // namespace

llvm::PreservedAnalyses FoldChecksPass::run(llvm::Function& function, llvm::FunctionAnalysisManager& analyses) {
  const llvm::DataLayout& layout = function.getDataLayout();
  bool has_changed = false;
  for (const DeferredAccess& access : deferred_in(function)) {
    llvm::APInt offset(layout.getIndexTypeSizeInBits(access.address()->getType()), 0);
    const Value* object =
        access.address()->stripAndAccumulateConstantOffsets(layout, offset, /*AllowNonInbounds=*/true);
    if (object != access.memory().base->stripPointerCasts() || !surely_fits(access, offset) ||
        llvm::commonAlignment(alignment_of_base(access), offset.getZExtValue()) < access.align())
      continue;
    access.unwrap();
    has_changed = true;
  }
  if (!has_changed) return llvm::PreservedAnalyses::all();
  analyses.invalidate(function, llvm::PreservedAnalyses::none());
  llvm::SROAPass(llvm::SROAOptions::ModifyCFG).run(function, analyses);
  return llvm::PreservedAnalyses::none();
}

llvm::PreservedAnalyses MergeChecksPass::run(llvm::Module& module, llvm::ModuleAnalysisManager& analyses) {
  auto& of_functions = analyses.getResult<llvm::FunctionAnalysisManagerModuleProxy>(module).getManager();
  bool has_changed = false;
  for (llvm::Function& function : module) {
    if (deferred_in(function).empty()) continue;
    merge_checks(function, of_functions);
    has_changed = true;
  }
  for (llvm::Function& function : llvm::make_early_inc_range(module))
    if (is_deferred_access(function)) function.eraseFromParent();
  return has_changed ? llvm::PreservedAnalyses::none() : llvm::PreservedAnalyses::all();
}

} // namespace ferrule
