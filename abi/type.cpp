#include "abi/type.hpp"

#include "abi/support/text.hpp"

#include <algorithm>
#include <array>

namespace ferrule {
namespace {

constexpr std::array<ScalarInfo, 15> scalars = {{
    {Scalar::Bool, "bool", 1, ScalarClass::Boolean},
    {Scalar::I8, "i8", 1, ScalarClass::Signed},
    {Scalar::I16, "i16", 2, ScalarClass::Signed},
    {Scalar::I32, "i32", 4, ScalarClass::Signed},
    {Scalar::I64, "i64", 8, ScalarClass::Signed},
    {Scalar::U8, "u8", 1, ScalarClass::Unsigned},
    {Scalar::U16, "u16", 2, ScalarClass::Unsigned},
    {Scalar::U32, "u32", 4, ScalarClass::Unsigned},
    {Scalar::U64, "u64", 8, ScalarClass::Unsigned},
    {Scalar::F8E4M3, "f8e4m3", 1, ScalarClass::Float, 3},
    {Scalar::F8E5M2, "f8e5m2", 1, ScalarClass::Float, 2},
    {Scalar::F16, "f16", 2, ScalarClass::Float, 10},
    {Scalar::BF16, "bf16", 2, ScalarClass::Float, 7},
    {Scalar::F32, "f32", 4, ScalarClass::Float, 23},
    {Scalar::F64, "f64", 8, ScalarClass::Float, 52},
}};

Type sized(Type::Kind kind, std::uint64_t size, std::uint64_t align) {
  Type type;
  type.kind = kind;
  type.size = size;
  type.align = align;
  return type;
}

void collect_leaves(const Type& type, const std::string& path, std::uint64_t offset, std::vector<Field>& found) {
  if (type.is(Type::Kind::Struct)) {
    for (const Field& field : type.fields)
      collect_leaves(field.type, concat(path, path.empty() || field.name.empty() ? "" : ".", field.name),
                     offset + field.offset, found);
  } else if (type.is(Type::Kind::Array)) {
    for (std::uint64_t index = 0; index < type.count(); ++index)
      collect_leaves(*type.element, concat(path, '[', index, ']'), offset + index * type.element->size, found);
  } else if (type.size != 0) {
    found.push_back({path, type, offset});
  }
}

} // namespace

std::span<const ScalarInfo> all_scalars() { return scalars; }

const ScalarInfo& info(Scalar scalar) { return scalars[static_cast<std::size_t>(scalar)]; }

std::optional<Scalar> scalar_named(std::string_view name) {
  for (const ScalarInfo& entry : scalars)
    if (entry.name == name) return entry.scalar;
  return std::nullopt;
}

std::optional<Scalar> integer_scalar(std::uint64_t size, bool is_signed) {
  for (const ScalarInfo& entry : scalars)
    if (entry.size == size && entry.category == (is_signed ? ScalarClass::Signed : ScalarClass::Unsigned))
      return entry.scalar;
  return std::nullopt;
}

Type Type::of(Scalar scalar) {
  Type type = sized(Kind::Scalar, info(scalar).size, info(scalar).size);
  type.scalar = scalar;
  return type;
}

Type Type::signless_integer(std::uint64_t size) {
  const auto scalar = integer_scalar(size, true);
  if (!scalar) return bytes(size, size);
  Type type = of(*scalar);
  type.signless = true;
  return type;
}

Type Type::pointer_to(Type pointee, bool to_const) {
  Type type = sized(Kind::Pointer, 8, 8);
  type.element = std::make_shared<const Type>(std::move(pointee));
  type.to_const = to_const;
  return type;
}

Type Type::array_of(Type element, std::uint64_t count) {
  Type type = sized(Kind::Array, element.size * count, element.align);
  type.element = std::make_shared<const Type>(std::move(element));
  return type;
}

Type Type::slot(std::uint64_t size, bool integral) {
  Type type = sized(Kind::Slot, size, size);
  type.signless = integral;
  return type;
}

Type Type::bytes(std::uint64_t size, std::uint64_t align) { return sized(Kind::Bytes, size, align); }

Type Type::lay_out(std::string name, std::vector<Field> fields, bool packed, std::uint64_t min_align) {
  Type type = sized(Kind::Struct, 0, min_align);
  for (Field& field : fields) {
    const std::uint64_t align = packed ? 1 : field.type.align;
    field.offset = align_up(type.size, align);
    type.size = field.offset + field.type.size;
    type.align = std::max(type.align, align);
  }
  // As in C++, a struct without fields takes a byte.
  type.size = align_up(std::max<std::uint64_t>(type.size, fields.empty() ? 1 : 0), type.align);
  type.name = std::move(name);
  type.fields = std::move(fields);
  return type;
}

LayoutAttributes layout_attributes(const Type& type) {
  const Type natural = Type::lay_out("", type.fields);
  const bool is_packed = type.align < natural.align ||
                         !std::ranges::equal(type.fields, natural.fields, {}, &Field::offset, &Field::offset);
  return {is_packed, type.align > (is_packed ? 1 : natural.align) ? type.align : 0};
}

std::vector<Field> leaves(const Type& type) {
  std::vector<Field> found;
  collect_leaves(type, "", 0, found);
  std::ranges::sort(found, {}, &Field::offset);
  return found;
}

std::string to_string(const Type& type) {
  switch (type.kind) {
  case Type::Kind::Void: return "void";
  case Type::Kind::Scalar: return std::string(info(type.scalar).name);
  case Type::Kind::Pointer:
    return "pointer" + (type.element->is(Type::Kind::Void) ? "" : " to " + to_string(*type.element));
  case Type::Kind::Struct: return type.name.empty() ? "struct" : type.name;
  case Type::Kind::Slot: return concat(type.size * 8, "-bit ", type.signless ? "integer" : "value");
  case Type::Kind::Bytes: return type.name.empty() ? concat(type.size, "-byte aggregate") : type.name;
  case Type::Kind::Array: break;
  }
  std::vector<std::uint64_t> counts;
  const Type* element = &type;
  for (; element->is(Type::Kind::Array); element = element->element.get()) counts.push_back(element->count());
  return concat(to_string(*element), '[', join(counts, ", "), ']');
}

} // namespace ferrule
