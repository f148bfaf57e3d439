// Why a check cannot say `proved` by saying nothing.
//
// Each property has proof obligations, which are listed from the IR alone: one for each access, barrier, call or
// assumption that could break it. A check returns the obligations that it has discharged, and its findings about the
// others. Only conclude() makes an Outcome of those, and only an Outcome becomes a verdict. So in
//
//   memcpy(y, x, n);      bounds has two obligations: the store, and the load
//
// a check that looks only at the store leaves the load open, and bounds are `trusted`.
#pragma once

#include "linker/analysis/checked_function.hpp"
#include "linker/report/finding.hpp"

#include <llvm/Support/JSON.h>

namespace ferrule {

struct Obligation {
  /// What the instruction does besides its accesses: that it synchronises, calls, assumes, returns or has no model.
  static constexpr unsigned whole = 100;
  /// At the marker of an inlined call: that the callee stays inside the arrays that it borrows.
  static constexpr unsigned callee_stays_inside = 101;
  /// Plus the index of an access: that it stays in the array field of a struct that its address is derived from.
  static constexpr unsigned in_field = 102;

  const llvm::Instruction* instruction;
  /// One of those, or the index of an access.
  unsigned part = whole;
};

/// In the order of the instructions. Signatures have none here, since they are matched before there is one module.
std::vector<Obligation> obligations_of(const CheckedFunction& function, Property property);

/// What a check returns.
class Findings {
public:
  void discharge(Obligation obligation) { states_.try_emplace({obligation.instruction, obligation.part}, true); }
  /// It stays open whatever else is said of it. An access in an unrolled loop is looked at once for each iteration.
  void leave_open(Obligation obligation) { states_[{obligation.instruction, obligation.part}] = false; }
  void record(Obligation obligation, bool holds) { holds ? discharge(obligation) : leave_open(obligation); }
  bool is_discharged(Obligation obligation) const { return states_.lookup({obligation.instruction, obligation.part}); }
  bool was_left_open(Obligation obligation) const;

  void add(Finding finding);
  /// Adds an Undecided one.
  void doubt(std::string reason, const llvm::Instruction& place);
  const std::vector<Finding>& all() const { return all_; }
  /// Whether one is of this kind, or of a worse.
  bool has(Finding::Kind least) const { return worst_ >= least; }

private:
  llvm::DenseMap<std::pair<const llvm::Instruction*, unsigned>, bool> states_;
  std::vector<Finding> all_;
  std::optional<Finding::Kind> worst_;
};

/// Findings that have been held against the obligations. It has no pointers into IR.
class Outcome {
public:
  /// An obligation that is open, where no finding says why, adds one.
  static Outcome conclude(const CheckedFunction& function, Property property, const Findings& findings);

  /// A later finding can only make it worse.
  void add(Finding finding) { findings_.push_back(std::move(finding)); }
  /// The first of the worst kind. Null if there is none, and then all obligations are discharged.
  const Finding* worst() const;
  /// Whether the property holds, by proof or by checks in the kernel.
  bool holds() const { return worst() == nullptr || worst()->kind == Finding::Kind::Guarded; }
  /// The obligations that were discharged, with no finding. `function` has the same instructions as the one checked.
  Findings discharged_in(const CheckedFunction& function, Property property) const;

  /// For the cache.
  llvm::json::Value to_json() const;
  static std::optional<Outcome> from_json(const llvm::json::Value& value);

private:
  Outcome() = default;

  std::vector<Finding> findings_;
  /// A letter for each obligation, in order.
  std::string states_;
};

} // namespace ferrule
