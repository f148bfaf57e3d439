// `rows[t].lanes[4]` is inside `rows`, and overwrites the field after `lanes`. The only trace of a field in IR is the
// `getelementptr` that selects it, so the checks walk back from each address to find those.
//
// The first field's instruction has only zeros for indices, and LLVM replaces it by its base as it inlines. So it is
// spelled as a step forward and a step back, `(row + 1)[-1].lanes`, which lasts until the optimiser runs.
#include "frontends/ir/fields.hpp"

#include <llvm/ADT/SetVector.h>
#include <llvm/Analysis/MemoryBuiltins.h>
#include <llvm/IR/GetElementPtrTypeIterator.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>

namespace ferrule {
namespace {

using llvm::Value;

/// A last field of one element, or none, is C's way to say that more follow the struct.
bool is_bounded_array(const llvm::StructType& type, unsigned index) {
  const auto* array = llvm::dyn_cast<llvm::ArrayType>(type.getElementType(index));
  return array != nullptr && (array->getNumElements() > 1 || index + 1 < type.getNumElements());
}

/// The struct whose array field this index selects, or null.
llvm::StructType* owner_at(llvm::gep_type_iterator index) {
  llvm::StructType* type = index.getStructTypeOrNull();
  const auto* number = llvm::dyn_cast<llvm::ConstantInt>(index.getOperand());
  return type != nullptr && number != nullptr && is_bounded_array(*type, number->getZExtValue()) ? type : nullptr;
}

std::optional<ArrayField> field_at(const Value& value, const llvm::DataLayout& layout) {
  const auto* step = llvm::dyn_cast<llvm::GEPOperator>(&value);
  if (step == nullptr || step->getNumIndices() < 2 || !step->getType()->isPointerTy()) return std::nullopt;
  const llvm::StructType* owner = owner_at(std::next(llvm::gep_type_begin(step), step->getNumIndices() - 1));
  if (owner == nullptr) return std::nullopt;
  return ArrayField{const_cast<Value*>(&value), layout.getTypeAllocSize(step->getResultElementType()),
                    owner->getNumElements() > 1};
}

/// The address of a global's field is folded into a constant offset, which the global's own type tells the meaning of.
/// At the start of a struct it is also that struct's address, and counts only under a subscript of the field's type or
/// its elements'.
std::optional<ArrayField> field_of_global(llvm::Constant& address, const llvm::Type* subscripted,
                                          const llvm::DataLayout& layout) {
  llvm::APInt offset(64, 0);
  const auto* global =
      llvm::dyn_cast<llvm::GlobalVariable>(address.stripAndAccumulateConstantOffsets(layout, offset, true));
  if (global == nullptr || offset.isNegative()) return std::nullopt;
  std::optional<ArrayField> innermost;
  for (llvm::Type* type = global->getValueType(); type->isAggregateType();) {
    const auto* owner = llvm::dyn_cast<llvm::StructType>(type);
    const bool is_at_start = offset.isZero();
    const std::optional<llvm::APInt> index = layout.getGEPIndexForOffset(type, offset);
    if (!index) break;
    if (owner == nullptr || !offset.isZero() || !is_bounded_array(*owner, index->getZExtValue())) continue;
    const bool is_sure = !is_at_start || type == subscripted;
    if (is_sure || type->getArrayElementType() == subscripted)
      innermost = {&address, layout.getTypeAllocSize(type), is_sure && owner->getNumElements() > 1};
  }
  return innermost;
}

std::optional<ArrayField> field_before(Value& value, const llvm::DataLayout& layout) {
  auto* step = llvm::dyn_cast<llvm::GEPOperator>(&value);
  auto* base = step != nullptr ? llvm::dyn_cast<llvm::Constant>(step->getPointerOperand()) : nullptr;
  if (base == nullptr) return std::nullopt;
  return field_of_global(*base, step->getSourceElementType(), layout);
}

/// Stands for a field where an address may also come straight from an object.
ArrayField whole(Value& object, const llvm::DataLayout& layout) {
  std::uint64_t size = 0;
  return {&object, llvm::getObjectSize(&object, size, layout, nullptr) && size != 0 ? size : unbounded_field, false};
}

/// The nearest field on each way back from `address`. Nothing if no way has one.
llvm::SmallVector<ArrayField, 1> nearest_fields(Value* address, const llvm::DataLayout& layout) {
  llvm::SmallVector<ArrayField, 1> found;
  llvm::SmallVector<Value*, 1> others;
  llvm::SmallSetVector<Value*, 8> seen;
  seen.insert(address);
  for (std::size_t next = 0; next < seen.size(); ++next) {
    Value& value = *seen[next];
    std::optional<ArrayField> field = field_at(value, layout);
    if (!field) field = field_before(value, layout);
    if (field)
      found.push_back(*field);
    else if (llvm::isa<llvm::GEPOperator, llvm::AddrSpaceCastOperator>(value))
      seen.insert(llvm::cast<llvm::User>(value).getOperand(0));
    else if (llvm::isa<llvm::PHINode, llvm::SelectInst>(value))
      seen.insert_range(
          llvm::drop_begin(llvm::cast<llvm::User>(value).operands(), llvm::isa<llvm::SelectInst>(value) ? 1 : 0));
    else if (!llvm::isa<llvm::ConstantPointerNull>(value))
      others.push_back(&value);
  }
  if (!found.empty())
    for (Value* object : others) found.push_back(whole(*object, layout));
  return found;
}

/// Ends the instruction at its first array field. Returns the one that has the remaining indices, if any.
llvm::GetElementPtrInst* split_at_field(llvm::GetElementPtrInst& step) {
  const auto indices = llvm::to_vector_of<Value*>(step.indices());
  std::size_t count = 1;
  auto index = llvm::gep_type_begin(step);
  for (; count <= indices.size() && owner_at(index) == nullptr; ++index) ++count;
  if (count > indices.size() || !step.getType()->isPointerTy()) return nullptr;

  llvm::IRBuilder<> ir(&step);
  const auto create = [&](llvm::Type* type, Value* base, llvm::ArrayRef<Value*> path) {
    return ir.Insert(llvm::GetElementPtrInst::Create(type, base, path));
  };
  Value* base = step.getPointerOperand();
  llvm::SmallVector<Value*> path(llvm::ArrayRef(indices).take_front(count));
  if (llvm::all_of(path, [](const Value* each) {
        return llvm::isa<llvm::Constant>(each) && llvm::cast<llvm::Constant>(each)->isNullValue();
      })) {
    base = create(step.getSourceElementType(), base, ir.getInt64(1));
    path.front() = ir.getInt64(-1);
  } else if (count == indices.size()) {
    return nullptr;
  }
  llvm::GetElementPtrInst* field = create(step.getSourceElementType(), base, path);
  path.assign({ir.getInt64(0)});
  path.append(indices.begin() + static_cast<std::ptrdiff_t>(count), indices.end());
  llvm::GetElementPtrInst* rest = path.size() > 1 ? create(field->getResultElementType(), field, path) : nullptr;
  step.replaceAllUsesWith(rest != nullptr ? rest : field);
  step.eraseFromParent();
  return rest;
}

} // namespace

void keep_array_fields(llvm::Function& function) {
  for (llvm::Instruction& instruction : llvm::make_early_inc_range(llvm::instructions(function)))
    for (auto* step = llvm::dyn_cast<llvm::GetElementPtrInst>(&instruction); step != nullptr;)
      step = split_at_field(*step);
}

bool selects_array_field(const Value& value) {
  const auto* step = llvm::dyn_cast<llvm::GetElementPtrInst>(&value);
  return step != nullptr && field_at(*step, step->getDataLayout());
}

llvm::SmallVector<llvm::SmallVector<ArrayField, 1>, 1> array_fields_around(Value* address,
                                                                           const llvm::DataLayout& layout) {
  llvm::SmallVector<llvm::SmallVector<ArrayField, 1>, 1> levels;
  llvm::SmallPtrSet<const Value*, 2> starts;
  while (address != nullptr) {
    llvm::SmallVector<ArrayField, 1> fields = nearest_fields(address, layout);
    if (fields.empty() || !starts.insert(fields.front().start).second) break;
    auto* step = fields.size() == 1 ? llvm::dyn_cast<llvm::GEPOperator>(fields.front().start) : nullptr;
    address = step != nullptr ? step->getPointerOperand() : nullptr;
    levels.push_back(std::move(fields));
  }
  return levels;
}

bool stays_in_array_fields(Value* address, std::uint64_t bytes, const llvm::DataLayout& layout) {
  const auto locate = [&](const Value* pointer) {
    llvm::APInt offset(64, 0);
    const Value* base = pointer->stripAndAccumulateConstantOffsets(layout, offset, true);
    return std::pair(base, offset.getZExtValue());
  };
  return llvm::all_of(array_fields_around(address, layout), [&](llvm::ArrayRef<ArrayField> choices) {
    return llvm::any_of(choices, [&](const ArrayField& field) {
      const auto [base, offset] = locate(address);
      const auto [fields_base, start] = locate(field.start);
      return base == fields_base && bytes <= field.size && offset - start <= field.size - bytes;
    });
  });
}

} // namespace ferrule
