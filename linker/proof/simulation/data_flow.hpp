// Where the values of a simulated block come from, and where they go, thread by thread: through shuffles, matrix
// products and shared memory. Compilers load what they never use and store one value many times, and neither is a
// fault.
#pragma once

#include "linker/proof/simulation/replayed_block.hpp"

namespace ferrule::proof {

class DataFlow {
public:
  DataFlow(ProofContext& context, ReplayedBlock& block);

  enum class Reach : bool {
    /// A branch, an address or any store, perhaps through a matrix product.
    AnyEffect,
    /// An address, or memory that outlasts the kernel, by a way on which nothing can have masked it out.
    Result,
  };
  bool reaches(Term loaded, unsigned thread, Reach reach);
  /// A thread in which it does.
  std::optional<unsigned> find_thread(Term loaded, Reach reach);

  /// A sketch of the set of input elements that a value is computed from: the least of their hashes, for several hash
  /// functions. Equal sets have equal sketches, in whatever order a reduction takes them.
  struct Origins {
    std::array<std::uint64_t, 8> least;
    bool is_known = true;

    Origins() { least.fill(UINT64_MAX); }
    void add(std::uint64_t element);
    void add(const Origins& other);
  };
  Origins origins(Term value, unsigned thread, unsigned depth = 0);

private:
  using Liveness = llvm::DenseMap<const Node*, llvm::BitVector>;
  using Worklist = std::vector<std::pair<Term, llvm::BitVector>>;

  const Liveness& liveness(Reach reach);
  void pass_on(Term term, const llvm::BitVector& threads, Reach reach, Worklist& pending);
  void pass_through(const Flow& flow, const llvm::BitVector& threads, Reach reach, Worklist& pending);
  std::optional<unsigned> source_thread(const Flow& flow, unsigned thread);
  Origins compute_origins(Term value, unsigned thread, unsigned depth);
  Origins origins_of_load(const SymbolicAccess& load, unsigned lane, unsigned thread, unsigned depth);

  ProofContext& context_;
  ReplayedBlock& block_;
  llvm::DenseMap<const Node*, const Flow*> flows_;
  /// With the lane.
  llvm::DenseMap<const Node*, std::pair<const SymbolicAccess*, unsigned>> loads_;
  /// The values that a whole warp has a part in.
  llvm::DenseSet<const Node*> collective_;
  std::array<std::optional<Liveness>, 2> liveness_;
  llvm::DenseMap<std::pair<const Node*, unsigned>, Origins> origins_;
};

} // namespace ferrule::proof
