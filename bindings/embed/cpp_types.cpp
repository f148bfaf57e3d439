#include "bindings/embed/cpp_types.hpp"

#include "abi/support/text.hpp"

#include <array>

namespace ferrule {
namespace {

struct Spelling {
  std::string_view name;
  std::string_view cuda_name;
  std::string_view cuda_header;
};

/// In the order of Scalar.
constexpr auto spellings = std::to_array<Spelling>({
    {"bool"},
    {"std::int8_t"},
    {"std::int16_t"},
    {"std::int32_t"},
    {"std::int64_t"},
    {"std::uint8_t"},
    {"std::uint16_t"},
    {"std::uint32_t"},
    {"std::uint64_t"},
    {"ferrule::F8E4M3", "__nv_fp8_e4m3", "cuda_fp8.h"},
    {"ferrule::F8E5M2", "__nv_fp8_e5m2", "cuda_fp8.h"},
    {"ferrule::F16", "__half", "cuda_fp16.h"},
    {"ferrule::BF16", "__nv_bfloat16", "cuda_bf16.h"},
    {"float"},
    {"double"},
});

const Spelling& spelling_of(const Type& type) { return spellings[static_cast<std::size_t>(type.scalar)]; }

} // namespace

std::string CppTypes::spell(const Type& type) {
  switch (type.kind) {
  case Type::Kind::Void: return "void";
  case Type::Kind::Scalar: return std::string(spelling_of(type).name);
  case Type::Kind::Pointer: return "void*";
  case Type::Kind::Array: return concat("std::array<", spell(*type.element), ", ", type.count(), '>');
  case Type::Kind::Struct: return concat("::", space_, "::", define(type));
  case Type::Kind::Slot:
  case Type::Kind::Bytes: break;
  }
  return concat("std::array<std::byte, ", type.size, '>');
}

std::string CppTypes::spell_for_device(const Type& type) {
  if (!type.is(Type::Kind::Scalar) || spelling_of(type).cuda_name.empty()) return spell(type);
  device_includes_.insert(concat("#include <", spelling_of(type).cuda_header, ">\n"));
  return std::string(spelling_of(type).cuda_name);
}

/// Members are built-in arrays, which device code can index.
std::string CppTypes::declare(const Type& type, const std::string& name) {
  return type.is(Type::Kind::Array) ? declare(*type.element, concat(name, '[', type.count(), ']'))
                                    : concat(spell(type), ' ', name);
}

std::string CppTypes::define(const Type& type) {
  const auto [is_packed, align] = layout_attributes(type);
  std::string attributes = is_packed ? "__attribute__((packed)) " : "";
  if (align != 0) attributes += concat("__attribute__((aligned(", align, "))) ");
  CppScope members;
  const std::string body = join(type.fields, "", [&](const Field& field) {
    return concat("  ", declare(field.type, members.claim(field.name)), ";\n");
  });
  // Two inputs may each have their own struct of one name.
  std::string& name = names_[concat(type.name, '\n', attributes, body)];
  if (!name.empty()) return name;
  name = scope_.claim(type.name);
  definitions_ += concat("struct ", attributes, name, " {\n", body, "};\nstatic_assert(sizeof(", name,
                         ") == ", type.size, " && alignof(", name, ") == ", type.align, ");\n\n");
  return name;
}

} // namespace ferrule
