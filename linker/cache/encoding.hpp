// Turns values into the bytes of cache keys and entries, and back. The format is private to one build of Ferrule, which
// is part of every key. Unlike the public formats it loses nothing, so a decoded value cannot be told from the
// original.
#pragma once

#include "frontends/context/context.hpp"

#include <type_traits>

namespace ferrule {

/// Lists all members of a struct, in order. A struct that gains a member stops compiling here until it is listed.
#define FERRULE_MEMBERS(Struct, ...)                                                                                   \
  auto members_of(auto& whole)                                                                                         \
    requires std::is_same_v<std::remove_cvref_t<decltype(whole)>, Struct>                                              \
  {                                                                                                                    \
    auto& [__VA_ARGS__] = whole;                                                                                       \
    return std::tie(__VA_ARGS__);                                                                                      \
  }

FERRULE_MEMBERS(Location, file, line, column)
FERRULE_MEMBERS(Note, location, text)
FERRULE_MEMBERS(Diagnostic, severity, location, headline, notes)
FERRULE_MEMBERS(Architecture, number, suffix)
FERRULE_MEMBERS(Type, kind, size, align, scalar, signless, to_const, promised_align, element, name, fields)
FERRULE_MEMBERS(Field, name, type, offset)
FERRULE_MEMBERS(Expression, op, value, name, slot, operands, location)
FERRULE_MEMBERS(ArraySpec, access, extents, strides, align, optional, flattens)
FERRULE_MEMBERS(Parameter, name, type, array, location)
FERRULE_MEMBERS(RecipeStep, kind, value, type, offset, box, swizzle, members, field)
FERRULE_MEMBERS(Collective, scope, block, location)
FERRULE_MEMBERS(Trust, property, reason, location)
FERRULE_MEMBERS(Constant, name, value, kind, text)
FERRULE_MEMBERS(Assumption, kind, array, element, condition)
FERRULE_MEMBERS(Contract, kind, name, location, parameters, result, bound_names, constants, options, conditions,
                preferences, cost, assumptions, is_cooperative, cluster, block, grid, shared, requirements, inplace,
                collective, trusts, recipe, source, variant, symbol)
FERRULE_MEMBERS(ContractFiles, contracts, structs)
FERRULE_MEMBERS(Signature::Entry, name, type, used_as_float)
FERRULE_MEMBERS(Signature, depth, parameters, result, returns_float)
FERRULE_MEMBERS(Safety, unsafe_block, is_compiled, is_tile, overlaps_launches)
FERRULE_MEMBERS(Symbol, language, location, signature, safety, safe_declaration, draft)
FERRULE_MEMBERS(OriginalPtx, text, version, has_unchecked_promises, pointee_alignments)
FERRULE_MEMBERS(MachineCode, cubin, architecture, is_relocatable, fits, offers, references, offsets)
FERRULE_MEMBERS(Unit, path, ir, symbols, contracts, architecture, ptx, selects_kernels, machine_code, is_for_one_chip)

/// Bitcode that keeps the order of each value's uses, on which the results of LLVM's passes depend.
std::string write_exact_bitcode(const llvm::Module& module);
std::unique_ptr<llvm::Module> read_exact_bitcode(llvm::StringRef bytes, llvm::StringRef name,
                                                 llvm::LLVMContext& context);

/// When two globals get the same name, LLVM appends the next value of a counter, which bitcode does not keep. These
/// read it, and advance a fresh module's to the same value, so that names in the PTX do not depend on the round trip.
unsigned count_renamings(llvm::Module& module);
void repeat_renamings(llvm::Module& module, unsigned count);

template <class T>
concept Number = std::is_arithmetic_v<T> || std::is_enum_v<T> || std::is_same_v<T, Integer>;
template <class T>
concept TupleLike = requires { std::tuple_size<T>::value; };
template <class T>
concept Nullable = requires(T maybe) {
  *maybe;
  maybe.reset();
};

class Encoder {
public:
  template <class T> void write(const T& value) {
    if constexpr (Number<T>) {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else if constexpr (std::is_convertible_v<T, std::string_view>) {
      write(std::string_view(value).size());
      bytes.append(value);
    } else if constexpr (std::is_same_v<T, std::unique_ptr<llvm::Module>>) {
      write(std::pair(value->getModuleIdentifier(), write_exact_bitcode(*value)));
      write(count_renamings(*value));
    } else if constexpr (Nullable<T>) {
      write(static_cast<bool>(value));
      if (value) write(*value);
    } else if constexpr (TupleLike<T>) {
      std::apply([&](const auto&... parts) { (write(parts), ...); }, value);
    } else if constexpr (std::ranges::range<T>) {
      write(value.size());
      for (const auto& item : value) write(item);
    } else {
      write(members_of(value));
    }
  }

  std::string bytes;
};

/// Different values of the same types have different encodings, so this also makes keys.
template <class... Values> std::string encode(const Values&... values) {
  Encoder encoder;
  (encoder.write(values), ...);
  return std::move(encoder.bytes);
}

/// Reads what `encode` wrote. An entry's checksum has been verified by then.
class Decoder {
public:
  /// Only values that hold IR need a context.
  explicit Decoder(std::string_view bytes, llvm::LLVMContext* context = nullptr) : rest_(bytes), context_(context) {}

  template <class T> T read() {
    T value{};
    read_into(value);
    return value;
  }

private:
  template <class T> void read_into(T& value) {
    if constexpr (Number<T>) {
      take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    } else if constexpr (std::is_same_v<T, std::string> || std::is_same_v<T, std::string_view>) {
      value = take(read<std::size_t>());
    } else if constexpr (std::is_same_v<T, std::unique_ptr<llvm::Module>>) {
      const auto name = read<std::string_view>();
      value = read_exact_bitcode(read<std::string_view>(), name, *context_);
      repeat_renamings(*value, read<unsigned>());
    } else if constexpr (Nullable<T>) {
      using Item = std::remove_cvref_t<decltype(*value)>;
      if (!read<bool>()) return;
      if constexpr (std::is_same_v<T, std::optional<Item>>)
        value = read<Item>();
      else
        value = std::make_shared<Item>(read<Item>());
    } else if constexpr (TupleLike<T>) {
      std::apply([&](auto&... parts) { (read_into(parts), ...); }, value);
    } else if constexpr (requires { typename T::mapped_type; }) {
      for (auto count = read<std::size_t>(); count > 0; --count) read_into(value[read<typename T::key_type>()]);
    } else if constexpr (std::ranges::range<T>) {
      for (auto count = read<std::size_t>(); count > 0; --count)
        value.insert(value.end(), read<typename T::value_type>());
    } else {
      auto members = members_of(value);
      read_into(members);
    }
  }

  std::string_view take(std::size_t size);

  std::string_view rest_;
  llvm::LLVMContext* context_;
};

} // namespace ferrule
