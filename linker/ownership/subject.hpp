// The function that is being checked, and what its callers need to know about it afterwards.
#pragma once

#include "linker/ownership/provenance.hpp"
#include "linker/program/program.hpp"

namespace ferrule::ownership {

/// Where something happens, for a diagnostic.
struct Evidence {
  Location location;
  std::string language;
  bool is_plausible = true;
};

/// What a function does with one of its arrays, and what its producer says about it.
struct ArraySummary {
  std::map<Use, Evidence> uses;
  /// In the checked copy of the function.
  std::map<Use, llvm::SmallPtrSet<const llvm::BasicBlock*, 4>> places;
  /// Its address goes where the analysis cannot follow.
  bool is_lost = false;
  /// The bytes from its start that constant offsets reach: on any path, and on every path.
  std::uint64_t reach = 0;
  std::uint64_t certain_reach = 0;
  bool has_variable_offsets = false;
  /// The widest alignment that an access relies on.
  std::uint64_t align = 1;
  /// What it is accessed as, for PTX, which declares no element type.
  std::optional<Type> element;

  // From bitcode's attributes: noalias, readonly, dereferenceable.
  bool is_exclusive = false;
  bool is_read_only = false;
  std::uint64_t dereferenceable = 0;

  bool is_written() const { return llvm::any_of(llvm::make_first_range(uses), writes); }
};

struct Summary {
  const LinkedFunction* function = nullptr;
  /// By parameter.
  std::vector<ArraySummary> arrays;
  Verdicts verdicts;
  /// The verdict on races, if its arguments were all private to the calling thread.
  Verdict races_elsewhere;
  llvm::SmallPtrSet<const llvm::Value*, 4> globals;

  /// Who must call it together: declared, or else inferred.
  Meeting meeting = Meeting::None;
  std::optional<Shape> block;
  /// The function or the instruction that makes it so.
  Note meeting_cause;
  /// One of its barriers lies behind a branch that may split the block.
  bool may_split_barrier = false;

  /// It does things that make sense only in a caller, such as following a pointer in a struct. So it is inlined there.
  bool needs_context = false;
  bool has_errors = false;
};

using Summaries = llvm::DenseMap<const llvm::Function*, Summary>;

/// On a call whose callee was inlined beside it: only the callee's contract is left to check.
constexpr llvm::StringLiteral contract_only_attribute = "ferrule.contract-only";

class Subject {
public:
  Subject(const Program& program, const LinkedFunction& function, llvm::Function& ir, const Summaries& summaries,
          llvm::FunctionAnalysisManager& analyses);

  const Program& program;
  const LinkedFunction& function;
  const Contract& contract;
  llvm::Function& ir;
  llvm::FunctionAnalysisManager& analyses;
  Places places;
  Provenance provenance;
  Summary summary;

  /// The array parameter that `object` is, if it is one.
  std::optional<std::size_t> slot_of(const llvm::Value* object) const;
  /// Null for a function that is not checked yet, such as this one in a recursion.
  const Summary* summary_of(const llvm::Function& callee) const;
  /// The contract of a callee, stated or drafted. Null for a private function.
  const LinkedFunction* linked(const llvm::Function& callee) const { return program.find(callee); }
  /// The size of an object in bytes, if that is a constant.
  std::optional<std::uint64_t> size_of(const llvm::Value* object) const;
  std::uint64_t alignment_of(const llvm::Value* object) const;
  /// 'x', or "a local array".
  std::string describe(const llvm::Value* object) const;
  /// Whether it runs on every path through the function.
  bool is_certain(const llvm::Instruction& instruction);

  Evidence evidence(const llvm::Instruction& instruction) const;
  /// "the call, in CUDA C++"
  Note note(const llvm::Instruction& instruction, std::string_view what) const;

  void doubt(Property property, const std::string& reason, const llvm::Instruction& instruction);
  /// An error, unless this function's contract, or `other`, has a `trust` clause for the property.
  void violate(Property property, const std::string& headline, std::vector<Note> notes,
               const Contract* other = nullptr);

private:
  const Summaries& summaries_;
  llvm::DenseMap<const llvm::Value*, std::size_t> slots_;
};

bool is_private(const llvm::Value* object);
bool permits(Access access, Use use);
/// The bytes from an array's first element to the end of its last, if the environment tells.
std::optional<Integer> span_of(const Parameter& parameter, const Environment& environment);

// The checks. Each weakens the subject's verdicts, adds to its summary, and reports what is violated.
void check_accesses(Subject& subject);
void check_lending(Subject& subject, llvm::CallBase& call, const LinkedFunction& callee);
void check_collectives(Subject& subject);
void check_phases(Subject& subject);

/// Records that `instruction` uses `object` in this way, and returns the parameter whose contract forbids that.
const Parameter* record_use(Subject& subject, const Origin& origin, Use use, const llvm::Instruction& instruction);

/// What the constant arguments of a call tell.
class CallEnvironment : public Environment {
public:
  CallEnvironment(const llvm::CallBase& call, const Contract& contract) : call_(call), contract_(contract) {}
  std::optional<Integer> value(std::size_t slot) const override;

private:
  const llvm::CallBase& call_;
  const Contract& contract_;
};

/// As evaluate(), but an overflow or a division by zero gives nothing.
std::optional<Integer> try_evaluate(const Expression& expression, const Environment& environment);

} // namespace ferrule::ownership
