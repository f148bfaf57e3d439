// Every launch or call that a contract admits, as terms.
#pragma once

#include "abi/contract.hpp"
#include "linker/proof/smt/term.hpp"

#include <llvm/ADT/MapVector.h>
#include <llvm/IR/Function.h>

namespace ferrule::proof {

/// Which bytes belong to an array.
struct Layout {
  struct Axis {
    Term extent;
    /// In bytes.
    Term stride;
  };
  /// Dense axes are joined. The last is a run of bytes.
  llvm::SmallVector<Axis, 2> axes;
  Term is_present;

  static Layout of_bytes(Term size) { return {{{size, size->pool->constant(1)}}, size->pool->truth(true)}; }
  bool is_dense() const { return axes.size() == 1; }

  /// An index on each axis, which together give `offset`. If any others would lie inside, these usually do.
  llvm::SmallVector<Term, 2> indices(Term offset) const;
  /// If it holds, those bytes belong to the array. Of a dense one the converse is true too.
  Term contains(Term offset, Term bytes) const;
  /// The same, but where all terms are constants, the result is false only if a byte does lie outside.
  Term contains_exactly(Term offset, Term bytes) const;
  /// Whether that byte lies before the array's lowest one or after its highest.
  Term is_beyond(Term offset) const;
  Layout substituted(Substitution& substitution) const;
};

/// A contract's expressions, given its parameters' values.
class Scope {
public:
  /// A slot has a number or an address, or nothing if it is neither.
  Scope(const Contract& contract, std::vector<Term> slots, Terms& terms);

  Term value(const Expression& expression);
  Term holds(const Expression& expression) { return ~is_zero(value(expression)); }
  Term extent(std::size_t slot, std::size_t axis) { return size(slot, axis, false); }
  Term stride(std::size_t slot, std::size_t axis) { return size(slot, axis, true); }
  /// An axis that continues the next is joined with it, unless the axes are to be `kept`, one for each extent.
  enum class Axes : bool { Joined, Kept };
  Layout layout(std::size_t slot, Axes axes = Axes::Joined);

  std::vector<Term> slots;
  /// Makes the value of what the contract leaves open: an extent or a stride that is `?`, or the number of SMs.
  std::function<Term(const std::string& name, Range range)> make_open;

private:
  Term size(std::size_t slot, std::size_t axis, bool is_stride);
  Term open(const std::string& name, Range range);

  const Contract& contract_;
  Terms& terms_;
  std::map<std::string, Term> open_;
  /// By slot, axis, and whether it is a stride.
  std::map<std::tuple<std::size_t, std::size_t, bool>, Term> sizes_;
};

/// An object in memory: an array of the contract's, or a variable.
struct Region {
  /// The threads that share it.
  enum class Visibility : std::uint8_t { Thread, Block, Grid };

  const llvm::Value* object;
  Visibility visibility;
  /// The variable in its address, and its generic address.
  Term anchor;
  Term base;
  std::uint64_t align = 1;
  std::uint64_t element = 1;
  /// Besides the generic one, the address space through which it can be reached.
  unsigned space = 0;
  /// Nothing if its size is not known.
  std::optional<Layout> layout;
  std::optional<std::size_t> slot;
  /// Nothing writes it while the function runs.
  bool is_input = false;
  /// False if the contract has a `?` for it.
  bool is_stated = true;
};

using Triple = std::array<Term, 3>;

class Launch {
public:
  /// The contract has its inferred access. The `limits` hold too, but they are not its author's word on any value.
  Launch(const Contract& contract, llvm::ArrayRef<Expression> limits, const llvm::Function& function, Terms& terms);

  const Contract& contract;
  Terms& terms;

  Triple thread;
  Triple block;
  Triple block_size;
  Triple grid_size;
  /// It stands for the thread in what depends on the thread in an unknown way.
  Term identity;
  Term dynamic_shared;
  /// For each of the function's own parameters, or nothing for an aggregate.
  std::vector<Term> arguments;
  /// What the launcher has checked.
  Term facts;
  /// What tells one launch from another: each a variable, times what the contract says that it is a multiple of.
  std::vector<Monomial> sizes;

  Term thread_rank() const { return thread[0] + block_size[0] * (thread[1] + block_size[1] * thread[2]); }
  Term warp() const { return quotient(thread_rank(), 32); }

  bool has_conditions() const { return !conditions_.empty(); }
  Term value(const Expression& expression) { return scope().value(expression); }
  Term holds(const Expression& expression) { return scope().holds(expression); }
  /// Of a region that has a layout: that layout, with an axis for each extent that the contract states.
  Layout declared_layout(const Region& region);

  /// What is added to an address of this space to make it generic.
  Term window(unsigned space);
  /// Of a parameter, or of a local or global variable.
  Region& region_of(const llvm::Value& object);
  /// Null unless `atom` is a region's anchor.
  const Region* anchored_at(Term atom) const { return anchored_.lookup(atom.node()); }
  void add_anchor(Term atom, const Region& region) { anchored_[atom.node()] = &region; }
  const std::deque<Region>& regions() const { return regions_; }

  /// What the launcher has checked about the addresses that `formula` looks at.
  Term address_facts(Term formula);
  enum class Strides : bool { RowMajor, Any };
  /// Whether each size is at most `most`, and the arrays are not empty and far from 2^31 elements. `Any` strides are
  /// those that a launch admits, without negative ones that the contract does not ask for.
  Term is_ordinary(Integer most, Strides strides);

  /// The element at `offset` of an input, as a number.
  Term load(const Region& region, Term offset, unsigned width);
  /// Null unless `atom` is such an element.
  const Region* loaded_from(Term atom) const { return sources_.lookup(atom->symbol); }
  /// What the `assume` clauses say about the elements in `formula`.
  Term assumptions(Term formula);
  Term assumption(const Assumption& clause, Term formula);

private:
  Scope& scope() { return *scope_; } // NOLINT(bugprone-unchecked-optional-access): the constructor makes it
  /// With `elements` for the names that the clause gives them.
  Term condition_of(const Assumption& clause, llvm::ArrayRef<Term> elements);
  void declare(const llvm::Function& function);
  Term variable(const std::string& name, Range range, Sources sources);
  void declare_slots();
  void declare_arrays();
  void declare_shape();
  void declare_arguments(const llvm::Function& function);
  void learn_ranges();
  void learn_step(const Expression& condition);

  /// The contract's `requires` and `when` clauses, and the limits.
  std::vector<Expression> conditions_;
  std::optional<Scope> scope_;
  /// What a first reading of the facts has shown, by name.
  std::map<std::string, Range> ranges_;
  std::map<std::string, Integer> steps_;
  std::deque<Region> regions_;
  llvm::DenseMap<const llvm::Value*, Region*> by_object_;
  llvm::DenseMap<const Node*, const Region*> anchored_;
  std::map<unsigned, Term> windows_;
  std::map<std::pair<const Region*, unsigned>, const Symbol*> contents_;
  llvm::DenseMap<const Symbol*, const Region*> sources_;
};

/// Whether a contract's expression can name the atom: a parameter, an extent or a stride.
bool is_launch_size(Term atom);

} // namespace ferrule::proof
