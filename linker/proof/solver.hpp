// The only part of the prover that knows about Z3. Every limit but the last is counted in work, so that an answer does
// not depend on the machine or its load.
#pragma once

#include "frontends/context/child_process.hpp"
#include "linker/proof/term.hpp"

#include <map>

namespace ferrule::proof {

enum class Answer : std::uint8_t { Impossible, Possible, Unknown };

enum class Lemmas : bool { Few, Many };

class Solver {
public:
  /// Starts afresh, with a new budget.
  void begin(Term facts);

  /// Treats products as numbers of their own, of which only what `product_lemmas` says is known. It is quick.
  bool rules_out(Term formula, Lemmas most = Lemmas::Many);

  /// With real products. If the formula is possible, `values` gets those of `variables` for one such case.
  Answer solve(Term formula, llvm::ArrayRef<Term> variables = {}, std::vector<Integer>* values = nullptr);

  /// Cuts the budget, once a proof has failed and only a plain fault is still worth finding.
  void hurry();
  /// After this, every answer is Unknown.
  bool is_exhausted() const { return work_left_ <= 0; }

private:
  Answer ask(const std::string& script, std::int64_t limit);
  std::optional<std::string> receive();

  std::optional<ChildProcess> process_;
  bool is_fresh_ = true;
  Term facts_;
  std::int64_t work_left_ = 0;
  std::int64_t work_counted_ = 0;
  std::map<std::pair<const Node*, Lemmas>, bool> known_;
};

/// Formulas that always hold, and that tell a linear solver how the products in `formula` compare.
std::vector<Term> product_lemmas(Term formula, Lemmas extent);

/// What holds of a Quotient, a Wrap, a Division or a BitAnd by its definition.
Term definition_of(Term atom);

enum class Products : bool { Opaque, Real };

/// SMT-LIB that declares `variables` and asserts `formulas`.
std::string write_script(llvm::ArrayRef<Term> formulas, llvm::ArrayRef<Term> variables, Products products);
std::string script_name(Term term);

} // namespace ferrule::proof
