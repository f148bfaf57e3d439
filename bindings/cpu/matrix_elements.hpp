// The types of the elements that tensor cores multiply and add.
#pragma once

#include "bindings/cpu/tensor_sums.hpp"
#include "frontends/ir/matrix_shape.hpp"

#include <llvm/ADT/SmallVector.h>

#include <string_view>

namespace ferrule::cpu {

struct Element {
  std::string_view name;
  unsigned bits;
  /// Zero for the types that are summed without aligning.
  double smallest_normal;
  double (*decode)(std::uint64_t);
  /// Null for a type that only factors have.
  std::uint64_t (*encode)(double) = nullptr;

  static const Element* named(std::string_view name);

  bool is_float8() const { return bits == 8 && smallest_normal != 0; }
  unsigned register_bits() const { return std::max(bits, 32U); }
  unsigned per_register() const { return register_bits() / bits; }

  /// Of the elements that are packed in `registers`, the `index`th in the low bits.
  std::uint64_t extract(const std::uint64_t* registers, unsigned index) const {
    return registers[index / per_register()] >> (index % per_register() * bits);
  }
  void insert(std::uint64_t* registers, unsigned index, std::uint64_t value) const;
  Term term(std::uint64_t value) const { return {decode(value), smallest_normal}; }
  /// With `saturates`, an integer stays within its 32 bits.
  std::uint64_t round(double sum, bool saturates) const {
    return encode(saturates ? std::clamp<double>(sum, INT32_MIN, INT32_MAX) : sum);
  }
};

/// In the order in which the opcode names them.
llvm::SmallVector<const Element*, 4> elements_in(llvm::StringRef opcode);
/// All zeros if it names none.
MatrixShape shape_in(llvm::StringRef opcode);

} // namespace ferrule::cpu
