// One instruction while it is lifted: its modifiers, and its operands as LLVM values.
#pragma once

#include "frontends/ir/opcodes.hpp"
#include "frontends/ptx/frame.hpp"

namespace ferrule::ptx {

/// float and double for f32 and f64. Everything else is carried as an integer.
llvm::Type* llvm_type(DataType type, llvm::LLVMContext& context);

/// The bits of a literal in an instruction or a variable of `type`.
llvm::APInt literal_bits(const Operand& literal, DataType type);

class Site {
public:
  Site(Frame& frame, const Instruction& instruction);

  Frame& frame() { return frame_; }
  llvm::IRBuilder<>& ir() { return frame_.ir(); }
  const Instruction& instruction() const { return instruction_; }
  const OpcodeInfo& info() const { return info_; }

  /// "ld" of ld.global.f32.
  std::string_view name() const { return name_; }
  /// Those that are no type.
  llvm::ArrayRef<std::string_view> modifiers() const { return modifiers_; }
  bool has(std::string_view modifier) const { return llvm::is_contained(modifiers_, modifier); }
  /// Whether each modifier is in a list separated by spaces.
  bool has_only(std::string_view known) const;
  llvm::ArrayRef<DataType> types() const { return types_; }
  DataType type(std::size_t index = 0) const;
  /// The state space that the modifiers name, the first unless `index` says otherwise.
  Space space(std::size_t index = 0) const;
  /// 4 for .v4.
  unsigned vector_size() const;

  std::size_t operand_count() const { return instruction_.operands.size(); }
  const Operand& operand(std::size_t index) const;
  /// Fails unless there are that many operands.
  void expect_operands(std::size_t count) const;

  llvm::Value* read(const Operand& operand, DataType type);
  llvm::Value* read(std::size_t index, DataType type) { return read(operand(index), type); }
  llvm::Value* read(std::size_t index) { return read(index, type()); }
  /// As an integer, whatever the type.
  llvm::Value* read_bits(std::size_t index, DataType type) { return to_bits(read(index, type)); }
  /// A Name or a Vector at its own width. Null for a name that is not declared.
  llvm::Value* read_name(const Operand& operand);

  /// A wider register gets the value extended, with its sign if `is_signed`. Returns true, for models to pass on.
  bool write(const Operand& operand, llvm::Value* value, bool is_signed = false);
  bool write(std::size_t index, llvm::Value* value, bool is_signed = false) {
    return write(operand(index), value, is_signed);
  }

  /// The pointer that an Address operand stands for.
  llvm::Value* address(const Operand& operand, Space space);
  /// Where `.param` memory lies: a kernel's is generic, and a device function's is local.
  unsigned address_space(Space space) const;

  llvm::Value* to_bits(llvm::Value* value);
  [[noreturn]] void fail(const std::string& message) const { frame_.fail(instruction_.position, message); }

private:
  /// A register, or one lane of a vector register.
  struct Slice {
    const Binding* binding = nullptr;
    unsigned offset = 0;
    unsigned bits = 0;
  };

  Slice find_register(const std::string& name);
  llvm::Value* read_special_register(const std::string& name);
  llvm::Value* address_of(const Binding& binding);

  Frame& frame_;
  const Instruction& instruction_;
  const OpcodeInfo& info_;
  std::string_view name_;
  llvm::SmallVector<std::string_view, 6> modifiers_;
  llvm::SmallVector<DataType, 2> types_;
};

/// `bits` bits of `whole`, from bit `offset` up.
llvm::Value* extract_bits(llvm::IRBuilder<>& ir, llvm::Value* whole, unsigned offset, unsigned bits);
/// `whole` with `part` in place from bit `offset` up.
llvm::Value* insert_bits(llvm::IRBuilder<>& ir, llvm::Value* whole, llvm::Value* part, unsigned offset);

} // namespace ferrule::ptx
