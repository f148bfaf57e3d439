// The walk over a function's steps that the checks share. It deals with what stops them all alike: an instruction
// without a model, a pointer of unknown origin, an address that escapes, and a callee that is not understood.
#pragma once

#include "linker/analysis/divergence.hpp"
#include "linker/checks/static/checks.hpp"

namespace ferrule::static_checks {

class PropertyCheck {
public:
  virtual ~PropertyCheck() = default;
  PropertyCheck(const PropertyCheck&) = delete;
  PropertyCheck& operator=(const PropertyCheck&) = delete;

  Result run();

protected:
  PropertyCheck(const Context& context, Property property);

  /// For each step, before the following.
  virtual void check_instruction(const Step& /*step*/) {}
  virtual void check_access(const Step& /*step*/, const LocatedAccess& /*access*/) {}
  virtual void check_arguments(const CallSite& /*site*/) {}
  /// After the last step.
  virtual void finish() {}

  void discharge(const llvm::Instruction& instruction, unsigned part = Obligation::whole) {
    result_.findings.discharge({&instruction, part});
  }
  /// The first doubt is the verdict's reason, so a later one need not be worded.
  bool is_in_doubt() const { return result_.findings.has(Finding::Kind::Undecided); }
  void doubt(std::string reason, const llvm::Instruction& place);
  /// The same, for what a caller may be able to tell.
  void defer_to_caller(std::string reason, const llvm::Instruction& place);
  /// An error, unless this function's contract, or `callee`, has a `trust` clause for the property.
  void violate(std::string headline, std::vector<Note> notes, const Contract* callee = nullptr);
  /// The same, at a call.
  void violate(const CallSite& site, std::string headline, std::vector<Note> notes);

  Divergence make_divergence(std::optional<Shape> block, bool knows_all_writes) const;

  const Context& context_;
  const CheckedFunction& function_;
  const Contract& contract_;
  /// The function's, in quotes.
  const std::string name_;
  Result result_;

private:
  void check_step(const Step& step);
  void check_origins(const CallSite& site);
  void check_shared_arguments(const CallSite& site);
  void check_callee(const llvm::CallBase& call, const llvm::Function& callee);

  Property property_;
};

/// Where the callee says what it needs of an array.
Note callees_side(const CallSite& site, const Borrow& borrow);

} // namespace ferrule::static_checks
