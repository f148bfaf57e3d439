// The function under check: its IR, its contract, and where its pointers lead. No check changes it.
#pragma once

#include "linker/analysis/interface.hpp"
#include "linker/analysis/provenance.hpp"

namespace ferrule {

class CheckedFunction {
public:
  enum class Form : bool {
    /// A call across a boundary is still a call, which is checked by the callee's summary.
    Modular,
    /// It is an InlinedCopy.
    Inlined,
  };

  CheckedFunction(const Interfaces& interfaces, const Interface& interface, llvm::Function& ir, Form form,
                  llvm::FunctionAnalysisManager& analyses);

  /// Of the functions that it calls.
  const Interfaces& interfaces;
  const Interface& interface;
  const Contract& contract;
  llvm::Function& ir;
  const Form form;
  llvm::FunctionAnalysisManager& analyses;

  // These two work out their answers as they are asked.
  AddressAnalysis& addresses() const { return addresses_; }
  Provenance& provenance() const { return provenance_; }

  /// As effects_of(). In the inlined form, a call that is left has the effects of its callee.
  Effects effects(const llvm::Instruction& instruction) const;

  /// Whether an instruction without a model could break the property, by what its footprint allows.
  bool is_affected(Property property, const llvm::Instruction& instruction, const Unmodelled& unmodelled) const;

  /// The array parameter that `object` is, if it is one.
  std::optional<std::size_t> slot_of(const llvm::Value* object) const;
  /// How the launch makes the tensor map that `object` is. Null unless it is such a parameter of a kernel.
  const RecipeStep* tensor_map_in(const llvm::Value* object) const;
  /// The same, for the map that a tensor copy uses.
  const RecipeStep* tensor_map_of(const llvm::Instruction& instruction) const;
  /// The size of an object in bytes, if that is a constant.
  std::optional<std::uint64_t> size_of(const llvm::Value* object) const;
  std::uint64_t alignment_of(const llvm::Value* object) const;
  /// Besides the generic one, the address space through which a variable or a kernel's array can be reached.
  static unsigned space_of(const llvm::Value& object);
  bool runs_on_every_path(const llvm::Instruction& instruction) const;

private:
  mutable AddressAnalysis addresses_;
  mutable Provenance provenance_;
  /// Of a kernel.
  Recipe recipe_;
  llvm::DenseMap<const llvm::Value*, std::size_t> slots_;
};

bool is_constant_memory(const llvm::Value* object);
bool permits(Access access, AccessKind kind);

/// The bytes from an array's first element to the end of its last, if the environment tells.
std::optional<Integer> span_of(const Parameter& parameter, const Environment& environment);
/// As evaluate(), but an overflow or a division by zero gives nothing.
std::optional<Integer> try_evaluate(const Expression& expression, const Environment& environment);

} // namespace ferrule
