#include "linker/guard/object_tags.hpp"

#include <llvm/ADT/SmallVectorExtras.h>
#include <llvm/IR/Instructions.h>

namespace ferrule {

using llvm::Value;

llvm::Constant* ObjectTags::of_object(const Value& object) {
  const unsigned number = numbers_.try_emplace(&object, numbers_.size()).first->second;
  return llvm::ConstantInt::get(llvm::Type::getInt32Ty(object.getContext()), number);
}

std::optional<llvm::SmallVector<Value*, 2>> ObjectTags::sources_of(Value& address) const {
  const Pointees pointees = kernel_.provenance().of(&address);
  const auto is_first = [&](const Origin& origin) { return origin.object == pointees.origins.front().object; };
  if (llvm::all_of(pointees.origins, is_first)) return llvm::SmallVector<Value*, 2>();
  if (!address.getType()->isIntOrPtrTy()) return std::nullopt;
  if (auto* choice = llvm::dyn_cast<llvm::SelectInst>(&address))
    return {{choice->getTrueValue(), choice->getFalseValue()}};
  if (auto* phi = llvm::dyn_cast<llvm::PHINode>(&address)) return llvm::to_vector<2>(phi->operand_values());
  if (!llvm::isa<llvm::GetElementPtrInst, llvm::CastInst, llvm::BinaryOperator, llvm::FreezeInst>(address))
    return std::nullopt;
  const auto sources = llvm::filter_to_vector<2>(llvm::cast<llvm::User>(address).operand_values(), [&](Value* operand) {
    return kernel_.provenance().of(operand).holds_address();
  });
  return sources.size() == 1 ? std::optional(sources) : std::nullopt;
}

Value* ObjectTags::of_address(Value& address) {
  llvm::SetVector<Value*> values;
  values.insert(&address);
  for (std::size_t next = 0; next < values.size(); ++next) {
    const auto sources = sources_of(*values[next]);
    if (!sources) return nullptr;
    values.insert_range(*sources);
  }
  return emit(address);
}

Value* ObjectTags::emit(Value& address) {
  if (Value* known = tags_.lookup(&address)) return known;
  const auto sources = sources_of(address).value_or(llvm::SmallVector<Value*, 2>());
  if (sources.empty()) {
    // Null gets a number that is no array's.
    const Pointees pointees = kernel_.provenance().of(&address);
    return of_object(pointees.origins.empty() ? address : *pointees.origins.front().object);
  }
  if (auto* phi = llvm::dyn_cast<llvm::PHINode>(&address)) {
    auto* tag =
        llvm::PHINode::Create(llvm::Type::getInt32Ty(address.getContext()), sources.size(), "", phi->getIterator());
    tags_[phi] = tag;
    for (const auto& [source, block] : llvm::zip(sources, phi->blocks())) tag->addIncoming(emit(*source), block);
    return tag;
  }
  Value* tag = emit(*sources.front());
  if (auto* choice = llvm::dyn_cast<llvm::SelectInst>(&address))
    tag = llvm::SelectInst::Create(choice->getCondition(), tag, emit(*sources.back()), "", choice->getIterator());
  return tags_[&address] = tag;
}

} // namespace ferrule
