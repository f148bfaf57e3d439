// The values of instructions, as terms.
#pragma once

#include "linker/proof/context.hpp"
#include "linker/proof/trace.hpp"

namespace ferrule::proof {

enum class Mode : std::uint8_t {
  /// For any thread of any launch.
  Proof,
  /// For given sizes, and one thread.
  ThreadReplay,
  /// For given sizes, and any thread of one block.
  BlockReplay,
};

class Evaluator {
public:
  /// `known` is applied to all that comes from the launch.
  Evaluator(ProofContext& context, Substitution& known, Mode mode);

  /// Of each loop around the current instruction, from the outside in.
  Lanes iterations;
  /// Tells whether a condition holds here, if it is the same for all who get here, and else returns it.
  std::function<Term(Term)> decide;
  /// Whether a condition is quickly seen to hold here.
  std::function<bool(Term)> shows;
  /// Is told of the values that go where they are not followed.
  std::function<void(Term)> lose;
  bool assumes_whole_warps = false;
  /// The value that was last lost is the result of its instruction, which has another name for it.
  bool has_renamed = false;

  Lanes get(const llvm::Value* value);
  Term word(const llvm::Value* value) { return get(value).front(); }
  Term truth(const llvm::Value* value);
  Term generic_address(const llvm::Value* pointer);
  void set(const llvm::Value& value, Lanes words) { values_[&value] = std::move(words); }

  /// Of an instruction that does not touch memory.
  Lanes compute(llvm::Instruction& instruction);
  /// `has_own_past` says that the thread may have waited for what others that get here have not.
  Lanes load(const llvm::Instruction& instruction, const Effects& effects, Term address,
             llvm::ArrayRef<Pointer> targets, bool has_own_past);
  /// It may differ between threads, and each time that it is computed.
  Lanes unknown(const llvm::Value& value, Sources sources = on::unmodelled);
  /// The same, for what is no value of the function.
  Term fresh(Sources sources);

  llvm::SmallVector<Pointer, 1> resolve(Term address);
  /// The lane whose value a shuffle gives this one. Null if that is not known.
  Term source_lane(const Shuffle& shuffle);

  /// Whether an address or a branch depends on the value through integer arithmetic.
  bool is_index(const llvm::Value& value) const { return indices_.contains(&value); }
  /// Of each of a value's words.
  llvm::SmallVector<unsigned, 1> widths(llvm::Type* type) const;

private:
  void find_indices();
  /// The integers that are stored where `load` may find them, if that is in shared memory.
  void add_stored_values(const llvm::LoadInst& load, std::vector<const llvm::Value*>& found) const;
  /// Of a part of an aggregate. Nothing if it has no lanes of its own.
  std::optional<std::size_t> first_lane(llvm::Type* type, llvm::ArrayRef<unsigned> indices) const;
  Lanes constant(const llvm::Constant& value);
  /// The value as an unknown function of `arguments`. Its name tells it from others of the same `owner`.
  Lanes apply(const void* owner, const std::string& name, llvm::Type* type, llvm::ArrayRef<Term> arguments,
              Sources sources, bool is_function = true);
  /// In a replay, of a load or a shuffle whose range has one value at these sizes. Else null.
  Term only_value(const llvm::Instruction& reader);
  Term test_space(const llvm::CallBase& call);
  Lanes opaque(llvm::Instruction& instruction);
  Lanes fold(llvm::Instruction& instruction);
  /// The same for a whole warp or block.
  Lanes uniform(const llvm::Instruction& instruction, Convergence scope);
  Lanes rearrange(llvm::Instruction& instruction);
  Lanes exchange(llvm::CallBase& call);
  Lanes broadcast(llvm::CallBase& call, Term value, Lanes words);
  Lanes join_halves(llvm::Instruction& instruction);

  // arithmetic.cpp. Each gives nothing for what it does not model.
  Term integer(const llvm::Operator& op);
  /// Without its wraps, if there are none here.
  Term unwrapped(Term number);
  /// The word as a number, with no wrap in it if it is quickly seen to have none here.
  Term number(Term word, unsigned width, bool is_signed);
  Term compare(const llvm::ICmpInst& comparison, Term a, Term b, unsigned width);
  Term test_high_bits(const llvm::ICmpInst& comparison, unsigned width);
  Term binary(const llvm::Operator& op, Term a, Term b, unsigned width);
  Term convert(const llvm::Operator& op);
  Term step(const llvm::GEPOperator& op);
  Term intrinsic(const llvm::CallBase& call);
  Term special_register(SpecialRegister read);

  ProofContext& context_;
  Launch& launch_;
  Terms& terms_;
  Substitution& known_;
  Mode mode_;
  const llvm::DataLayout& layout_;
  llvm::DenseMap<const llvm::Value*, Lanes> values_;
  llvm::DenseSet<const llvm::Value*> indices_;
  /// For a butterfly shuffle's result: the value that went in, and the lane bits that it flips.
  llvm::DenseMap<const Node*, std::pair<Term, unsigned>> swapped_;
  /// The lane bits that a value does not depend on.
  llvm::DenseMap<const Node*, unsigned> symmetries_;
};

/// Of an operation that is not modelled.
bool is_commutative(const Symbol& operation);

bool is_division(const llvm::Value* value);
inline bool divides(const llvm::BasicBlock* block) {
  return llvm::any_of(llvm::make_pointer_range(*block), is_division);
}

} // namespace ferrule::proof
