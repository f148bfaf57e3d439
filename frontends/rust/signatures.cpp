// A Rust function's signature. rustc passes each aggregate as integers of its alignment, which say nothing of its
// fields, so the types come from the debug information where there is any.
#include "frontends/ir/draft.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/ir/target.hpp"
#include "frontends/ir/types.hpp"
#include "frontends/rust/frontend.hpp"

#include "abi/type_match.hpp"

#include <llvm/IR/DebugInfoMetadata.h>

namespace ferrule::rust {
namespace {

using llvm::DICompositeType;
using llvm::DIDerivedType;
using llvm::DIType;

constexpr int max_depth = 64;

llvm::SmallVector<const DIDerivedType*> members_of(const DIType* type) {
  llvm::SmallVector<const DIDerivedType*> members;
  if (const auto* record = llvm::dyn_cast_or_null<DICompositeType>(type))
    for (const llvm::DINode* element : record->getElements())
      if (const auto* member = llvm::dyn_cast_or_null<DIDerivedType>(element)) members.push_back(member);
  return members;
}

/// Of an `Option<&T>`, the `&T`.
const DIType* optional_reference(const DIType& type) {
  const auto* option = llvm::dyn_cast<DICompositeType>(&type);
  if (option == nullptr || !type.getName().starts_with("Option<&") || option->getElements().size() != 1) return nullptr;
  for (const DIDerivedType* variant : members_of(llvm::dyn_cast_or_null<DIType>(option->getElements()[0])))
    if (const auto fields = members_of(variant->getBaseType()); fields.size() == 1) return fields[0]->getBaseType();
  return nullptr;
}

std::optional<Type> scalar_of(const llvm::DIBasicType& type) {
  const std::uint64_t bits = type.getSizeInBits();
  std::optional<Scalar> scalar = integer_scalar(bits / 8, type.getEncoding() == llvm::dwarf::DW_ATE_signed);
  if (type.getEncoding() == llvm::dwarf::DW_ATE_boolean) scalar = Scalar::Bool;
  if (type.getEncoding() == llvm::dwarf::DW_ATE_float) scalar = scalar_named("f" + std::to_string(bits));
  return scalar ? std::optional(Type::of(*scalar)) : std::nullopt;
}

/// Reads types, and notes whether they can change behind a shared reference.
class TypeReader {
public:
  /// Nothing for a type that C has no like of, such as an enum with fields.
  std::optional<Type> read(const DIType* type, int depth = 0) {
    if (type == nullptr || depth > max_depth || type->getSizeInBits() / 8 > max_type_size) return std::nullopt;
    if (const auto* basic = llvm::dyn_cast<llvm::DIBasicType>(type)) return scalar_of(*basic);
    if (type->getTag() == llvm::dwarf::DW_TAG_pointer_type) return Type::pointer_to({});
    const auto* composite = llvm::dyn_cast<DICompositeType>(type);
    if (composite == nullptr) return std::nullopt;
    if (type->getTag() == llvm::dwarf::DW_TAG_structure_type) return read_struct(*composite, depth);
    std::optional<Type> element = read(composite->getBaseType(), depth + 1);
    if (type->getTag() != llvm::dwarf::DW_TAG_array_type || !element) return element;
    return Type::array_of(*element, type->getSizeInBits() / 8 / element->size);
  }

  bool has_cell = false;

private:
  std::optional<Type> read_struct(const DICompositeType& record, int depth) {
    has_cell |= record.getName().starts_with("UnsafeCell<");
    Type type{.kind = Type::Kind::Struct,
              .size = record.getSizeInBits() / 8,
              .align = std::max<std::uint64_t>(record.getAlignInBytes(), 1),
              .name = record.getName().str()};
    const auto members = members_of(&record);
    if (members.size() != record.getElements().size() || type.size == 0) return std::nullopt;
    for (const DIDerivedType* member : members) {
      if (member->getSizeInBits() == 0) continue;
      std::optional<Type> field = read(member->getBaseType(), depth + 1);
      if (!field || ++fields_ > max_type_size) return std::nullopt;
      type.fields.push_back({member->getName().str(), std::move(*field), member->getOffsetInBits() / 8});
    }
    std::ranges::sort(type.fields, {}, &Field::offset);
    return unwrap(type);
  }

  std::uint64_t fields_ = 0;
};

/// A reference, a slice or a raw pointer.
struct Borrow {
  Type element;
  /// Without a slice's extent, which is the parameter after it.
  ArraySpec array;
  bool is_slice = false;
};

std::optional<Borrow> borrow_of(const DIType* type) {
  if (type == nullptr) return std::nullopt;
  const DIType* optional = optional_reference(*type);
  if (optional != nullptr) type = optional;
  const bool is_reference = type->getName().starts_with("&");
  const auto members = members_of(type);
  const bool is_slice = is_reference && members.size() == 2 && members[0]->getName() == "data_ptr";
  const auto* pointer = llvm::dyn_cast_or_null<DIDerivedType>(is_slice ? members[0]->getBaseType() : type);
  if (pointer == nullptr || (is_slice && optional != nullptr)) return std::nullopt;
  TypeReader reader;
  const std::optional<Type> pointee = reader.read(pointer->getBaseType());
  if (!pointee) return std::nullopt;

  Borrow borrow{*pointee, {.optional = optional != nullptr}, is_slice};
  if (is_slice || !is_reference) borrow.array.extents.emplace_back();
  for (; borrow.element.is(Type::Kind::Array); borrow.element = Type(*borrow.element.element))
    borrow.array.extents.emplace_back(Expression::constant(borrow.element.count()));
  if (borrow.array.extents.empty()) borrow.array.extents.emplace_back(Expression::constant(1));
  if (type->getName().starts_with("&mut "))
    borrow.array.access = Access::Mut;
  else if (is_reference && !reader.has_cell)
    borrow.array.access = Access::Read;
  return borrow;
}

std::string name_of_parameter(const llvm::DISubprogram& source, unsigned index) {
  for (const llvm::DINode* node : source.getRetainedNodes())
    if (const auto* variable = llvm::dyn_cast<llvm::DILocalVariable>(node);
        variable != nullptr && variable->getArg() == index + 1)
      return variable->getName().str();
  return "";
}

Signature machine_signature(const llvm::Function& function) {
  Signature signature = signature_of(function);
  const auto make_opaque = [](Type& type) {
    if (type.is_aggregate()) type = Type::bytes(type.size, type.align);
  };
  make_opaque(signature.result);
  for (Signature::Entry& entry : signature.parameters) make_opaque(entry.type);
  return signature;
}

std::optional<Interface> described_interface(const llvm::Function& function, const Signature& machine) {
  const llvm::DISubprogram* source = function.getSubprogram();
  if (source == nullptr || source->getType() == nullptr || source->getType()->getTypeArray().size() == 0)
    return std::nullopt;
  const llvm::DITypeRefArray types = source->getType()->getTypeArray();
  const std::optional<Type> result = types[0] == nullptr ? Type() : TypeReader().read(types[0]);
  if (!result || find_mismatch(*result, machine.result)) return std::nullopt;

  Signature physical{.depth = machine.depth, .result = *result};
  Signature logical = physical;
  std::map<std::size_t, Borrow> borrows;
  for (unsigned index = 0; index + 1 < types.size(); ++index) {
    const std::string name = name_of_parameter(*source, index);
    const std::optional<Borrow> borrow = borrow_of(types[index + 1]);
    const std::optional<Type> type = borrow ? Type::pointer_to(borrow->element) : TypeReader().read(types[index + 1]);
    if (!type || physical.parameters.size() >= machine.parameters.size()) return std::nullopt;
    if (borrow) borrows[logical.parameters.size()] = *borrow;
    std::vector<Signature::Entry> parts = {{name, *type}};
    if (borrow && borrow->is_slice) parts.push_back({name + "_len", Type::of(Scalar::U64)});
    llvm::append_range(logical.parameters, parts);
    // Under Rust's own calling convention, a slice is two parameters already.
    if (parts.size() == 2 && may_be_slice(machine.parameters[physical.parameters.size()].type))
      parts = {{name, Type::lay_out("&[T]", {{"address", parts[0].type}, {"length", parts[1].type}})}};
    llvm::append_range(physical.parameters, parts);
  }
  const auto agree = [](const Signature::Entry& left, const Signature::Entry& right) {
    return !find_mismatch(left.type, right.type);
  };
  if (!std::ranges::equal(physical.parameters, machine.parameters, agree)) return std::nullopt;

  const std::string name = function.getName().str();
  Contract contract = draft_contract(name, is_kernel(function) ? FunctionKind::Kernel : FunctionKind::Device, logical,
                                     location_of(function));
  for (auto& [slot, borrow] : borrows) {
    if (borrow.is_slice) borrow.array.extents.front() = contract.name_of(slot + 1);
    contract.parameters[slot].array = borrow.array;
  }
  const bool is_mangled = name != source->getName() && (name.starts_with("_R") || name.starts_with("_ZN"));
  return Interface{physical, is_mangled || contract.name != name ? std::nullopt : std::optional(contract)};
}

} // namespace

Interface interface_of(const llvm::Function& function) {
  const Signature machine = machine_signature(function);
  return described_interface(function, machine).value_or(Interface{machine});
}

} // namespace ferrule::rust
