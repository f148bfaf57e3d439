// Integers that lead to an address or a branch are modelled exactly. Any other value is an unknown function of its
// operands, which is enough to tell that two threads store the same.
#include "linker/proof/evaluator.hpp"

#include "abi/support/text.hpp"
#include "frontends/ir/arbitrary.hpp"
#include "linker/analysis/folding.hpp"
#include "linker/proof/smt/machine.hpp"

#include <llvm/Analysis/ConstantFolding.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>

namespace ferrule::proof {
namespace {

using llvm::Instruction;
using llvm::Value;

/// A longer chain of arithmetic on data is cut.
constexpr unsigned max_data_depth = 300;
constexpr std::size_t max_targets = 8;
constexpr std::uint64_t max_array_lanes = 16;
constexpr unsigned all_lanes = 31;
/// In the name of an operation.
constexpr llvm::StringLiteral commutative_mark = " (commutative)";

std::string operation_name(const Instruction& instruction) {
  std::string name = instruction.getOpcodeName();
  llvm::raw_string_ostream out(name);
  for (const Value* operand : instruction.operands()) out << ' ' << *operand->getType();
  out << ' ' << *instruction.getType();
  if (const auto* comparison = llvm::dyn_cast<llvm::CmpInst>(&instruction)) out << comparison->getPredicate();
  if (const auto* shuffle = llvm::dyn_cast<llvm::ShuffleVectorInst>(&instruction))
    out << ferrule::join(shuffle->getShuffleMask(), ",");
  if (const auto* take = llvm::dyn_cast<llvm::ExtractValueInst>(&instruction))
    out << ferrule::join(take->getIndices(), ",");
  if (const auto* put = llvm::dyn_cast<llvm::InsertValueInst>(&instruction))
    out << ferrule::join(put->getIndices(), ",");
  if (const auto* step = llvm::dyn_cast<llvm::GetElementPtrInst>(&instruction)) out << *step->getSourceElementType();
  if (const auto* call = llvm::dyn_cast<llvm::CallBase>(&instruction)) {
    const auto* assembly = llvm::dyn_cast<llvm::InlineAsm>(call->getCalledOperand());
    out << (assembly != nullptr ? assembly->getAsmString() : call->getCalledOperand()->getName());
  }
  return name;
}

auto inputs_of(const Instruction& instruction) {
  const auto* call = llvm::dyn_cast<llvm::CallBase>(&instruction);
  return call != nullptr ? call->args() : instruction.operands();
}

bool commutes(const Instruction& instruction) {
  const llvm::Function* callee = direct_callee(instruction);
  return callee != nullptr
             ? llvm::is_contained({"__nv_fmaxf", "__nv_fminf", "__nv_fmax", "__nv_fmin"}, callee->getName())
             : instruction.isCommutative() && llvm::size(inputs_of(instruction)) == 2;
}

/// The fields or elements of an aggregate that have lanes of their own. A long array is one lane.
unsigned count_parts(const llvm::Type* type) {
  if (type->isStructTy()) return type->getStructNumElements();
  return type->isArrayTy() && type->getArrayNumElements() <= max_array_lanes ? type->getArrayNumElements() : 0;
}

/// C++ makes `a && b` a choice between `b` and false. As a conjunction it shows which threads can get past it.
Term is_set(Term flag) {
  if (flag->kind != Node::Kind::Choice || !flag->range.lies_in({0, 1})) return ~is_zero(flag);
  for (const unsigned side : {1, 2}) {
    const auto fixed = flag->operands[side].constant();
    if (!fixed) continue;
    const Term is_taken = side == 1 ? flag->operands[0] : ~flag->operands[0];
    const Term otherwise = is_set(flag->operands[3 - side]);
    return fixed == 0 ? ~is_taken & otherwise : ~(~is_taken & ~otherwise);
  }
  return ~is_zero(flag);
}

} // namespace

bool is_commutative(const Symbol& operation) { return llvm::StringRef(operation.name).contains(commutative_mark); }

bool is_division(const Value* value) {
  return llvm::isa<Instruction>(value) && llvm::cast<Instruction>(value)->isIntDivRem();
}

Evaluator::Evaluator(ProofContext& context, Substitution& known, Mode mode)
    : context_(context), launch_(context.launch), terms_(context.terms), known_(known), mode_(mode),
      layout_(context.function.ir.getDataLayout()) {
  for (const auto& [argument, value] : llvm::zip(context.function.ir.args(), launch_.arguments)) {
    if (argument.hasByValAttr()) {
      Region& copy = launch_.region_of(argument);
      copy.is_input = context.function.interface.is_kernel && !context.function.provenance().is_stored_to(&argument);
      set(argument, {copy.base});
    } else if (value && widths(argument.getType()).size() == 1) {
      const unsigned space = argument.getType()->isPointerTy() ? argument.getType()->getPointerAddressSpace() : 0;
      set(argument, {known_(value) - launch_.window(space)});
    } else {
      set(argument, apply(&argument, "", argument.getType(), {}, on::free_value));
    }
  }
  find_indices();
}

void Evaluator::find_indices() {
  std::vector<const Value*> pending;
  for (Instruction& instruction : llvm::instructions(context_.function.ir)) {
    using enum Operation;
    const Effects effects = effects_of(instruction);
    const bool takes_sizes =
        llvm::is_contained({BlockCopy, AsyncCopy, BulkCopy, TensorCopy, Mbarrier, Barrier, Call}, effects.operation);
    for (const Value* operand : instruction.operands()) {
      const bool is_descriptor = effects.operation == WarpgroupMatrix && operand->getType()->isIntegerTy(64);
      if (instruction.isTerminator() || operand->getType()->isPointerTy() || is_descriptor ||
          (takes_sizes && operand->getType()->isIntegerTy()))
        pending.push_back(operand);
    }
    if (effects.mask != nullptr) pending.push_back(effects.mask);
    if (const auto shuffle = shuffle_of(instruction)) pending.push_back(shuffle->lane);
    for (const MemoryAccess& access : effects.accesses)
      if (access.rows && access.rows->stride != nullptr) pending.push_back(access.rows->stride);
    if (llvm::isa<llvm::SelectInst, llvm::AssumeInst>(instruction)) pending.push_back(instruction.getOperand(0));
  }
  while (!pending.empty()) {
    const auto* instruction = llvm::dyn_cast<Instruction>(pending.back());
    pending.pop_back();
    if (instruction == nullptr || instruction->getType()->isFPOrFPVectorTy() || !indices_.insert(instruction).second)
      continue;
    llvm::append_range(pending, instruction->operand_values());
    if (const auto* load = llvm::dyn_cast<llvm::LoadInst>(instruction)) add_stored_values(*load, pending);
  }
}

void Evaluator::add_stored_values(const llvm::LoadInst& load, std::vector<const Value*>& found) const {
  Provenance& provenance = context_.function.provenance();
  const Pointees read = provenance.of(load.getPointerOperand());
  if (!load.getType()->isIntegerTy() || !read.is_traceable() || !is_in_shared_memory(read.origins.front().object))
    return;
  for (const Instruction& instruction : llvm::instructions(context_.function.ir)) {
    const auto* store = llvm::dyn_cast<llvm::StoreInst>(&instruction);
    if (store == nullptr || store->getValueOperand()->getType() != load.getType()) continue;
    if (llvm::any_of(provenance.of(store->getPointerOperand()).origins,
                     [&](const Origin& origin) { return origin.object == read.origins.front().object; }))
      found.push_back(store->getValueOperand());
  }
}

llvm::SmallVector<unsigned, 1> Evaluator::widths(llvm::Type* type) const {
  if (!type->isSized()) return {};
  if (const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(type))
    return llvm::SmallVector<unsigned, 1>(vector->getNumElements(), widths(vector->getElementType()).front());
  llvm::SmallVector<unsigned, 1> lanes;
  for (unsigned part = 0; part < count_parts(type); ++part)
    lanes.append(widths(llvm::ExtractValueInst::getIndexedType(type, part)));
  if (lanes.empty()) lanes = {static_cast<unsigned>(std::clamp<std::uint64_t>(layout_.getTypeSizeInBits(type), 1, 65))};
  return lanes;
}

std::optional<std::size_t> Evaluator::first_lane(llvm::Type* type, llvm::ArrayRef<unsigned> indices) const {
  std::size_t lane = 0;
  for (const unsigned index : indices) {
    if (count_parts(type) == 0) return std::nullopt;
    for (unsigned part = 0; part < index; ++part)
      lane += widths(llvm::ExtractValueInst::getIndexedType(type, part)).size();
    type = llvm::ExtractValueInst::getIndexedType(type, index);
  }
  return lane;
}

Lanes Evaluator::apply(const void* owner, const std::string& name, llvm::Type* type, llvm::ArrayRef<Term> arguments,
                       Sources sources, bool is_function) {
  Lanes words;
  for (const auto& [lane, width] : llvm::enumerate(widths(type))) {
    const Symbol*& symbol = context_.symbols[{owner, name + '#' + std::to_string(lane)}];
    // What is wider than 64 bits is never looked into, and so needs no range.
    if (symbol == nullptr)
      symbol = &terms_.declare({name, width > 64 ? Range() : Range::of_bits(width, width > 1), sources, is_function});
    words.push_back(terms_.apply(*symbol, arguments));
  }
  return words;
}

Lanes Evaluator::unknown(const Value& value, Sources sources) {
  Lanes arguments = iterations;
  arguments.push_back(launch_.identity);
  return apply(&value, "own", value.getType(), arguments, sources, false);
}

Term Evaluator::fresh(Sources sources) {
  return terms_.apply(terms_.declare({"", {}, sources, false}), launch_.identity);
}

Lanes Evaluator::uniform(const Instruction& instruction, Convergence scope) {
  assumes_whole_warps = true;
  Lanes arguments = iterations;
  for (const Term index : launch_.block) arguments.push_back(known_(index));
  if (scope == Convergence::Warp) arguments.push_back(known_(launch_.warp()));
  return apply(&instruction, "agreed", instruction.getType(), arguments, on::unmodelled);
}

Lanes Evaluator::get(const Value* value) {
  if (const auto known = values_.find(value); known != values_.end()) return known->second;
  const auto* fixed = llvm::dyn_cast<llvm::Constant>(value);
  return fixed != nullptr ? constant(*fixed) : unknown(*value);
}

Lanes Evaluator::constant(const llvm::Constant& value) {
  llvm::Type* type = value.getType();
  const auto lanes = widths(type);
  // Each use of an undefined value may see another.
  const auto any = [&] {
    Lanes words;
    for (const unsigned width : lanes) {
      const Symbol& symbol =
          terms_.declare({"", width > 64 ? Range() : Range::of_bits(width, width > 1), on::unmodelled, false});
      words.push_back(terms_.apply(
          symbol, llvm::to_vector(llvm::concat<const Term>(iterations, llvm::ArrayRef(launch_.identity)))));
    }
    return words;
  };
  if (llvm::isa<llvm::UndefValue>(value) || llvm::is_contained(lanes, 65U)) return any();
  if (value.isNullValue()) return Lanes(lanes.size(), terms_.constant(0));
  if (type->isVectorTy() || count_parts(type) != 0) {
    Lanes words;
    for (unsigned index = 0; words.size() < lanes.size(); ++index) {
      const llvm::Constant* part = value.getAggregateElement(index);
      if (part == nullptr) return any();
      words.append(get(part));
    }
    return words;
  }
  if (const auto* number = llvm::dyn_cast<llvm::ConstantInt>(&value))
    return {terms_.constant(lanes[0] == 1 ? 1 : number->getSExtValue())};
  if (const auto* real = llvm::dyn_cast<llvm::ConstantFP>(&value))
    return {terms_.constant(real->getValueAPF().bitcastToAPInt().getSExtValue())};
  if (llvm::isa<llvm::GlobalVariable>(value))
    return {launch_.region_of(value).base - launch_.window(type->getPointerAddressSpace())};
  const Term computed = llvm::isa<llvm::ConstantExpr>(value) ? integer(llvm::cast<llvm::Operator>(value)) : Term();
  return computed ? Lanes{computed} : any();
}

Term Evaluator::truth(const Value* value) { return is_set(word(value)); }

Term Evaluator::generic_address(const Value* pointer) {
  return word(pointer) + launch_.window(pointer->getType()->getPointerAddressSpace());
}

llvm::SmallVector<Pointer, 1> Evaluator::resolve(Term address) {
  llvm::SmallVector<Pointer, 1> found;
  llvm::SmallVector<Pointer, 1> pending = {{nullptr, address, terms_.truth(true)}};
  while (!pending.empty()) {
    Pointer pointer = pending.pop_back_val();
    Term choice;
    const Polynomial whole(pointer.offset);
    for (const auto& [part, factor] : whole.parts) {
      if (const Region* region = launch_.anchored_at(part); region != nullptr && factor > 0) pointer.region = region;
      if (part->kind == Node::Kind::Choice && part.depends_on(on::address)) choice = part;
    }
    if (pointer.region != nullptr) pointer.offset = reduce(pointer.offset - known_(pointer.region->base), 64);
    if (pointer.region != nullptr || !choice || found.size() + pending.size() >= max_targets) {
      found.push_back(pointer);
      continue;
    }
    for (const bool is_first : {true, false}) {
      Substitution side;
      side.set(choice, choice->operands[is_first ? 1 : 2]);
      pending.push_back(
          {nullptr, side(pointer.offset), pointer.condition & (is_first ? choice->operands[0] : ~choice->operands[0])});
    }
  }
  return found;
}

Lanes Evaluator::load(const Instruction& instruction, const Effects& effects, Term address,
                      llvm::ArrayRef<Pointer> targets, bool has_own_past) {
  if (effects.is_volatile) return unknown(instruction, on::atomic);
  const auto lanes = widths(instruction.getType());
  const bool is_assembly = llvm::isa<llvm::CallBase>(instruction);
  const bool is_plain =
      effects.operation == Operation::Load && (is_assembly || !instruction.getType()->isAggregateType());
  const auto is_private = [](const Pointer& target) {
    return target.region == nullptr ||
           (target.region->visibility == Region::Visibility::Thread && !target.region->is_input);
  };
  const auto is_input = [](const Pointer& target) { return target.region != nullptr && target.region->is_input; };
  // The simulation finds out what it gets.
  if (mode_ == Mode::BlockReplay && (!is_plain || !llvm::all_of(targets, is_input)))
    return unknown(instruction, on::memory);
  if (!is_plain || lanes[0] % 8 != 0 || llvm::any_of(targets, is_private) || !context_.function.interface.is_kernel)
    return unknown(instruction, on::unmodelled | (is_plain ? on::unwritten : 0));
  if (const Term only = only_value(instruction)) return {only};
  // Assembly may load less than it yields.
  const bool is_whole = !is_assembly || 8 * effects.accesses.front().bytes == lanes.size() * lanes[0];
  if (targets.size() == 1 && targets[0].region->is_input && is_whole &&
      !context_.skippable_loads.contains(&instruction)) {
    Lanes words;
    for (const auto& [lane, width] : llvm::enumerate(lanes))
      words.push_back(launch_.load(*targets[0].region, targets[0].offset + lane * width / 8, width));
    return words;
  }
  // Without a race, two threads get the same, unless one of them has waited for a store that the other has not.
  if (has_own_past) return unknown(instruction, on::memory);
  Lanes arguments = iterations;
  for (const Term index : launch_.block) arguments.push_back(known_(index));
  arguments.push_back(address);
  return apply(&instruction, "loaded", instruction.getType(), arguments, on::memory);
}

Term Evaluator::only_value(const Instruction& reader) {
  if (mode_ != Mode::ThreadReplay) return {};
  for (const auto& [low, high] : context_.stored_ranges.lookup(&reader))
    if (known_(low).constant() && known_(low) == known_(high)) return known_(low);
  return {};
}

/// What `isspacep` says of an address whose array is known.
Term Evaluator::test_space(const llvm::CallBase& call) {
  const std::optional<Space> space = space_tested_by(call);
  if (!space || widths(call.getArgOperand(0)->getType())[0] != 64) return {};
  Term holds = terms_.truth(false);
  for (const auto& [region, offset, condition] : resolve(word(call.getArgOperand(0)))) {
    // A parameter has no space of its own here, and an array that is absent lies in none.
    const bool is_known = region != nullptr && region->space != 0 &&
                          !llvm::isa_and_present<llvm::Argument>(region->slot ? nullptr : region->object);
    if (!is_known || (region->layout && !region->layout->is_present.is_true())) return {};
    if (region->space == static_cast<unsigned>(*space)) holds |= condition;
  }
  return as_number(holds);
}

Lanes Evaluator::compute(Instruction& instruction) {
  if (llvm::isa<llvm::AllocaInst>(instruction))
    return {launch_.region_of(instruction).base - launch_.window(instruction.getType()->getPointerAddressSpace())};
  if (is_unwritten_variable(&instruction)) return unknown(instruction, on::unmodelled | on::unwritten);
  if (const Value* held = held_value(instruction)) return get(held);
  if (Lanes moved = rearrange(instruction); !moved.empty()) return moved;
  if (auto* call = llvm::dyn_cast<llvm::CallBase>(&instruction)) {
    if (const auto read = special_register_of(instruction)) {
      const Term value = special_register(*read);
      return value ? Lanes{known_(value)} : unknown(instruction);
    }
    if (const Term is_there = test_space(*call)) return {is_there};
    if (effects_of(instruction).convergence != Convergence::None) return exchange(*call);
    if (!call->doesNotAccessMemory() && direct_callee(instruction) == nullptr) {
      for (const Value* argument : call->args()) llvm::for_each(get(argument), lose);
      return unknown(instruction);
    }
  }
  if (Lanes joined = join_halves(instruction); !joined.empty()) return joined;
  // Bits of data would cost much and tell nothing.
  const bool is_costly =
      instruction.isBitwiseLogicOp() || instruction.isShift() || instruction.getOpcode() == Instruction::Mul;
  if (is_index(instruction) || !is_costly)
    if (const Term exact = integer(llvm::cast<llvm::Operator>(instruction))) return {exact};
  if (Lanes folded = fold(instruction); !folded.empty()) return folded;
  return opaque(instruction);
}

Lanes Evaluator::opaque(Instruction& instruction) {
  Lanes arguments;
  for (const Value* input : inputs_of(instruction)) arguments.append(get(input));
  const bool has_pointer =
      llvm::isa<llvm::CallBase>(instruction) &&
      llvm::any_of(inputs_of(instruction), [](const Value* input) { return input->getType()->isPointerTy(); });
  if (!has_pointer && llvm::all_of(arguments, [](Term argument) { return argument->depth < max_data_depth; })) {
    // An integer that is not modelled may be far from any value of its type.
    const bool is_number =
        instruction.getType()->isIntegerTy() && is_index(instruction) && !llvm::isa<llvm::FCmpInst>(instruction);
    const bool is_fixed = llvm::none_of(arguments, [](Term argument) { return argument.depends_on(on::anything); });
    return apply(nullptr,
                 concat(operation_name(instruction), commutes(instruction) ? commutative_mark.data() : "",
                        is_number || is_fixed ? "?" : ""),
                 instruction.getType(), arguments, is_number || is_fixed ? on::unmodelled : 0);
  }
  llvm::for_each(arguments, lose);
  return unknown(instruction);
}

Lanes Evaluator::fold(Instruction& instruction) {
  const auto is_number = [&](llvm::Type* type) {
    return (type->isIntegerTy() || type->isFloatingPointTy()) && widths(type)[0] <= 64;
  };
  if (llvm::isa<llvm::CallBase>(instruction) || !is_number(instruction.getType())) return {};
  llvm::SmallVector<llvm::Constant*> operands;
  for (const Value* operand : instruction.operands()) {
    const auto value = is_number(operand->getType()) ? word(operand).constant() : std::nullopt;
    if (!value) return {};
    const llvm::APInt bits = llvm::APInt(64, static_cast<std::uint64_t>(*value)).trunc(widths(operand->getType())[0]);
    operands.push_back(
        llvm::ConstantExpr::getBitCast(llvm::ConstantInt::get(instruction.getContext(), bits), operand->getType()));
  }
  const llvm::Constant* result = llvm::ConstantFoldInstOperands(&instruction, operands, layout_, nullptr, false);
  return result != nullptr ? constant(*result) : Lanes();
}

/// What only moves whole words.
Lanes Evaluator::rearrange(Instruction& instruction) {
  const auto lanes = widths(instruction.getType());
  if (llvm::isa<llvm::FreezeInst, llvm::BitCastInst>(instruction))
    return widths(instruction.getOperand(0)->getType()) == lanes ? get(instruction.getOperand(0)) : Lanes();
  if (auto* select = llvm::dyn_cast<llvm::SelectInst>(&instruction);
      select != nullptr && !select->getCondition()->getType()->isVectorTy()) {
    Term condition = truth(select->getCondition());
    // PTX's division is lifted with a test for zero, which would hide the quotient in a choice.
    if (llvm::any_of(select->operands(), is_division) || llvm::any_of(select->users(), is_division))
      condition = decide(condition);
    Lanes words = get(select->getTrueValue());
    for (auto&& [chosen, other] : llvm::zip(words, get(select->getFalseValue())))
      chosen = choose(condition, chosen, other);
    return words;
  }
  std::optional<std::uint64_t> lane;
  if (const auto* take = llvm::dyn_cast<llvm::ExtractValueInst>(&instruction))
    lane = first_lane(take->getAggregateOperand()->getType(), take->getIndices());
  if (const auto* put = llvm::dyn_cast<llvm::InsertValueInst>(&instruction))
    lane = first_lane(put->getType(), put->getIndices());
  if (llvm::isa<llvm::ExtractElementInst, llvm::InsertElementInst>(instruction))
    if (const auto* index = llvm::dyn_cast<llvm::ConstantInt>(instruction.operands().end()[-1]))
      lane = index->getLimitedValue();
  if (!lane) return {};
  Lanes words = get(instruction.getOperand(0));
  const bool inserts = llvm::isa<llvm::InsertValueInst, llvm::InsertElementInst>(instruction);
  const Value* part = inserts ? instruction.getOperand(1) : &instruction;
  if (*lane >= words.size()) return {};
  if (!inserts) return Lanes(llvm::ArrayRef(words).slice(*lane, lanes.size()));
  llvm::copy(get(part), words.begin() + *lane);
  return words;
}

Lanes Evaluator::exchange(llvm::CallBase& call) {
  const Effects effects = effects_of(call);
  const Convergence scope = effects.convergence;
  for (const Value* argument : call.args()) llvm::for_each(get(argument), lose);
  if (scope == Convergence::Block || (scope == Convergence::Warp && effects.operation == Operation::WarpReduction))
    return uniform(call, scope);
  if (scope == Convergence::Warp && is_election(call)) {
    Lanes words;
    for (const unsigned width : widths(call.getType()))
      words.push_back(width == 1 ? as_number(is_zero(remainder(known_(launch_.thread_rank()), warp_size)))
                                 : terms_.constant(0));
    return words;
  }
  if (const Term only = only_value(call)) {
    Lanes words = unknown(call);
    words.front() = only;
    return words;
  }
  const std::optional<Shuffle> shuffle = shuffle_of(call);
  if (scope != Convergence::Warp || !shuffle || word(shuffle->last_lane).constant() != all_lanes) return unknown(call);
  const auto lane = word(shuffle->lane).constant();
  if (!lane) return unknown(call);

  const Term value = word(shuffle->value);
  Lanes words = unknown(call);
  if (shuffle->mode == Shuffle::Mode::Butterfly && *lane >= 0 && *lane <= all_lanes)
    swapped_[words[0].node()] = {value, *lane};
  return shuffle->mode == Shuffle::Mode::Index ? broadcast(call, value, std::move(words)) : words;
}

/// Triton broadcasts the warp's index, to tell ptxas that it is one.
Lanes Evaluator::broadcast(llvm::CallBase& call, Term value, Lanes words) {
  Substitution in_first_lane;
  in_first_lane.set(launch_.thread[0], quotient(launch_.thread[0], 32) * 32);
  in_first_lane.set(launch_.identity, terms_.constant(0));
  const bool has_whole_rows = launch_.block_size[0].constant().value_or(1) % 32 == 0;
  // What a loop carries may depend on the thread without showing it.
  const bool is_idle = has_whole_rows && !value.depends_on(on::iteration) && in_first_lane(value) == value;
  if (mode_ == Mode::Proof && is_idle) context_.idle_shuffles.insert(&call);
  if (mode_ == Mode::Proof && !is_idle) context_.idle_shuffles.erase(&call);
  const Term common = uniform(call, Convergence::Warp)[0];
  words[0] = (mode_ == Mode::ThreadReplay ? context_.idle_shuffles.contains(&call) : is_idle) ? value : common;
  return words;
}

Term Evaluator::source_lane(const Shuffle& shuffle) {
  const auto control = word(shuffle.last_lane).constant();
  if (!control) return {};
  // The lanes are divided into segments, and none reads from beyond its own.
  const Term segment = terms_.constant(*control >> 8 & all_lanes);
  const Term inside = terms_.constant(all_lanes) - segment;
  const Term own = remainder(known_(launch_.thread_rank()), warp_size);
  const Term operand = remainder(word(shuffle.lane), warp_size);
  const Term first = bit_and(own, segment, 32);
  const Term limit = first + (*control & *inside.constant());
  if (shuffle.mode == Shuffle::Mode::Up) return choose(at_most(limit, own - operand), own - operand, own);
  Term source = own + operand;
  if (shuffle.mode == Shuffle::Mode::Butterfly) source = bit_xor(own, operand, 32);
  if (shuffle.mode == Shuffle::Mode::Index) source = first + bit_and(operand, inside, 32);
  return choose(at_most(source, limit), source, own);
}

/// After `x = x + shuffle_xor(x, m)` for each of five bits, all lanes hold one value.
Lanes Evaluator::join_halves(Instruction& instruction) {
  if (swapped_.empty() || !commutes(instruction) || widths(instruction.getType()).size() != 1 ||
      widths(instruction.getType())[0] > 32)
    return {};
  for (const unsigned side : {0, 1}) {
    const Term own = word(instruction.getOperand(side));
    const auto [source, bits] = swapped_.lookup(word(instruction.getOperand(1 - side)).node());
    // A product may be fused with the sum, on one side only.
    if (source != own || !llvm::isPowerOf2_32(bits) ||
        (own->symbol != nullptr && own->symbol->name.starts_with("fmul")))
      continue;
    const unsigned symmetries = symmetries_.lookup(own.node()) | bits;
    const Term exact = integer(llvm::cast<llvm::Operator>(instruction));
    Lanes result = exact ? Lanes{exact} : opaque(instruction);
    if (symmetries == all_lanes && (exact || result[0]->symbol->is_function)) {
      lose(result[0]);
      has_renamed = true;
    }
    if (symmetries == all_lanes) result = uniform(instruction, Convergence::Warp);
    symmetries_[result[0].node()] = symmetries;
    return result;
  }
  return {};
}

} // namespace ferrule::proof
