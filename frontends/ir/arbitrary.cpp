#include "frontends/ir/arbitrary.hpp"

#include <llvm/IR/Instructions.h>
#include <llvm/IR/Module.h>

namespace ferrule {
namespace {

constexpr llvm::StringLiteral unwritten_metadata = "ferrule.unwritten";
constexpr std::size_t max_runs = 64;

struct Run {
  std::uint64_t start;
  std::uint64_t end;
};

bool has_padding(llvm::Type* type, const llvm::DataLayout& layout) {
  if (type->isArrayTy()) return has_padding(type->getArrayElementType(), layout);
  if (!type->isStructTy()) return layout.getTypeStoreSize(type) != layout.getTypeAllocSize(type);
  // C++ gives a struct without fields one byte.
  if (type->getStructNumElements() == 1 && type->getStructElementType(0)->isIntegerTy(8)) return true;
  return layout.getStructLayout(llvm::cast<llvm::StructType>(type))->hasPadding() ||
         llvm::any_of(type->subtypes(), [&](llvm::Type* field) { return has_padding(field, layout); });
}

/// The bytes of a variable that some load or store reaches, each at a constant offset.
void find_accesses(const llvm::Value& pointer, std::uint64_t start, const llvm::DataLayout& layout,
                   std::vector<Run>& runs) {
  for (const llvm::User* user : pointer.users()) {
    llvm::APInt offset(64, 0);
    if (llvm::getLoadStorePointerOperand(user) == &pointer)
      runs.push_back({start, start + layout.getTypeStoreSize(llvm::getLoadStoreType(user))});
    else if (user->getType()->isPointerTy() && llvm::isa<llvm::GetElementPtrInst, llvm::AddrSpaceCastInst>(user) &&
             user->stripAndAccumulateConstantOffsets(layout, offset, /*AllowNonInbounds=*/true) != user)
      find_accesses(*user, offset.getZExtValue(), layout, runs);
  }
}

/// The bytes that are no padding. Clang spells the padding at the end of an over-aligned struct as an array of bytes,
/// and an empty struct as one byte. Fields of these types differ only in that the code accesses them.
void find_fields(llvm::Type* type, std::uint64_t start, const llvm::DataLayout& layout, llvm::ArrayRef<Run> accesses,
                 std::vector<Run>& runs) {
  auto* record = llvm::dyn_cast<llvm::StructType>(type);
  const auto start_of = [&](unsigned field) { return start + layout.getStructLayout(record)->getElementOffset(field); };
  const auto is_filler = [&](unsigned field) {
    llvm::Type* own = record->getElementType(field);
    const auto is_inside = [&](const Run& access) {
      return access.start >= start_of(field) && access.end <= start_of(field) + layout.getTypeStoreSize(own);
    };
    return field + 1 == record->getNumElements() &&
           (field == 0 ? own->isIntegerTy(8) : own->isArrayTy() && own->getArrayElementType()->isIntegerTy(8)) &&
           llvm::none_of(accesses, is_inside);
  };
  if (record != nullptr) {
    for (const unsigned field : llvm::seq(record->getNumElements()))
      if (!is_filler(field)) find_fields(record->getElementType(field), start_of(field), layout, accesses, runs);
  } else if (type->isArrayTy() && has_padding(type, layout)) {
    llvm::Type* element = type->getArrayElementType();
    for (std::uint64_t index = 0; index < type->getArrayNumElements() && runs.size() <= max_runs; ++index)
      find_fields(element, start + index * layout.getTypeAllocSize(element), layout, accesses, runs);
  } else if (!runs.empty() && runs.back().end == start) {
    runs.back().end += layout.getTypeStoreSize(type);
  } else {
    runs.push_back({start, start + layout.getTypeStoreSize(type)});
  }
}

llvm::Value* create_unwritten(llvm::IRBuilderBase& ir, llvm::Type* type, const llvm::AllocaInst& variable) {
  auto* value = llvm::cast<llvm::Instruction>(create_arbitrary(ir, type));
  // Inlining adds suffixes to a variable's name.
  llvm::Metadata* name = llvm::MDString::get(ir.getContext(), variable.getName().split('.').first);
  value->setMetadata(unwritten_metadata, llvm::MDNode::get(ir.getContext(), name));
  return value;
}

} // namespace

void fill_variable(llvm::IRBuilderBase& ir, llvm::AllocaInst& variable) {
  llvm::Type* type = variable.getAllocatedType();
  const auto size = variable.getAllocationSize(variable.getDataLayout());
  // An `i1` is loaded and stored as a byte.
  if (type->isIntegerTy(1)) type = ir.getInt8Ty();
  if (type->isSingleValueType() && !variable.isArrayAllocation()) {
    ir.CreateAlignedStore(create_unwritten(ir, type, variable), &variable, variable.getAlign());
    return;
  }
  if (!size || size->isZero()) return;
  std::vector<Run> runs;
  std::vector<Run> accesses;
  find_accesses(variable, 0, variable.getDataLayout(), accesses);
  if (!variable.isArrayAllocation()) find_fields(type, 0, variable.getDataLayout(), accesses, runs);
  if (variable.isArrayAllocation() || runs.size() > max_runs) runs = {{0, *size}};
  // Padding may be copied, though nothing has written it.
  if (runs.size() != 1 || runs.front().end - runs.front().start != *size)
    ir.CreateMemSet(&variable, create_arbitrary(ir, ir.getInt8Ty()), *size, variable.getAlign());
  for (const auto& [start, end] : runs)
    ir.CreateMemSet(start == 0 ? &variable : ir.CreatePtrAdd(&variable, ir.getInt64(start)),
                    create_unwritten(ir, ir.getInt8Ty(), variable), end - start,
                    llvm::commonAlignment(variable.getAlign(), start));
}

bool is_unwritten_variable(const llvm::Value* value) {
  const auto* frozen = llvm::dyn_cast<llvm::FreezeInst>(value);
  return frozen != nullptr && !frozen->use_empty() && frozen->hasMetadata(unwritten_metadata);
}

llvm::StringRef variable_name_of(const llvm::Instruction& unwritten) {
  return llvm::cast<llvm::MDString>(unwritten.getMetadata(unwritten_metadata)->getOperand(0))->getString();
}

} // namespace ferrule
