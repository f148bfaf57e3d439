// Where each value of a function may point.
#pragma once

#include "frontends/ir/effects.hpp"
#include "frontends/ir/references.hpp"
#include "linker/analysis/addresses.hpp"

#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/SetVector.h>
#include <llvm/IR/Operator.h>

namespace ferrule {

/// A pointer parameter, a local variable or a global.
struct Origin {
  const llvm::Value* object;
  /// False where the analysis itself may have brought it in, so that it must not cause an error.
  bool is_plausible;
};

bool is_in_shared_memory(const llvm::Value* object);

struct Pointees {
  /// The objects that the value may be the address of, or of a place in.
  llvm::SmallVector<Origin, 2> origins;
  /// Objects whose addresses went into the value in some other way.
  llvm::SmallVector<const llvm::Value*, 1> traces;
  /// It may also be a number with no origin, other than null.
  bool may_be_number = false;
  bool may_be_null = false;

  bool is_traceable() const { return !origins.empty() && traces.empty() && !may_be_number; }
  bool holds_address() const { return !origins.empty() || !traces.empty(); }
};

class Provenance {
public:
  /// With `tracks_shared`, pointers are also followed through shared memory, which nothing outside a kernel can reach.
  Provenance(llvm::Function& function, AddressAnalysis& addresses, bool tracks_shared);

  Pointees of(const llvm::Value* value);
  /// What the memory that `address` points to may hold.
  Pointees behind(const llvm::Value* address);
  /// Whether pointers are followed through this object's memory.
  bool is_tracked(const llvm::Value* object) const;
  /// Whether the function keeps an address in shared memory.
  bool has_address_in_shared() const;
  /// Of a struct that is passed by value.
  bool is_stored_to(const llvm::Value* object) const { return memory_.lookup(object).size() > 1; }
  /// Whether the code looks at the low bits of the object's address, as it would to test its alignment.
  bool is_inspected(const llvm::Value* object) const { return inspected_.contains(object); }

private:
  /// A sum of origins, each with a coefficient, plus some number.
  struct Form {
    llvm::SmallVector<std::pair<unsigned, int>, 2> terms;
    bool is_null = false;
    bool is_plausible = true;

    bool operator==(const Form&) const = default;
  };
  struct Fact {
    /// The value has one of these. None means that it has not been reached.
    llvm::SmallVector<Form, 1> forms;
    /// Origins that are in the value, but not as the terms of a sum.
    llvm::SmallVector<unsigned, 1> tangled;

    bool has_origins() const;
    void tangle(const Fact& other);
    /// Returns whether this changed.
    bool join(const Fact& other);
  };
  /// What one instruction stores in one object.
  struct Cell {
    llvm::Value* address = nullptr;
    std::int64_t offset = 0;
    /// Zero for any part of the object.
    std::uint64_t bytes = 0;
    Fact content;
  };
  using Cells = llvm::MapVector<std::pair<const llvm::Value*, unsigned>, Cell>;

  static Fact number() { return {{Form()}}; }
  static Fact sum(const Fact& left, const Fact& right, int sign);
  void solve(std::vector<std::pair<llvm::Instruction*, Effects>>& instructions);
  Fact fact(const llvm::Value* value);
  Fact derive(const llvm::Operator& op);
  Fact derive_bitwise(const llvm::Operator& op);
  Fact load(llvm::Value* address, std::int64_t offset, std::uint64_t bytes);
  Fact load_from(const llvm::Value* object, const Address& place, std::uint64_t bytes);
  bool record_stores(llvm::Instruction& instruction, const Effects& effects);
  bool store(const llvm::Instruction& by, unsigned part, const Cell& cell);
  Pointees describe(const Fact& fact) const;

  AddressAnalysis& addresses_;
  const llvm::DataLayout& layout_;
  bool tracks_shared_;
  /// An instruction without a model may write anywhere in shared memory.
  bool is_shared_clobbered_ = false;
  llvm::SetVector<const llvm::Value*> objects_;
  llvm::DenseMap<const llvm::Value*, unsigned> numbers_;
  llvm::DenseMap<const llvm::Value*, Fact> facts_;
  llvm::DenseMap<const llvm::Value*, Cells> memory_;
  /// The objects that hold an address somewhere.
  llvm::DenseSet<const llvm::Value*> holders_;
  /// For each of those, the offsets from which it is indexed.
  llvm::DenseMap<const llvm::Value*, llvm::SmallVector<std::int64_t, 2>> array_starts_;
  llvm::DenseSet<const llvm::Value*> inspected_;
  /// What the functions that stay calls can reach by name.
  GlobalSet callees_reach_;
};

} // namespace ferrule
