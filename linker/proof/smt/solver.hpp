// The only part of the prover that knows about Z3. Every limit but the last is counted in work, so that an answer does
// not depend on the machine or its load.
#pragma once

#include "frontends/context/child_process.hpp"
#include "linker/proof/smt/term.hpp"

#include <map>

namespace ferrule::proof {

enum class Answer : std::uint8_t { Unsat, Sat, Unknown };

enum class Lemmas : bool { Few, Many };

class Solver {
public:
  /// If `log` is not null, it gets all that Z3 is sent, with the answers as comments.
  explicit Solver(std::string* log = nullptr) : log_(log) {}

  /// Starts afresh, with a new budget. The facts hold in every question.
  void begin(Term facts);

  /// Treats products as numbers of their own, of which only what `product_lemmas` says is known. It is quick.
  bool rules_out(Term formula, Lemmas most = Lemmas::Many);

  /// With real products. If the formula is possible, `values` gets those of `variables` for one such case.
  Answer solve(Term formula, llvm::ArrayRef<Term> variables = {}, std::vector<Integer>* values = nullptr);

  /// In Z3's own units, of which it does a few million in a second.
  static constexpr std::int64_t reduced_budget = 1'200'000;
  /// After one property has failed, only an obvious fault is still worth the time to find.
  void reduce_budget();
  /// For the next property, after one that has held.
  void refill();
  /// From now on there is only this much work in all, however often it begins afresh.
  void ration(std::int64_t work);
  /// While it lives there is this much work left. What is used then is not counted afterwards.
  class Allowance {
  public:
    Allowance(Solver& solver, std::int64_t work) : solver_(solver), before_(solver.work_left_) {
      if (!solver.has_failed_ && !solver.is_rationed_) solver.work_left_ = work;
    }
    ~Allowance() { solver_.work_left_ = solver_.has_failed_ ? 0 : before_; }
    Allowance(const Allowance&) = delete;
    Allowance& operator=(const Allowance&) = delete;

  private:
    Solver& solver_;
    std::int64_t before_;
  };
  /// For work that is done without Z3.
  void charge(std::int64_t work) { work_left_ -= work; }
  std::int64_t work_left() const { return work_left_; }
  /// After this, every answer is Unknown.
  bool is_exhausted() const { return work_left_ <= 0; }
  /// Whether Z3 has died or hung, so that another try may prove more.
  bool has_failed() const { return has_failed_; }

private:
  void send(const std::string& text);
  Answer ask(const std::string& script, std::int64_t limit);
  std::optional<std::string> receive();

  std::string* log_;
  std::optional<ChildProcess> process_;
  bool has_failed_ = false;
  bool is_fresh_ = true;
  Term facts_;
  std::int64_t work_left_ = 0;
  bool is_rationed_ = false;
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
