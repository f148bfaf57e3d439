#include "abi/type_match.hpp"

#include "abi/support/text.hpp"

#include <algorithm>
#include <map>

namespace ferrule {
namespace {

using Kind = Type::Kind;
using Mismatch = std::optional<std::string>;

Mismatch unless(bool agree) { return agree ? Mismatch() : Mismatch(""); }

bool is_byte(const Type& type) { return type.is(Kind::Scalar) && type.size == 1; }

bool scalars_agree(const Type& left, const Type& right) {
  if (left.scalar == right.scalar) return true;
  if (left.size != right.size) return false;
  // Bitcode has no type for a stored bool or an 8-bit float.
  const auto covers = [](const Type& wide, const Type& other) {
    return wide.signless && (other.is_integer() || is_byte(other));
  };
  return covers(left, right) || covers(right, left);
}

bool slot_holds(const Type& slot, const Type& value, Widening widening) {
  if (value.is_aggregate()) return false;
  if (slot.signless && slot.size >= 4 && value.is(ScalarClass::Float)) return false;
  if (widening == Widening::None) return slot.size == value.size;
  return std::max<std::uint64_t>(slot.size, 4) == std::max<std::uint64_t>(value.size, 4) && value.size != 0;
}

/// `float4*` for a contract's `f32[...] align 16`.
Mismatch vector_mismatch(const Type& vector, const Type& contract) {
  const Type& scalar = *contract.element;
  const std::vector<Field> parts = leaves(vector);
  const bool uniform = parts.size() * scalar.size == vector.size && std::ranges::none_of(parts, [&](const Field& part) {
                         return find_mismatch(part.type, scalar).has_value();
                       });
  if (!uniform) return "";
  if (contract.promised_align >= vector.align) return std::nullopt;
  return concat(quote(to_string(vector)), " needs 'align ", vector.align, "' in the contract");
}

Mismatch pointee_mismatch(const Type& left, const Type& right) {
  const Type& first = unwrap(*left.element);
  const Type& second = unwrap(*right.element);
  if (first.size == 0 || second.size == 0) return std::nullopt;
  if (right.promised_align != 0 && first.is_aggregate() && !second.is_aggregate() && first.size > second.size)
    return vector_mismatch(first, right);
  if (left.promised_align != 0 && second.is_aggregate() && !first.is_aggregate() && second.size > first.size)
    return vector_mismatch(second, left);
  return find_mismatch(first, second);
}

Mismatch name_mismatch(const Type& left, const Type& right) {
  std::map<std::string_view, const Field*> by_name;
  for (const Field& field : left.fields)
    if (!field.name.empty()) by_name[field.name] = &field;
  for (const Field& field : right.fields) {
    const auto twin = by_name.find(field.name);
    if (twin == by_name.end()) continue;
    if (twin->second->offset != field.offset)
      return concat("field ", quote(field.name), " is at offset ", twin->second->offset, " in one and ", field.offset,
                    " in the other");
    if (Mismatch inner = name_mismatch(twin->second->type, field.type)) return inner;
  }
  if (left.is(Kind::Array) && right.is(Kind::Array)) return name_mismatch(*left.element, *right.element);
  return std::nullopt;
}

/// Each leaf of `ours` needs its like in `theirs`, or opaque bytes there.
Mismatch leaf_mismatch(const std::vector<Field>& ours, const std::vector<Field>& theirs) {
  auto other = theirs.begin();
  for (const Field& leaf : ours) {
    while (other != theirs.end() && other->offset + other->type.size <= leaf.offset) ++other;
    const bool overlaps = other != theirs.end() && other->offset < leaf.offset + leaf.type.size;
    if (leaf.type.is(Kind::Bytes) || (overlaps && other->type.is(Kind::Bytes))) continue;
    if (overlaps && other->offset == leaf.offset && !find_mismatch(leaf.type, other->type)) continue;
    const auto describe = [](const Field& field) {
      return to_string(field.type) + (field.name.empty() ? "" : " " + quote(field.name));
    };
    return concat("offset ", leaf.offset, " holds ", describe(leaf), " in one and ",
                  overlaps ? describe(*other) : "padding", " in the other");
  }
  return std::nullopt;
}

Mismatch aggregate_mismatch(const Type& left, const Type& right) {
  if (left.size != right.size) return concat("one has ", plural(left.size, "byte"), " and the other ", right.size);
  if (Mismatch names = name_mismatch(left, right)) return names;
  const std::vector<Field> first = leaves(left);
  const std::vector<Field> second = leaves(right);
  if (Mismatch found = leaf_mismatch(first, second)) return found;
  return leaf_mismatch(second, first);
}

} // namespace

const Type& unwrap(const Type& type) {
  const Type* inner = nullptr;
  if (type.is(Kind::Struct) && type.fields.size() == 1) inner = &type.fields.front().type;
  if (type.is(Kind::Array) && type.count() == 1) inner = type.element.get();
  if (inner == nullptr || inner->size != type.size || unwrap(*inner).is_aggregate()) return type;
  return unwrap(*inner);
}

std::optional<std::string> find_mismatch(const Type& left, const Type& right, Widening widening) {
  const Type& first = unwrap(left);
  const Type& second = unwrap(right);
  if (first.is(Kind::Slot) && second.is(Kind::Bytes))
    return unless(second.size <= 2 ? first.size <= 4 : first.size == second.size);
  if (second.is(Kind::Slot) && first.is(Kind::Bytes)) return find_mismatch(second, first, widening);
  if (first.is(Kind::Slot)) return unless(slot_holds(first, second, widening));
  if (second.is(Kind::Slot)) return unless(slot_holds(second, first, widening));
  if (first.is(Kind::Bytes) || second.is(Kind::Bytes)) return unless(first.size == second.size);
  if (first.is_aggregate() && second.is_aggregate()) return aggregate_mismatch(first, second);
  if (first.kind != second.kind) return "";
  if (first.is(Kind::Pointer)) return pointee_mismatch(first, second);
  return unless(first.is(Kind::Void) || scalars_agree(first, second));
}

} // namespace ferrule
