// Z3 runs in a process of its own, so that it can be stopped if it ignores its limit.
#include "linker/proof/smt/solver.hpp"

#include "abi/support/installation.hpp"
#include "abi/support/text.hpp"

namespace ferrule::proof {
namespace {

// In Z3's own units, of which it does a few million in a second.
constexpr std::int64_t function_budget = 8'000'000;
constexpr std::int64_t linear_limit = 1'000'000;
constexpr std::int64_t nonlinear_limit = 600'000;
/// Z3 does not count reading a question.
constexpr std::int64_t work_per_byte = 1;
constexpr std::int64_t work_per_question = 1000;
/// Z3 takes a second to read a longer one, and reaches its limit before it has begun to search.
constexpr std::int64_t longest_script = 1'500'000;
// These cuts help to find an example. In a proof they take long, and Z3 does not count that work.
constexpr const char* with_hermite_cuts = "(set-option :smt.arith.enable_hnf true)";
constexpr const char* without_hermite_cuts = "(set-option :smt.arith.enable_hnf false)";
constexpr std::chrono::seconds hard_stop{30};

/// "12" or "(- 12)", or the number that ends a line such as "(:rlimit 12)".
Integer parse_number(llvm::StringRef text) {
  Integer value = 0;
  for (const char letter : text)
    if (llvm::isDigit(letter) && value < Range::endless) value = 10 * value + (letter - '0');
  return text.starts_with("(-") ? -value : value;
}

} // namespace

void Solver::begin(Term facts) {
  facts_ = facts;
  refill();
  known_.clear();
  is_fresh_ = true;
}

void Solver::refill() {
  if (!is_rationed_) work_left_ = function_budget;
}

void Solver::reduce_budget() { work_left_ = std::min(work_left_, reduced_budget); }

void Solver::ration(std::int64_t work) {
  work_left_ = work;
  is_rationed_ = true;
}

void Solver::send(const std::string& text) {
  if (log_ != nullptr) *log_ += text;
  process_->send_text(text);
}

std::optional<std::string> Solver::receive() {
  auto line = process_->receive_line(hard_stop);
  if (log_ != nullptr) *log_ += concat("; ", line.value_or("no answer"), '\n');
  if (line && !line->starts_with("(error")) return line;
  process_.reset();
  work_left_ = 0;
  has_failed_ = true;
  return std::nullopt;
}

Answer Solver::ask(const std::string& script, std::int64_t limit) {
  if (is_exhausted()) return Answer::Unknown;
  if (std::ssize(script) > longest_script) {
    work_left_ -= limit + work_per_byte * std::ssize(script);
    return Answer::Unknown;
  }
  // What Z3 has learnt from one function must not decide what it finds in the next.
  if (std::exchange(is_fresh_, false)) {
    process_.emplace(std::vector<std::string>{installation_prefix() / "lib/ferrule/z3", "-in"},
                     ChildProcess::Channel::StandardStreams);
    send("(set-logic ALL)(push)");
    work_counted_ = 0;
  }
  send(concat("(pop)(push)\n", script, "(set-option :rlimit ", limit,
              ")(check-sat)(set-option :rlimit 0)(get-info :rlimit)\n"));
  const auto answer = receive();
  const auto counted = answer ? receive() : std::nullopt;
  if (!counted) return Answer::Unknown;
  const auto total = static_cast<std::int64_t>(parse_number(*counted));
  const std::int64_t work = total - std::exchange(work_counted_, total);
  work_left_ -= work + work_per_question + work_per_byte * std::ssize(script);
  if (answer == "unsat") return Answer::Unsat;
  return answer == "sat" ? Answer::Sat : Answer::Unknown;
}

bool Solver::rules_out(Term formula, Lemmas most) {
  const Term whole = formula & facts_;
  if (whole.is_false()) return true;
  if (is_exhausted()) return false;
  if (const auto known = known_.find({whole.node(), most}); known != known_.end()) return known->second;
  bool is_impossible = false;
  std::size_t tried = 0;
  for (const Lemmas extent : {Lemmas::Few, Lemmas::Many}) {
    if (is_impossible || extent > most) break;
    std::vector<Term> formulas = product_lemmas(whole, extent);
    formulas.push_back(whole);
    if (std::exchange(tried, formulas.size()) == formulas.size()) break;
    is_impossible =
        ask(without_hermite_cuts + write_script(formulas, {}, Products::Opaque), linear_limit) == Answer::Unsat;
  }
  return known_[{whole.node(), most}] = is_impossible;
}

Answer Solver::solve(Term formula, llvm::ArrayRef<Term> variables, std::vector<Integer>* values) {
  const Term whole = formula & facts_;
  if (whole.is_false()) return Answer::Unsat;
  if (is_exhausted()) return Answer::Unknown;
  std::vector<Term> formulas = product_lemmas(whole, Lemmas::Few);
  formulas.push_back(whole);
  const Answer answer = ask(with_hermite_cuts + write_script(formulas, variables, Products::Real), nonlinear_limit);
  if (answer != Answer::Sat || values == nullptr) return answer;
  values->clear();
  for (const Term variable : variables) {
    send(concat("(eval ", script_name(variable), " :completion true)\n"));
    const auto line = receive();
    if (!line) return Answer::Unknown;
    values->push_back(parse_number(*line));
  }
  return answer;
}

} // namespace ferrule::proof
