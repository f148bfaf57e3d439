#include "frontends/ir/draft.hpp"

#include "abi/support/text.hpp"

#include <llvm/ADT/StringExtras.h>

#include <set>

namespace ferrule {
namespace {

std::string struct_name(const Type& type, const std::string& fallback) {
  const std::string name = identifier(type.name, fallback);
  return scalar_named(name) || name == "ptr" || name == "void" ? name + "_" : name;
}

Type opaque_struct(const Type& type) {
  const Type bytes = Type::array_of(Type::of(Scalar::U8), std::max<std::uint64_t>(type.size, 1));
  return Type::lay_out(struct_name(type, concat("Bytes", type.size)), {{"bytes", bytes}}, false,
                       llvm::MinAlign(type.size, type.align));
}

Type float_like(const Type& slot) { return Type::of(slot.size == 4 ? Scalar::F32 : Scalar::F64); }

Type nearest(const Type& type, bool in_struct) {
  switch (type.kind) {
  case Type::Kind::Void: return type;
  case Type::Kind::Scalar: return Type::of(type.scalar);
  case Type::Kind::Pointer: return Type::pointer_to({});
  case Type::Kind::Slot: {
    const auto scalar = integer_scalar(type.size, true);
    return scalar ? Type::of(*scalar) : opaque_struct(type);
  }
  case Type::Kind::Bytes: return type.size == 1 && in_struct ? Type::of(Scalar::U8) : opaque_struct(type);
  case Type::Kind::Array: {
    Type array = Type::array_of(nearest(*type.element, true), type.count());
    return in_struct ? array
                     : Type::lay_out(concat("Vector", type.size), {{"lanes", array}}, false,
                                     llvm::MinAlign(type.size, type.align));
  }
  case Type::Kind::Struct: break;
  }
  std::vector<Field> fields;
  std::set<std::string> taken;
  for (const Field& field : type.fields) {
    if (field.type.size == 0) continue;
    std::string name = identifier(field.name, concat("field", fields.size()));
    while (!taken.insert(name).second) name += '_';
    fields.push_back({name, nearest(field.type, true), field.offset});
  }
  for (const bool packed : {false, true}) {
    Type laid_out = Type::lay_out(struct_name(type, "Record"), fields, packed, type.align);
    if (!fields.empty() && laid_out.size == type.size &&
        std::ranges::equal(laid_out.fields, fields, {}, &Field::offset, &Field::offset))
      return laid_out;
  }
  return opaque_struct(type);
}

} // namespace

std::string identifier(llvm::StringRef name, const std::string& fallback) {
  const bool valid = !name.empty() && !llvm::isDigit(name.front()) && llvm::all_of(name, [](char letter) {
    return llvm::isAlnum(letter) || letter == '_' || letter == '$';
  });
  return valid && name != "true" && name != "false" ? name.str() : fallback;
}

Type spellable(const Type& type) { return nearest(type, false); }

Contract draft_contract(const std::string& name, FunctionKind kind, const Signature& signature,
                        const Location& location) {
  Contract contract{
      .kind = kind, .name = identifier(name, "function"), .location = location, .result = spellable(signature.result)};
  if (signature.returns_float) contract.result = float_like(signature.result);
  for (const auto& [index, entry] : llvm::enumerate(signature.parameters)) {
    Parameter parameter{
        .name = identifier(entry.name, concat("arg", index)), .type = spellable(entry.type), .location = location};
    while (contract.find_parameter(parameter.name)) parameter.name += '_';
    if (entry.used_as_float) parameter.type = float_like(entry.type);
    if (entry.type.is(Type::Kind::Pointer)) {
      const Type* element = entry.type.element.get();
      ArraySpec array{.extents = {std::nullopt}};
      for (; element->is(Type::Kind::Array) && element->size != 0; element = element->element.get())
        array.extents.emplace_back(Expression::constant(element->count()));
      parameter.type = element->size == 0 ? Type::of(Scalar::U8) : spellable(*element);
      parameter.array = std::move(array);
    }
    contract.parameters.push_back(std::move(parameter));
  }
  return contract;
}

} // namespace ferrule
