// The state of one function while it is lifted: its scopes, registers and labels.
#pragma once

#include "frontends/ptx/lifter.hpp"

#include <llvm/ADT/StringMap.h>
#include <llvm/IR/IRBuilder.h>

#include <deque>

namespace ferrule::ptx {

class LineTable;

/// What a name stands for.
struct Binding {
  enum class Kind : std::uint8_t {
    /// `value` is its alloca. Scalar `.param` variables are registers too.
    Register,
    /// `value` is its address.
    Memory,
    /// `value` is its block.
    Label,
    /// `statement` is a Prototype, BranchTargets or CallTargets.
    Declaration,
  };
  Kind kind = Kind::Register;
  llvm::Value* value = nullptr;
  const Variable* variable = nullptr;
  const Statement* statement = nullptr;

  llvm::Type* register_type() const { return llvm::cast<llvm::AllocaInst>(value)->getAllocatedType(); }
};

class Frame {
public:
  /// Fills `function`, which has no body yet. `globals` holds the module's names.
  Frame(llvm::Function& function, std::string path, const llvm::StringMap<llvm::GlobalValue*>& globals,
        Machine* machine);

  llvm::IRBuilder<>& ir() { return ir_; }
  llvm::Function& function() { return function_; }
  Machine* machine() const { return machine_; }

  /// Binds the function's arguments, and prepares its results.
  void declare_parameters(const Prototype& prototype);
  llvm::AllocaInst* declare_register(const std::string& name, unsigned bits);
  /// Null if the name is not declared.
  const Binding* find(const std::string& name);
  llvm::AllocaInst* carry_flag();
  llvm::AllocaInst* allocate(std::uint64_t size, std::uint64_t align);

  /// In volatile inline assembly, which must neither move nor lose its accesses to memory.
  bool keeps_accesses = false;

  void lift(const std::vector<Statement>& body, LineTable* lines);
  /// For a model that lifts several instructions as one: takes over the next, if nothing stands before it, it has
  /// no predicate, and `wants` it. Null otherwise.
  const Instruction* take_next(llvm::function_ref<bool(const Instruction&)> wants);
  void emit_return();
  /// Continues in a new block, after a terminator.
  void start_block();
  /// Turns the registers into SSA values.
  void finish();

  [[noreturn]] void fail(Position position, const std::string& message) const;

private:
  struct Scope {
    llvm::StringMap<Binding> names;
    /// Registers such as %r<100>, which get their storage when first used.
    llvm::StringMap<const Variable*> families;
  };

  void open_scope(llvm::ArrayRef<Statement> body);
  void bind(const std::string& name, Binding binding, Position position);
  void declare(const Variable& variable);
  llvm::AllocaInst* create_register(unsigned bits);
  const Binding* find_in_family(Scope& scope, const std::string& name);
  void lift(const Instruction& instruction);
  void forbid_unrolling();

  llvm::Function& function_;
  std::string path_;
  const llvm::StringMap<llvm::GlobalValue*>& globals_;
  Machine* machine_;
  llvm::ArrayRef<Statement> statements_left_;
  llvm::IRBuilder<> ir_;
  /// Inserts at the end of the entry block.
  llvm::IRBuilder<> prologue_;
  std::deque<Scope> scopes_;
  std::vector<Binding> results_;
  std::vector<llvm::AllocaInst*> registers_;
  std::vector<llvm::BasicBlock*> rolled_loops_;
  llvm::AllocaInst* carry_ = nullptr;
};

/// The IR type that carries a parameter or a result. An aggregate parameter is passed `byval` instead.
llvm::Type* value_type(const Variable& variable, llvm::LLVMContext& context);
llvm::FunctionType* function_type(const Prototype& prototype, llvm::LLVMContext& context, bool with_context);
llvm::AttributeList parameter_attributes(const Prototype& prototype, llvm::LLVMContext& context, bool with_context);

} // namespace ferrule::ptx
