// Maps thread blocks to tile programs. Programs are numbered, and each number stands for one tile of every partition.
// That is all that keeps two programs from writing one element, so the numbering is worked out here, once, from the
// first partition.
//
// Programs usually go row by row. Those that have pipelines share their operands, and go down groups of eight rows, so
// that the programs which run at one time find those operands in the L2 cache. With groups of two rows it would be:
//
//   0  2  4  6
//   1  3  5  7
//   8 10 12 14
//   9 11 13 15
//
// Usually block N runs program N. A persistent kernel has at most one block for each SM, which loops over programs.
// If the rows are even in number, programs 2N and 2N + 1 are always in one column, and run side by side in one cluster.
#include "frontends/ir/safe_code.hpp"
#include "frontends/tile/steps.hpp"

#include <llvm/IR/IntrinsicsNVPTX.h>

namespace ferrule::tile {
namespace {

using llvm::Value;
using Builder = llvm::IRBuilder<>;

constexpr std::size_t max_rank = 4;
using Place = std::array<Value*, max_rank>;

/// Programs that run at one time then cover a square, whose operands fit the cache.
constexpr unsigned group_rows = 8;
/// Graphics processing clusters: the groups of SMs, one of which runs all blocks of a cluster.
constexpr unsigned hopper_gpcs = 8;

struct Partition {
  unsigned first_argument;
  std::vector<Expression> extents;
  /// Zero where one tile has all of an axis.
  std::vector<Integer> cell;

  Expression count(std::size_t axis) const {
    if (axis >= cell.size() || cell[axis] == 0) return Expression::constant(1);
    if (cell[axis] == 1) return extents[axis];
    return Expression::binary(Operator::CeilDiv, extents[axis], Expression::constant(cell[axis]));
  }
};

bool is_at_most(const Expression& extent, Integer limit, const Contract& contract) {
  if (extent.op == Operator::Constant) return extent.value <= limit;
  return llvm::any_of(contract.requirements, [&](const Expression& requirement) {
    return requirement.op == Operator::LessEqual && to_string(requirement.operands[0]) == to_string(extent) &&
           requirement.operands[1].op == Operator::Constant && requirement.operands[1].value <= limit;
  });
}

std::vector<Partition> find_partitions(const Boundary& boundary) {
  const Contract& contract = boundary.contract;
  const Recipe recipe = contract.effective_recipe();
  std::vector<Partition> found;
  for (unsigned argument = 0; const simt::Passing& passing : boundary.parameters) {
    if (!passing.cell.empty()) {
      Partition& partition = found.emplace_back(Partition{argument, {}, passing.cell});
      const ArraySpec array = contract.parameters[recipe[argument].value.slot].array.value_or(ArraySpec());
      for (auto&& [extent, size] : llvm::zip(array.extents, partition.cell))
        if (is_at_most(partition.extents.emplace_back(extent.value_or(Expression())), size, contract)) size = 0;
    }
    argument += passing.physical_count();
  }
  return found;
}

Expression times(Expression count, unsigned factor) {
  return factor == 1 ? count : Expression::binary(Operator::Multiply, std::move(count), Expression::constant(factor));
}

Expression round_up(Expression count, unsigned step) {
  return step == 1 ? count
                   : times(Expression::binary(Operator::CeilDiv, std::move(count), Expression::constant(step)), step);
}

Expression count_persistent_blocks(const Expression& programs, const Schedule& schedule) {
  const Expression blocks =
      Expression::binary(Operator::Min, programs, times({.op = Operator::SmCount}, schedule.is_light ? 2 : 1));
  return round_up(blocks, schedule.is_paired ? 2 : 1);
}

void describe_grid(Contract& contract, llvm::ArrayRef<Partition> partitions, const Schedule& schedule) {
  if (!contract.grid.empty())
    throw Error(contract.grid.front().location, "the grid follows from the first Partition; leave FERRULE_GRID out");
  std::optional<Expression> product;
  for (std::size_t axis = 0; axis < max_rank; ++axis) {
    const Expression count = partitions.front().count(axis);
    if (count.op != Operator::Constant || count.value != 1)
      product = product ? Expression::binary(Operator::Multiply, *product, count) : count;
    for (const Partition& other : partitions.drop_front())
      if (to_string(other.count(axis)) != to_string(count))
        contract.requirements.push_back(Expression::binary(Operator::Equal, other.count(axis), count));
  }
  const Expression programs = product.value_or(Expression::constant(1));
  contract.grid = {schedule.is_persistent() ? count_persistent_blocks(programs, schedule)
                                            : round_up(programs, schedule.programs_in_cluster)};
  if (schedule.is_persistent())
    contract.requirements.push_back(
        Expression::binary(Operator::LessEqual, programs, Expression::constant(max_grid_shape[0])));
}

/// Each is at least one, and their product fits 31 bits, or no block would have been launched.
std::vector<Value*> emit_counts(Builder& ir, llvm::Function& kernel, const Partition& partition) {
  std::vector<Value*> counts;
  for (const auto& [axis, size] : llvm::enumerate(partition.cell)) {
    Value* extent = kernel.getArg(partition.first_argument + 1 + axis);
    if (size == 0) {
      counts.push_back(ir.getInt32(1));
      continue;
    }
    Value* last = ir.CreateUDiv(ir.CreateSub(extent, ir.getInt64(1)), ir.getInt64(static_cast<std::uint64_t>(size)));
    counts.push_back(ir.CreateAdd(ir.CreateTrunc(last, ir.getInt32Ty()), ir.getInt32(1)));
  }
  return counts;
}

Place emit_place(Builder& ir, Value* number, llvm::ArrayRef<Value*> counts, bool is_grouped) {
  const auto take = [&](Value*& from, Value* count) {
    Value* quotient = ir.CreateUDiv(from, count);
    return ir.CreateSub(std::exchange(from, quotient), ir.CreateMul(quotient, count));
  };
  Place place;
  place.fill(ir.getInt32(0));
  std::size_t axis = counts.size();
  if (is_grouped && axis >= 2) {
    axis -= 2;
    Value* rows = counts[axis];
    Value* columns = counts[axis + 1];
    const auto at_most_a_group = [&](Value* count) {
      return ir.CreateBinaryIntrinsic(llvm::Intrinsic::umin, count, ir.getInt32(group_rows));
    };
    Value* group = axis == 0 ? number : take(number, ir.CreateMul(rows, columns));
    Value* column = take(group, ir.CreateMul(at_most_a_group(rows), columns));
    Value* first_row = ir.CreateMul(group, ir.getInt32(group_rows));
    place[axis] = ir.CreateAdd(first_row, take(column, at_most_a_group(ir.CreateSub(rows, first_row))));
    place[axis + 1] = column;
  }
  while (axis-- > 0) place[axis] = axis == 0 ? number : take(number, counts[axis]);
  return place;
}

/// The blocks of a cluster read different parts of their operands. But clusters are dealt out to the GPCs in turn, and
/// a GPC merges its SMs' requests for the same line. So each GPC gets a run of neighbouring programs.
Value* emit_number_by_gpc(Builder& ir, Value* cluster, Value* total) {
  Value* gpcs = ir.getInt32(hopper_gpcs);
  Value* gpc = ir.CreateURem(cluster, gpcs);
  Value* longer_runs = ir.CreateBinaryIntrinsic(llvm::Intrinsic::umin, gpc, ir.CreateURem(total, gpcs));
  Value* start = ir.CreateAdd(ir.CreateMul(gpc, ir.CreateUDiv(total, gpcs)), longer_runs);
  return ir.CreateAdd(start, ir.CreateUDiv(cluster, gpcs));
}

/// Leaves at once if the last cluster has no such program.
Value* emit_split_program(Builder& ir, Value* total, const Schedule& schedule) {
  Value* block = ir.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_x, {});
  Value* each = ir.getInt32(schedule.programs_in_cluster);
  Value* clusters = ir.CreateAdd(ir.CreateUDiv(ir.CreateSub(total, ir.getInt32(1)), each), ir.getInt32(1));
  Value* cluster = emit_number_by_gpc(
      ir, ir.CreateUDiv(block, ir.getInt32(schedule.parts * schedule.programs_in_cluster)), clusters);
  Value* number = ir.CreateAdd(ir.CreateMul(cluster, each), ir.CreateURem(block, each));
  if (schedule.programs_in_cluster == 1) return number;
  llvm::Instruction* absent = emit_unless(ir, ir.CreateICmpULT(number, total));
  Builder(absent).CreateRetVoid();
  absent->eraseFromParent();
  return number;
}

/// Wraps the function in a loop, and returns the program's number. Every other wave of programs goes in reverse order,
/// which evens out work that grows with the number, as in causal attention.
Value* emit_program_loop(Builder& ir, llvm::Function& kernel, Value* total, bool is_paired) {
  const llvm::DebugLoc line = ir.getCurrentDebugLocation();
  Value* block = ir.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_x, {});
  Value* blocks = ir.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_nctaid_x, {});
  llvm::BasicBlock* before = ir.GetInsertBlock();
  llvm::BasicBlock* body = before->splitBasicBlock(ir.GetInsertPoint());
  llvm::BasicBlock* latch = llvm::BasicBlock::Create(ir.getContext(), "", &kernel);
  for (llvm::BasicBlock& each : kernel) {
    if (auto* exit = llvm::dyn_cast_or_null<llvm::ReturnInst>(each.getTerminator())) {
      Builder(exit).CreateBr(latch);
      exit->eraseFromParent();
    }
  }
  llvm::BasicBlock* end = llvm::BasicBlock::Create(ir.getContext(), "", &kernel);
  Builder(end).CreateRetVoid();
  // An odd number of programs leaves half of the last cluster without one.
  if (is_paired) {
    before->getTerminator()->eraseFromParent();
    Builder first(before);
    first.CreateCondBr(first.CreateICmpULT(block, total), body, end);
  }

  ir.SetInsertPoint(body->begin());
  ir.SetCurrentDebugLocation(line);
  llvm::PHINode* wave = ir.CreatePHI(ir.getInt32Ty(), 2);
  llvm::PHINode* position = ir.CreatePHI(ir.getInt32Ty(), 2);
  Builder last(latch);
  Value* next_wave = last.CreateAdd(wave, blocks);
  Value* next_position = last.CreateAdd(blocks, last.CreateNot(position));
  last.CreateCondBr(last.CreateICmpULT(last.CreateAdd(next_wave, next_position), total), body, end);
  wave->addIncoming(ir.getInt32(0), before);
  wave->addIncoming(next_wave, latch);
  position->addIncoming(block, before);
  position->addIncoming(next_position, latch);
  return ir.CreateAdd(wave, position);
}

} // namespace

std::optional<unsigned> find_row_axis(const Boundary& boundary) {
  const std::vector<Partition> partitions = find_partitions(boundary);
  if (partitions.empty() || partitions.front().cell.size() < 2) return std::nullopt;
  const auto axis = static_cast<unsigned>(partitions.front().cell.size() - 2);
  return partitions.front().cell[axis] != 0 ? std::optional(axis) : std::nullopt;
}

void settle_pairs(llvm::Function& function, const Boundary& boundary) {
  replace_calls(function, marker::has_pairs, [&](Builder& ir, llvm::CallInst&) {
    const std::vector<Value*> counts = emit_counts(ir, function, find_partitions(boundary).front());
    return ir.CreateIsNull(ir.CreateAnd(counts[counts.size() - 2], 1));
  });
}

void place_programs(llvm::Function& function, Boundary& boundary, const Schedule& schedule, bool shares_operands) {
  Contract& contract = boundary.contract;
  const std::vector<Partition> partitions = find_partitions(boundary);
  Builder ir(function.getContext());
  start_at_entry(ir, function);
  Place place;
  place.fill(ir.getInt32(0));
  const auto emit_number = [&] {
    return ir.CreateUDiv(ir.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_x, {}),
                         ir.getInt32(schedule.parts));
  };
  if (!contract.is_kernel()) {
    for (const Partition& partition : partitions)
      for (const auto& [axis, size] : llvm::enumerate(partition.cell))
        if (size != 0)
          contract.requirements.push_back(
              Expression::binary(Operator::LessEqual, partition.extents[axis], Expression::constant(size)));
  } else if (partitions.empty()) {
    place[0] = emit_number();
    place[1] = ir.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_y, {});
    place[2] = ir.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_z, {});
  } else {
    describe_grid(contract, partitions, schedule);
    const std::vector<Value*> counts = emit_counts(ir, function, partitions.front());
    Value* total = ir.getInt32(1);
    for (Value* count : counts) total = ir.CreateMul(total, count);
    Value* number = nullptr;
    if (schedule.is_persistent())
      number = emit_program_loop(ir, function, total, schedule.is_paired);
    else
      number = schedule.parts > 1 && shares_operands ? emit_split_program(ir, total, schedule) : emit_number();
    place = emit_place(ir, number, counts, shares_operands);
  }
  const unsigned cluster = schedule.is_paired ? 2 : schedule.parts * schedule.programs_in_cluster;
  if (cluster > 1) contract.cluster = {Expression::constant(cluster)};
  if (schedule.parts > 1) contract.grid.front() = times(contract.grid.front(), schedule.parts);
  replace_calls(function, marker::rank, [&](Builder& here, llvm::CallInst&) { return emit_rank(here, schedule); });
  replace_calls(function, marker::block_of_part, [&](Builder& here, llvm::CallInst& call) {
    Value* each = here.getInt32(schedule.programs_in_cluster);
    Value* block = here.CreateIntrinsic(llvm::Intrinsic::nvvm_read_ptx_sreg_ctaid_x, {});
    return here.CreateAdd(here.CreateMul(call.getArgOperand(0), each), here.CreateURem(block, each));
  });
  replace_calls(function, marker::program,
                [&](Builder&, llvm::CallInst& call) { return place[constant_operand(call, 0)]; });
}

} // namespace ferrule::tile
