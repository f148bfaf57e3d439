#include "linker/proof/access_recorder.hpp"

#include "frontends/ir/assembly.hpp"
#include "frontends/ir/fields.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/ir/safe_code.hpp"
#include "linker/proof/smt/machine.hpp"

namespace ferrule::proof {
namespace {

using llvm::Instruction;

bool is_bulk(Operation operation) { return operation == Operation::BulkCopy || operation == Operation::TensorCopy; }

Completion completion_of(const Effects& effects, AccessKind kind) {
  if (effects.operation == Operation::AsyncCopy) return Completion::Copies;
  if (effects.operation == Operation::WarpgroupMatrix) return Completion::Products;
  if (!is_bulk(effects.operation)) return Completion::Now;
  if (uses_mbarrier(effects)) return Completion::Phase;
  return writes(kind) ? Completion::BulkWrites : Completion::BulkReads;
}

ValueUse::Kind use_by_store_to(llvm::ArrayRef<Pointer> targets) {
  const auto lasts = [](const Pointer& target) {
    return target.region != nullptr && target.region->visibility == Region::Visibility::Grid;
  };
  return llvm::all_of(targets, lasts) ? ValueUse::Kind::Stored : ValueUse::Kind::Kept;
}

} // namespace

std::optional<AccessRecorder::Plan> AccessRecorder::plan(const Instruction& instruction, const Effects& effects) {
  if (is_tile_code(instruction)) return std::nullopt;
  // In a cluster, the address may be that of another block's shared memory.
  if (is_bulk(effects.operation) && opcode_of(instruction).contains(".shared::cluster") &&
      !run_.context.function.contract.cluster.empty())
    return std::nullopt;
  if (effects.operation == Operation::BulkCopy) return Plan{{}, size_of(instruction, effects.accesses.front())};
  if (effects.operation == Operation::TensorCopy) {
    std::optional<Box> box = find_box(run_, instruction);
    return box ? std::optional(Plan{std::move(box->runs), terms_.constant(box->bytes)}) : std::nullopt;
  }
  if (effects.operation != Operation::WarpgroupMatrix) return effects.unmodelled ? std::nullopt : std::optional(Plan());
  // A probe does not know the addresses that its loop carries, and has no need of them.
  if (!run_.is_recording()) return Plan();
  std::optional<std::vector<Run>> factors = find_factors(run_, instruction);
  return factors ? std::optional(Plan{std::move(*factors)}) : std::nullopt;
}

void AccessRecorder::run(Instruction& instruction, const Effects& effects, const Plan& plan) {
  std::vector<SymbolicAccess>& accesses = run_.trace.accesses;
  const std::size_t first = accesses.size();
  for (const unsigned part : llvm::seq<unsigned>(effects.accesses.size())) run_part(instruction, effects, part, plan);
  if (!run_.is_recording()) return;

  const bool is_copy = effects.operation == Operation::TensorCopy;
  if (const std::optional<Assembly> assembly = Assembly::of(instruction); assembly && is_copy)
    for (const llvm::Value* coordinate : assembly->coordinates())
      run_.use(values_.word(coordinate), ValueUse::Kind::Address);
  for (const Run& run : plan.runs) {
    SymbolicAccess record = start_record(instruction, effects, SymbolicAccess::by_descriptor,
                                         is_copy ? kind_of_tensor_copy(instruction) : AccessKind::Load);
    record.is_clipped = is_copy;
    if (!is_copy && run_.mode == Mode::BlockReplay) record.value = {values_.fresh(on::memory)};
    add(std::move(record), run);
  }
  if (effects.accesses.size() > 1 && effects.operation != Operation::Call)
    link_copy(instruction, llvm::MutableArrayRef(accesses).drop_front(first));
}

SymbolicAccess AccessRecorder::start_record(Instruction& instruction, const Effects& effects, unsigned part,
                                            AccessKind kind) {
  SymbolicAccess record{&instruction, part, kind};
  record.align = 1;
  record.when = run_.now();
  record.completion = completion_of(effects, kind);
  if (record.completion == Completion::Phase) record.delivery = run_.trace.events.size() - 1;
  record.is_to_mbarrier = effects.operation == Operation::Mbarrier || (is_bulk(effects.operation) && part == 2);
  record.is_in_async_proxy =
      !record.is_to_mbarrier && (is_bulk(effects.operation) || effects.operation == Operation::WarpgroupMatrix);
  for (const llvm::CallBase* marker : run_.context.calls.around(instruction))
    record.calls.push_back(last_calls_.at(marker));
  return record;
}

void AccessRecorder::run_part(Instruction& instruction, const Effects& effects, unsigned part, const Plan& plan) {
  const MemoryAccess& access = effects.accesses[part];
  const Term address = values_.generic_address(access.address) + row_of_lane(instruction, access);
  const auto targets = values_.resolve(address);
  if (!is_safe(instruction)) check_space(access.address, instruction);
  const auto is_elsewhere = [](const Pointer& target) {
    return target.region != nullptr && target.region->visibility != Region::Visibility::Block;
  };
  if ((effects.operation == Operation::Mbarrier || (effects.operation == Operation::Matrix && !access.rows)) &&
      llvm::any_of(targets, is_elsewhere))
    throw Undecided{"an address that must be in shared memory may not be", location_of(instruction)};
  Lanes value;
  const bool has_result = !instruction.getType()->isVoidTy() && effects.operation != Operation::Mbarrier;
  if (has_result) {
    value = access.kind == AccessKind::Load ? values_.load(instruction, effects, address, targets, run_.has_own_past())
                                            : values_.unknown(instruction, on::atomic);
    values_.set(instruction, value);
  }
  if (!run_.is_recording()) return;

  if (has_result && effects.operation == Operation::Matrix && !access.rows && run_.mode == Mode::Proof)
    run_.trace.flows.push_back(
        {.instruction = &instruction,
         .path_condition = run_.path_condition,
         .results = value,
         .inputs = run_.has_own_past() ? Lanes{address, run_.context.launch.identity} : Lanes{address},
         .is_collective = true});
  run_.use(address, ValueUse::Kind::Address);
  SymbolicAccess record = start_record(instruction, effects, part, access.kind);
  if (access.kind == AccessKind::Update) record.result = std::exchange(value, {});
  record.value = writes(access.kind) ? use_operands(instruction, effects, access, use_by_store_to(targets)) : value;
  record.align = access.align;
  record.scope = access.scope;
  const bool is_box = effects.operation == Operation::TensorCopy && access.bytes == 0;
  const Term bytes = is_box ? plan.delivered : size_of(instruction, access);
  run_.use(bytes, ValueUse::Kind::Lost);
  if (!is_safe(instruction)) locate_in_fields(record, access.address, address);
  const Term lane = remainder(run_.known(run_.context.launch.thread_rank()), warp_size);
  const Term takes_part = non_negative(-lane + (access.rows ? access.rows->count : access.lanes) - 1);
  for (const auto& [region, offset, condition] : targets) add(record, {region, offset, bytes, condition & takes_part});
}

/// Which lane moves which element of a `wmma` matrix is not specified. Here each moves one row.
Term AccessRecorder::row_of_lane(const Instruction& instruction, const MemoryAccess& access) {
  if (!access.rows) return terms_.constant(0);
  const MatrixRows& rows = *access.rows;
  const Term stride = rows.stride == nullptr
                          ? terms_.constant(rows.bytes)
                          : quotient(as_unsigned(values_.word(rows.stride), 32) * rows.element_bits, 8);
  if (run_.is_recording())
    run_.trace.warp_operations.push_back(
        {&instruction, run_.here(), {}, {values_.generic_address(access.address), stride}});
  values_.assumes_whole_warps = true;
  return remainder(run_.known(run_.context.launch.thread_rank()), rows.count) * stride;
}

void AccessRecorder::add(SymbolicAccess record, const Run& run) {
  record.region = run.region;
  record.offset = run.offset;
  record.bytes = run.bytes;
  record.path_condition = run_.path_condition & run.condition & ~is_zero(run.bytes);
  if (run.region != nullptr) record.born = births_.lookup(run.region->object);
  if (record.path_condition.is_false())
    run_.trace.empty_accesses.emplace_back(record.instruction, record.part);
  else
    run_.trace.accesses.push_back(std::move(record));
}

/// What a copy stores is named after its source, so that two copies of one input are seen to store the same.
void AccessRecorder::link_copy(Instruction& copy, llvm::MutableArrayRef<SymbolicAccess> records) {
  const bool has_map = effects_of(copy).operation == Operation::TensorCopy;
  const auto is_source = [&](const SymbolicAccess& record) {
    return record.kind == AccessKind::Load && record.region != nullptr &&
           (!has_map || record.region->visibility != Region::Visibility::Thread);
  };
  if (llvm::count_if(records, is_source) != 1) return;
  SymbolicAccess& source = *llvm::find_if(records, is_source);
  Lanes content;
  if (source.region->is_input && !run_.is_replay() && !has_map)
    content = {source.region->anchor, source.offset, source.bytes};
  else if (source.region->is_input && run_.is_replay())
    content = {run_.context.launch.load(*source.region, source.offset, 8), source.bytes};
  else if (run_.mode == Mode::BlockReplay)
    content = source.value = {values_.fresh(on::memory)};
  for (SymbolicAccess& record : records) {
    if (!writes(record.kind) || record.is_to_mbarrier || content.empty()) continue;
    record.value = content;
    // A tensor copy may leave out any part.
    run_.use(content.front(), has_map ? ValueUse::Kind::Kept : use_by_store_to(Pointer{record.region}));
  }
}

Term AccessRecorder::size_of(const Instruction& instruction, const MemoryAccess& access) {
  if (access.rows) return terms_.constant(access.rows->bytes);
  if (access.length != nullptr)
    return as_unsigned(values_.word(access.length), values_.widths(access.length->getType())[0]);
  if (access.bytes == 0) throw Undecided{"the size of an access is not known", location_of(instruction)};
  if (access.is_skipped != nullptr) return as_number(~values_.truth(access.is_skipped)) * access.bytes;
  return terms_.constant(access.bytes);
}

/// Records each operand of a write as a use. Returns what it stores, if it is a plain store.
Lanes AccessRecorder::use_operands(const Instruction& write, const Effects& effects, const MemoryAccess& access,
                                   ValueUse::Kind use) {
  const auto* call = llvm::dyn_cast<llvm::CallBase>(&write);
  // The lanes of a matrix do not store their own operands, so equal operands do not mean equal bytes.
  const bool tells_value = effects.operation == Operation::Store ||
                           (effects.operation == Operation::Matrix && run_.mode == Mode::BlockReplay);
  Lanes stored;
  for (const llvm::Value* operand : call != nullptr ? call->args() : write.operands()) {
    const Lanes lanes = values_.get(operand);
    for (const Term lane : lanes) run_.use(lane, use);
    if (call == nullptr ? stored.empty() : operand != access.address) stored.append(lanes);
  }
  if (tells_value) return stored;
  if (effects.operation != Operation::Matrix || access.rows || run_.mode != Mode::Proof) return {};
  // A lane's row of `stmatrix` is made of its whole warp's operands.
  const Lanes row = {values_.fresh(on::unmodelled)};
  run_.trace.flows.push_back({.instruction = &write,
                              .path_condition = run_.path_condition,
                              .results = row,
                              .inputs = stored,
                              .is_collective = true});
  return row;
}

void AccessRecorder::locate_in_fields(SymbolicAccess& access, llvm::Value* pointer, Term address) {
  for (const auto& choices : array_fields_around(pointer, access.instruction->getDataLayout())) {
    auto& offsets = access.fields.emplace_back();
    for (const auto& [start, size, has_neighbours] : choices)
      offsets.push_back({as_signed(reduce(address - values_.generic_address(start), 64), 64), size, has_neighbours});
  }
}

void AccessRecorder::note_lifetime(const llvm::LifetimeIntrinsic& marker) {
  if (marker.getIntrinsicID() == llvm::Intrinsic::lifetime_start && run_.is_recording())
    births_[marker.getArgOperand(0)] = run_.time;
}

/// Addresses are numbers here, so a cast into the wrong state space and back would change nothing. On a GPU it does.
void AccessRecorder::check_space(const llvm::Value* pointer, const Instruction& place) {
  const unsigned space = pointer->getType()->getPointerAddressSpace();
  const auto is_elsewhere = [&](const Pointer& target) {
    return target.region != nullptr && target.region->space != space;
  };
  if (space != 0 && llvm::any_of(values_.resolve(values_.generic_address(pointer)), is_elsewhere))
    throw Undecided{"it takes an address to be in a state space that it may not be in", location_of(place)};
}

void AccessRecorder::check_casts(const Instruction& instruction) {
  llvm::SmallVector<const llvm::User*, 4> pending = {&instruction};
  while (!pending.empty()) {
    const llvm::User* user = pending.pop_back_val();
    if (llvm::isa<llvm::AddrSpaceCastOperator>(user) && user->getType()->isPointerTy())
      check_space(user->getOperand(0), instruction);
    for (const llvm::Value* operand : user->operands())
      if (const auto* constant = llvm::dyn_cast<llvm::ConstantExpr>(operand)) pending.push_back(constant);
  }
}

} // namespace ferrule::proof
