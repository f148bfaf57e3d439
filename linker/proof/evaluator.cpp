// Integers that lead to an address or a branch are modelled exactly. Any other value is an unknown function of its
// operands, which is enough to tell that two threads store the same.
#include "linker/proof/evaluator.hpp"

#include "abi/support/text.hpp"
#include "frontends/ptx/assembly.hpp"
#include "linker/proof/machine.hpp"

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
constexpr unsigned all_lanes = 31;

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

bool is_commutative(const Instruction& instruction) {
  const llvm::Function* callee = ownership::direct_callee(instruction);
  return callee != nullptr
             ? llvm::is_contained({"__nv_fmaxf", "__nv_fminf", "__nv_fmax", "__nv_fmin"}, callee->getName())
             : instruction.isCommutative() && llvm::size(inputs_of(instruction)) == 2;
}

/// The mode is empty for any other call.
struct Shuffle {
  explicit Shuffle(const llvm::CallBase& call) {
    if (llvm::StringRef name = call.getCalledOperand()->getName(); name.consume_front("llvm.nvvm.shfl.sync.")) {
      mode = name.split('.').first;
      llvm::append_range(operands, llvm::drop_begin(call.args()));
      return;
    }
    llvm::StringRef opcode = ptx::assembly_opcode(call);
    if (!opcode.consume_front("shfl.sync.")) return;
    const llvm::StringRef text = llvm::cast<llvm::InlineAsm>(call.getCalledOperand())->getAsmString();
    const unsigned outputs = call.getType()->isStructTy() ? 2 : 1;
    for (llvm::StringRef operand : llvm::drop_begin(llvm::split(text, ", "))) {
      unsigned number = 0;
      const bool is_register = operand.consume_front("$");
      if (operand.getAsInteger(10, number)) break;
      operands.push_back(is_register ? call.getArgOperand(number - outputs)
                                     : llvm::ConstantInt::get(llvm::Type::getInt32Ty(call.getContext()), number));
    }
    if (operands.size() >= 3) mode = opcode.split('.').first;
  }

  llvm::StringRef mode;
  /// The value, the lane or distance, and the last lane of a segment.
  llvm::SmallVector<const Value*, 4> operands;
};

} // namespace

bool is_division(const Value* value) {
  return llvm::isa<Instruction>(value) && llvm::cast<Instruction>(value)->isIntDivRem();
}

Evaluator::Evaluator(Problem& problem, Substitution& known)
    : problem_(problem), launch_(problem.launch), terms_(problem.terms), known_(known),
      layout_(problem.subject.ir.getDataLayout()) {
  for (const auto& [argument, value] : llvm::zip(problem.subject.ir.args(), launch_.arguments)) {
    if (argument.hasByValAttr()) {
      Region& copy = launch_.region_of(argument);
      copy.is_input = problem.subject.function.is_kernel && !problem.subject.provenance.is_stored_to(&argument);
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
  for (Instruction& instruction : llvm::instructions(problem_.subject.ir)) {
    const bool takes_sizes = llvm::isa<llvm::MemIntrinsic>(instruction) ||
                             ownership::direct_callee(instruction) != nullptr ||
                             (llvm::isa<llvm::CallBase>(instruction) &&
                              ptx::assembly_opcode(llvm::cast<llvm::CallBase>(instruction)).starts_with("cp."));
    for (const Value* operand : instruction.operands())
      if (instruction.isTerminator() || operand->getType()->isPointerTy() ||
          (takes_sizes && operand->getType()->isIntegerTy()))
        pending.push_back(operand);
    if (llvm::isa<llvm::SelectInst, llvm::AssumeInst>(instruction)) pending.push_back(instruction.getOperand(0));
  }
  while (!pending.empty()) {
    const auto* instruction = llvm::dyn_cast<Instruction>(pending.back());
    pending.pop_back();
    if (instruction != nullptr && !instruction->getType()->isFPOrFPVectorTy() && indices_.insert(instruction).second)
      llvm::append_range(pending, instruction->operand_values());
  }
}

llvm::SmallVector<unsigned, 1> Evaluator::widths(llvm::Type* type) const {
  if (!type->isSized()) return {};
  if (const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(type))
    return llvm::SmallVector<unsigned, 1>(vector->getNumElements(), widths(vector->getElementType()).front());
  const auto width = [&](llvm::Type* part) {
    return static_cast<unsigned>(std::clamp<std::uint64_t>(layout_.getTypeSizeInBits(part), 1, 65));
  };
  if (type->isStructTy() && type->getStructNumElements() != 0)
    return llvm::to_vector<1>(llvm::map_range(type->subtypes(), width));
  return {width(type)};
}

Words Evaluator::apply(const void* owner, const std::string& name, llvm::Type* type, llvm::ArrayRef<Term> arguments,
                       Sources sources, bool is_function) {
  Words words;
  for (const auto& [lane, width] : llvm::enumerate(widths(type))) {
    const Symbol*& symbol = problem_.symbols[{owner, name + '#' + std::to_string(lane)}];
    // What is wider than 64 bits is never looked into, and so needs no range.
    if (symbol == nullptr)
      symbol = &terms_.declare({name, width > 64 ? Range() : Range::of_bits(width, width > 1), sources, is_function});
    words.push_back(terms_.apply(*symbol, arguments));
  }
  return words;
}

Words Evaluator::unknown(const Value& value, Sources sources) {
  Words arguments = iterations;
  arguments.push_back(launch_.identity);
  return apply(&value, "own", value.getType(), arguments, sources, false);
}

Words Evaluator::agreed(const Instruction& instruction, Meeting scope) {
  assumes_whole_warps = true;
  Words arguments = iterations;
  for (const Term index : launch_.block) arguments.push_back(known_(index));
  if (scope == Meeting::Warp) arguments.push_back(known_(launch_.warp()));
  return apply(&instruction, "agreed", instruction.getType(), arguments, on::guess);
}

Words Evaluator::get(const Value* value) {
  if (const auto known = values_.find(value); known != values_.end()) return known->second;
  const auto* fixed = llvm::dyn_cast<llvm::Constant>(value);
  return fixed != nullptr ? constant(*fixed) : unknown(*value);
}

Words Evaluator::constant(const llvm::Constant& value) {
  llvm::Type* type = value.getType();
  const auto lanes = widths(type);
  // Each use of an undefined value may see another.
  const auto any = [&] {
    Words words;
    for (const unsigned width : lanes) {
      const Symbol& symbol =
          terms_.declare({"", width > 64 ? Range() : Range::of_bits(width, width > 1), on::guess, false});
      words.push_back(terms_.apply(
          symbol, llvm::to_vector(llvm::concat<const Term>(iterations, llvm::ArrayRef(launch_.identity)))));
    }
    return words;
  };
  if (llvm::isa<llvm::UndefValue>(value) || llvm::is_contained(lanes, 65U)) return any();
  if (value.isNullValue()) return Words(lanes.size(), terms_.constant(0));
  if (type->isVectorTy() || type->isStructTy()) {
    Words words;
    for (unsigned lane = 0; lane < lanes.size(); ++lane) {
      const llvm::Constant* part = value.getAggregateElement(lane);
      if (part == nullptr || widths(part->getType()).size() != 1) return any();
      words.push_back(word(part));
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
  return computed ? Words{computed} : any();
}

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

Words Evaluator::load(const Instruction& instruction, Term address, llvm::ArrayRef<Pointer> targets) {
  const auto* call = llvm::dyn_cast<llvm::CallBase>(&instruction);
  const llvm::StringRef opcode = call != nullptr ? ptx::assembly_opcode(*call) : "";
  if (instruction.isVolatile() || opcode.contains(".volatile")) return unknown(instruction, on::signal);
  const auto lanes = widths(instruction.getType());
  const bool is_plain = call == nullptr ? !instruction.getType()->isAggregateType() : opcode.starts_with("ld.");
  const auto is_private = [](const Pointer& target) {
    return target.region == nullptr || (target.region->reach == Region::Reach::Thread && !target.region->is_input);
  };
  if (!is_plain || lanes[0] % 8 != 0 || llvm::any_of(targets, is_private) || !problem_.subject.function.is_kernel)
    return unknown(instruction);
  // Assembly may load less than it yields.
  const bool is_whole = call == nullptr || 8 * ptx::assembly_address(*call, 0).bytes == lanes.size() * lanes[0];
  if (targets.size() == 1 && targets[0].region->is_input && is_whole) {
    Words words;
    for (const auto& [lane, width] : llvm::enumerate(lanes))
      words.push_back(launch_.load(*targets[0].region, targets[0].offset + lane * width / 8, width));
    return words;
  }
  Words arguments = iterations;
  for (const Term index : launch_.block) arguments.push_back(known_(index));
  arguments.push_back(address);
  return apply(&instruction, "loaded", instruction.getType(), arguments, on::memory);
}

Words Evaluator::compute(Instruction& instruction) {
  if (llvm::isa<llvm::AllocaInst>(instruction))
    return {launch_.region_of(instruction).base - launch_.window(instruction.getType()->getPointerAddressSpace())};
  if (Words moved = rearrange(instruction); !moved.empty()) return moved;
  if (auto* call = llvm::dyn_cast<llvm::CallBase>(&instruction)) {
    llvm::StringRef name = call->isInlineAsm() ? ptx::assembly_opcode(*call) : call->getCalledOperand()->getName();
    if (name.consume_front("%") || name.consume_front("llvm.nvvm.read.ptx.sreg.")) {
      const Term value = special_register(name);
      return value ? Words{known_(value)} : unknown(instruction);
    }
    if (ownership::effects_of(instruction).meeting != Meeting::None) return exchange(*call);
    if (!call->doesNotAccessMemory() && ownership::direct_callee(instruction) == nullptr) {
      for (const Value* argument : call->args()) llvm::for_each(get(argument), lose);
      return unknown(instruction);
    }
  }
  if (Words joined = join_halves(instruction); !joined.empty()) return joined;
  // Bits of data would cost much and tell nothing.
  const bool is_costly =
      instruction.isBitwiseLogicOp() || instruction.isShift() || instruction.getOpcode() == Instruction::Mul;
  if (is_index(instruction) || !is_costly)
    if (const Term exact = integer(llvm::cast<llvm::Operator>(instruction))) return {exact};
  if (Words folded = fold(instruction); !folded.empty()) return folded;
  return opaque(instruction);
}

Words Evaluator::opaque(Instruction& instruction) {
  Words arguments;
  for (const Value* input : inputs_of(instruction)) arguments.append(get(input));
  const bool has_pointer =
      llvm::isa<llvm::CallBase>(instruction) &&
      llvm::any_of(inputs_of(instruction), [](const Value* input) { return input->getType()->isPointerTy(); });
  if (!has_pointer && llvm::all_of(arguments, [](Term argument) { return argument->depth < max_data_depth; })) {
    // An integer that is not modelled may be far from any value of its type.
    const bool is_number =
        instruction.getType()->isIntegerTy() && is_index(instruction) && !llvm::isa<llvm::FCmpInst>(instruction);
    const bool is_fixed = llvm::none_of(arguments, [](Term argument) { return argument.depends_on(on::anything); });
    return apply(nullptr, operation_name(instruction) + (is_number || is_fixed ? "?" : ""), instruction.getType(),
                 arguments, is_number || is_fixed ? on::guess : 0);
  }
  llvm::for_each(arguments, lose);
  return unknown(instruction);
}

Words Evaluator::fold(Instruction& instruction) {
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
  return result != nullptr ? constant(*result) : Words();
}

/// What only moves whole words.
Words Evaluator::rearrange(Instruction& instruction) {
  const auto lanes = widths(instruction.getType());
  if (llvm::isa<llvm::FreezeInst, llvm::BitCastInst>(instruction))
    return widths(instruction.getOperand(0)->getType()) == lanes ? get(instruction.getOperand(0)) : Words();
  if (auto* select = llvm::dyn_cast<llvm::SelectInst>(&instruction);
      select != nullptr && !select->getCondition()->getType()->isVectorTy()) {
    Term condition = truth(select->getCondition());
    // PTX's division is lifted with a test for zero, which would hide the quotient in a choice.
    if (llvm::any_of(select->operands(), is_division) || llvm::any_of(select->users(), is_division))
      condition = decide(condition);
    Words words = get(select->getTrueValue());
    for (auto&& [chosen, other] : llvm::zip(words, get(select->getFalseValue())))
      chosen = choose(condition, chosen, other);
    return words;
  }
  std::optional<std::uint64_t> lane;
  if (const auto* take = llvm::dyn_cast<llvm::ExtractValueInst>(&instruction);
      take != nullptr && take->getNumIndices() == 1)
    lane = take->getIndices()[0];
  if (const auto* put = llvm::dyn_cast<llvm::InsertValueInst>(&instruction);
      put != nullptr && put->getNumIndices() == 1)
    lane = put->getIndices()[0];
  if (llvm::isa<llvm::ExtractElementInst, llvm::InsertElementInst>(instruction))
    if (const auto* index = llvm::dyn_cast<llvm::ConstantInt>(instruction.operands().end()[-1]))
      lane = index->getLimitedValue();
  if (!lane || instruction.getOperand(0)->getType()->isArrayTy()) return {};
  Words words = get(instruction.getOperand(0));
  const bool inserts = llvm::isa<llvm::InsertValueInst, llvm::InsertElementInst>(instruction);
  const Value* part = inserts ? instruction.getOperand(1) : &instruction;
  if (*lane >= words.size() || widths(part->getType()).size() != 1) return {};
  if (!inserts) return {words[*lane]};
  words[*lane] = word(part);
  return words;
}

Words Evaluator::exchange(llvm::CallBase& call) {
  const Meeting meeting = ownership::effects_of(call).meeting;
  const llvm::StringRef name = call.isInlineAsm() ? ptx::assembly_opcode(call) : call.getCalledOperand()->getName();
  const Shuffle shuffle(call);
  for (const Value* argument : call.args()) llvm::for_each(get(argument), lose);
  if (meeting == Meeting::Block || (meeting == Meeting::Warp && (name.contains("vote.") || name.contains("redux."))))
    return agreed(call, meeting);
  if (meeting != Meeting::Warp || shuffle.mode.empty() || word(shuffle.operands[2]).constant() != all_lanes)
    return unknown(call);
  const auto lane = word(shuffle.operands[1]).constant();
  if (!lane) return unknown(call);

  const Term value = word(shuffle.operands[0]);
  Words words = unknown(call);
  if (shuffle.mode == "bfly" && *lane >= 0 && *lane <= all_lanes) swapped_[words[0].node()] = {value, *lane};
  if (shuffle.mode != "idx") return words;
  // Triton broadcasts the warp's index, to tell ptxas that it is one.
  Substitution first_lane;
  first_lane.set(launch_.thread[0], quotient(launch_.thread[0], 32) * 32);
  first_lane.set(launch_.identity, terms_.constant(0));
  const bool has_whole_rows = launch_.block_size[0].constant().value_or(1) % 32 == 0;
  const bool is_symbolic = known_(launch_.thread[0]) == launch_.thread[0];
  // What a loop carries may depend on the thread without showing it.
  if (is_symbolic && (!has_whole_rows || value.depends_on(on::iteration) || first_lane(value) != value))
    problem_.idle_shuffles.erase(&call);
  else if (is_symbolic)
    problem_.idle_shuffles.insert(&call);
  const Term common = agreed(call, meeting)[0];
  words[0] = problem_.idle_shuffles.contains(&call) ? value : common;
  return words;
}

/// After `x = x + shuffle_xor(x, m)` for each of five bits, all lanes hold one value.
Words Evaluator::join_halves(Instruction& instruction) {
  if (swapped_.empty() || !is_commutative(instruction) || widths(instruction.getType()).size() != 1) return {};
  for (const unsigned side : {0, 1}) {
    const Term own = word(instruction.getOperand(side));
    const auto [source, bits] = swapped_.lookup(word(instruction.getOperand(1 - side)).node());
    // A product may be fused with the sum, on one side only.
    if (source != own || !llvm::isPowerOf2_32(bits) ||
        (own->symbol != nullptr && own->symbol->name.starts_with("fmul")))
      continue;
    const unsigned symmetries = symmetries_.lookup(own.node()) | bits;
    const Words result = symmetries == all_lanes ? agreed(instruction, Meeting::Warp) : unknown(instruction);
    symmetries_[result[0].node()] = symmetries;
    return result;
  }
  return {};
}

} // namespace ferrule::proof
