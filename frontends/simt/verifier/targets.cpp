#include "frontends/simt/verifier/targets.hpp"

#include "frontends/simt/lowering.hpp"

#include <llvm/ADT/PostOrderIterator.h>
#include <llvm/IR/IntrinsicInst.h>

namespace ferrule::simt::verifier {
namespace {

using llvm::Instruction;
using llvm::Value;
using Reach = Target::Reach;

/// The offset of what was stored at an index that is known only at run time.
constexpr std::int64_t anywhere = -1;
/// An address with more places than this in one object is taken to move without end.
constexpr std::ptrdiff_t max_places = 256;
/// An address that the library has masked is trusted to be aligned for whatever it does there.
constexpr std::uint64_t any_alignment = std::uint64_t{1} << 32;

Target whole(const Value& object, std::uint64_t bytes, llvm::Align align, bool is_writable) {
  return {&object, Reach::Window, 0, static_cast<std::int64_t>(bytes), true, is_writable, align.value()};
}

Target with_reach(const Target& target, Reach reach, std::uint64_t align) {
  return {target.object, target.reach == Reach::Lost ? Reach::Lost : reach, 0, 0, false, target.is_writable, align};
}

/// Only views can be elements of an array, and which of them this is is not known.
Target as_any_view(const Target& target) {
  Target view = with_reach(target, Reach::Unchecked, any_alignment);
  view.is_writable = true;
  return view;
}

template <class Change> TargetSet transform(const TargetSet& targets, Change change) {
  TargetSet changed;
  for (const Target& target : targets) changed.insert(change(target));
  return changed;
}

bool merge(TargetSet& into, const TargetSet& more) {
  const std::size_t size = into.size();
  for (const Target& target : more) {
    const bool is_full = std::ssize(into) >= max_places && !into.contains(target) &&
                         std::ranges::count(into, target.object, &Target::object) >= max_places;
    into.insert(is_full ? with_reach(target, Reach::Lost, 1) : target);
  }
  return into.size() != size;
}

template <class Contents> bool merge(Contents& into, const Contents& more, std::int64_t shift) {
  bool changed = false;
  for (const auto& [offset, targets] : more)
    if (!targets.empty()) changed |= merge(into[offset == anywhere ? anywhere : offset + shift], targets);
  return changed;
}

template <class Contents> Contents part_of(const Contents& contents, std::int64_t start, std::int64_t bytes) {
  Contents part;
  for (const auto& [offset, targets] : contents)
    if (offset == anywhere || (offset >= start && offset - start < bytes))
      part[offset == anywhere ? anywhere : offset - start] = targets;
  return part;
}

/// Whether it takes a pointer once round a loop. The second step has bounded that loop, unless it marked the step.
bool is_cursor_step(const llvm::GEPOperator& step) {
  const auto* instruction = llvm::dyn_cast<Instruction>(&step);
  const auto* cursor = llvm::dyn_cast<llvm::PHINode>(step.getPointerOperand());
  return instruction != nullptr && cursor != nullptr && !instruction->hasMetadata(fixed_step_metadata) &&
         llvm::is_contained(cursor->incoming_values(), instruction);
}

} // namespace

std::int64_t offset_of_part(llvm::Type* aggregate, llvm::ArrayRef<unsigned> indices, const llvm::DataLayout& layout) {
  llvm::Type* word = llvm::Type::getInt32Ty(aggregate->getContext());
  llvm::SmallVector<Value*> path = {llvm::ConstantInt::get(word, 0)};
  for (const unsigned index : indices) path.push_back(llvm::ConstantInt::get(word, index));
  return layout.getIndexedOffsetInType(aggregate, path);
}

Targets::Targets(const llvm::Function& entry, llvm::ArrayRef<Parameter> parameters, const Dialect& dialect)
    : layout_(entry.getDataLayout()), dialect_(dialect) {
  for (const auto& [argument, parameter] : llvm::zip(entry.args(), parameters)) {
    if (!argument.getType()->isPointerTy()) continue;
    Target target = whole(argument, parameter.bytes.value_or(0), parameter.align, parameter.is_writable);
    values_[&argument][0] = {parameter.bytes ? target : with_reach(target, Reach::Unchecked, target.align)};
  }
  const llvm::ReversePostOrderTraversal<const llvm::Function*> order(&entry);
  for (bool changed = true; std::exchange(changed, false);) {
    for (const llvm::BasicBlock* block : order) {
      for (const Instruction& instruction : *block) {
        if (const auto* store = llvm::dyn_cast<llvm::StoreInst>(&instruction)) {
          changed |= write(store->getPointerOperand(), contents_of(store->getValueOperand()));
        } else if (const auto* copy = llvm::dyn_cast<llvm::MemTransferInst>(&instruction)) {
          const auto* length = llvm::dyn_cast<llvm::ConstantInt>(copy->getLength());
          changed |=
              write(copy->getRawDest(), read(copy->getRawSource(), length != nullptr ? length->getSExtValue() : 0));
        } else if (const Contents found = evaluate(instruction); !found.empty()) {
          changed |= merge(values_[&instruction], found, 0);
        }
      }
    }
  }
}

TargetSet Targets::of(const Value* address) const {
  Contents contents = contents_of(address);
  return std::move(contents[contents.contains(0) ? 0 : anywhere]);
}

Targets::Contents Targets::contents_of(const Value* value) const {
  const auto* constant = llvm::dyn_cast<llvm::Constant>(value);
  return constant != nullptr ? contents_of_constant(*constant) : values_.lookup(value);
}

Targets::Contents Targets::contents_of_constant(const llvm::Constant& constant) const {
  if (const auto* table = llvm::dyn_cast<llvm::GlobalVariable>(&constant)) {
    // Any thread could write a variable that is not constant.
    if (!table->isConstant() || !table->hasDefinitiveInitializer()) return {};
    return {
        {0,
         {whole(*table, layout_.getTypeAllocSize(table->getValueType()), table->getPointerAlignment(layout_), false)}}};
  }
  if (const auto* step = llvm::dyn_cast<llvm::GEPOperator>(&constant)) return {{0, evaluate_step(*step)}};
  if (llvm::isa<llvm::AddrSpaceCastOperator>(constant)) return contents_of(constant.getOperand(0));
  Contents contents;
  if (llvm::isa<llvm::ConstantStruct, llvm::ConstantArray>(constant))
    for (const llvm::Use& part : constant.operands())
      if (const Contents inner = contents_of(part); !inner.empty())
        merge(contents, inner, offset_of_part(constant.getType(), part.getOperandNo(), layout_));
  return contents;
}

Targets::Contents Targets::evaluate(const Instruction& instruction) const {
  const auto size_of = [&](llvm::Type* type) { return static_cast<std::int64_t>(layout_.getTypeStoreSize(type)); };
  if (instruction.getType()->isFPOrFPVectorTy()) return {};
  Contents contents;
  switch (instruction.getOpcode()) {
  case Instruction::Alloca: {
    const auto& variable = llvm::cast<llvm::AllocaInst>(instruction);
    const llvm::TypeSize bytes = variable.getAllocationSize(layout_).value_or(llvm::TypeSize::getZero());
    return {{0, {whole(variable, bytes, variable.getAlign(), true)}}};
  }
  case Instruction::GetElementPtr: return {{0, evaluate_step(llvm::cast<llvm::GEPOperator>(instruction))}};
  case Instruction::Call:
    if (instruction.getType()->isPointerTy()) contents[0] = evaluate_call(llvm::cast<llvm::CallInst>(instruction));
    return contents;
  case Instruction::Load: return read(instruction.getOperand(0), size_of(instruction.getType()));
  case Instruction::ExtractValue: {
    const auto& part = llvm::cast<llvm::ExtractValueInst>(instruction);
    const Value* aggregate = part.getAggregateOperand();
    return part_of(contents_of(aggregate), offset_of_part(aggregate->getType(), part.getIndices(), layout_),
                   size_of(part.getType()));
  }
  case Instruction::InsertValue: {
    const auto& part = llvm::cast<llvm::InsertValueInst>(instruction);
    contents = contents_of(part.getAggregateOperand());
    merge(contents, contents_of(part.getInsertedValueOperand()),
          offset_of_part(part.getType(), part.getIndices(), layout_));
    return contents;
  }
  // SROA may carry an address in an integer, from one copy to the next.
  case Instruction::AddrSpaceCast:
  case Instruction::Freeze:
  case Instruction::IntToPtr:
  case Instruction::PHI:
  case Instruction::PtrToInt:
  case Instruction::Select:
    for (const Value* operand : instruction.operand_values()) merge(contents, contents_of(operand), 0);
    return contents;
  default: return {};
  }
}

TargetSet Targets::evaluate_step(const llvm::GEPOperator& step) const {
  const unsigned bits = layout_.getIndexTypeSizeInBits(step.getType());
  llvm::SmallMapVector<Value*, llvm::APInt, 4> strides;
  llvm::APInt distance(bits, 0);
  if (!step.collectOffset(layout_, bits, strides, distance)) return {};
  std::uint64_t multiples = distance.getZExtValue();
  for (const auto& [index, stride] : strides) multiples |= stride.getZExtValue();
  return transform(of(step.getPointerOperand()), [&](Target target) {
    if (target.reach == Reach::Trusted && target.align == any_alignment) return target;
    const std::uint64_t align = llvm::MinAlign(target.alignment(), multiples);
    if (target.reach != Reach::Window) return with_reach(target, target.reach, align);
    if (!strides.empty() || is_cursor_step(step)) return with_reach(target, Reach::Trusted, align);
    // So far outside, it can only be on its way to a guard that fails.
    if (!distance.isSignedIntN(40)) return with_reach(target, Reach::Unchecked, align);
    target.before += distance.getSExtValue();
    target.after -= distance.getSExtValue();
    return target;
  });
}

TargetSet Targets::evaluate_call(const llvm::CallInst& call) const {
  const llvm::StringRef name = call.getCalledOperand()->getName();
  if (const auto own = dialect_.marker_info(call); own || name == marker::shared)
    return {{.object = &call,
             .reach = Reach::Trusted,
             .is_writable = !own || own->gives_writable_memory,
             .align = any_alignment}};
  if (!llvm::is_contained({marker::guard, marker::masked, marker::phase}, name)) return {};
  const auto* last = llvm::dyn_cast<llvm::ConstantInt>(call.getArgOperand(call.arg_size() - 1));
  if (name != marker::masked && last == nullptr) return {};
  return transform(of(call.getArgOperand(0)), [&](Target target) {
    if (name == marker::masked) return with_reach(target, Reach::Trusted, any_alignment);
    if (name == marker::phase) {
      target.is_writable &=
          !llvm::is_contained({Phase::Reading, Phase::ReadingRemote}, static_cast<Phase>(last->getZExtValue()));
      return target;
    }
    target = with_reach(target, Reach::Window, target.alignment());
    target.after = last->getSExtValue();
    return target;
  });
}

Targets::Contents Targets::read(const Value* address, std::int64_t bytes) const {
  Contents found;
  if (bytes < static_cast<std::int64_t>(layout_.getPointerSize())) return found;
  for (const Target& source : of(address)) {
    const auto* table = llvm::dyn_cast<llvm::GlobalVariable>(source.object);
    const Contents held = table != nullptr ? contents_of(table->getInitializer()) : variables_.lookup(source.object);
    if (source.is_exact) {
      merge(found, part_of(held, source.before, bytes), 0);
      continue;
    }
    for (const auto& [offset, targets] : held) merge(found[anywhere], transform(targets, as_any_view));
  }
  return found;
}

bool Targets::write(const Value* address, const Contents& contents) {
  if (contents.empty()) return false;
  bool changed = false;
  for (const Target& destination : of(address)) {
    // What other threads can write is never taken for an address.
    if (!llvm::isa<llvm::AllocaInst>(destination.object)) continue;
    Contents& held = variables_[destination.object];
    if (destination.is_exact && destination.before >= 0 && destination.after > 0) {
      changed |= merge(held, contents, destination.before);
      continue;
    }
    for (const auto& [offset, targets] : contents) changed |= merge(held[anywhere], transform(targets, as_any_view));
  }
  return changed;
}

} // namespace ferrule::simt::verifier
