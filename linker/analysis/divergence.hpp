// Which threads of a block get to which parts of a function.
#pragma once

#include "frontends/ir/uniformity.hpp"
#include "linker/analysis/checked_function.hpp"
#include "linker/analysis/folding.hpp"

#include <llvm/ADT/BitVector.h>

namespace ferrule {

class Divergence {
public:
  /// Tells whether nothing writes a kernel's array, or its struct parameter, while the kernel runs.
  using IsUnwritten = std::function<bool(const llvm::Value* parameter)>;

  /// `block` is the block's shape, if that is known.
  Divergence(const CheckedFunction& function, std::optional<Shape> block, IsUnwritten is_unwritten);

  /// A branch that may keep some threads of a warp or a block from getting to `site` with the others. Null if none can.
  const llvm::Instruction* find_divergent_branch(const llvm::BasicBlock& site, Convergence scope);

  /// May know of more branches at which all threads that get there together go one way.
  std::function<bool(const llvm::BasicBlock&, Convergence)> is_uniform_branch;

  struct Split {
    unsigned arriving;
    unsigned absent;
    /// The absent thread does nothing after the branch but leave.
    bool absent_only_leaves;
  };
  /// Two threads of one warp or block, of which one can get to `site` and the other cannot.
  std::optional<Split> find_split(const llvm::BasicBlock& site, Convergence scope);

private:
  using Blocks = llvm::SmallPtrSet<const llvm::BasicBlock*, 16>;
  /// The successor that each thread takes. Empty unless the thread's index alone decides it.
  using Choices = std::vector<const llvm::BasicBlock*>;

  enum class Where : bool { AnyBlock, FirstBlock };

  KnownConstants indices_of(unsigned thread, Where where) const;
  const Choices& choices_at(const llvm::BasicBlock& block, Where where);
  void find_arrivals();
  bool is_always_uniform(const llvm::Instruction& instruction, Convergence scope);
  bool differs_only_by_lane(llvm::Value* value);
  bool is_uniform_load(const llvm::LoadInst& load) const;
  bool is_source(const llvm::Instruction& instruction) const;
  bool splits(const llvm::BasicBlock& block, Convergence scope);
  Uniformity analyse(Convergence scope);

  const CheckedFunction& function_;
  std::optional<Shape> block_;
  IsUnwritten is_unwritten_;
  unsigned threads_ = 0;
  /// The blocks from which every path ends in a trap, which ends all threads.
  Blocks doomed_;
  std::vector<std::pair<const llvm::Instruction*, SpecialRegister>> register_reads_;
  std::map<std::pair<const llvm::BasicBlock*, Where>, Choices> choices_;
  /// The threads of the first block that may get to each basic block.
  llvm::DenseMap<const llvm::BasicBlock*, llvm::BitVector> arrivals_;
  std::map<Convergence, Uniformity> uniformities_;
};

} // namespace ferrule
