// Terms as SMT-LIB. No name from the input goes into it.
#include "abi/support/text.hpp"
#include "linker/proof/smt/solver.hpp"

#include <llvm/ADT/DenseSet.h>

namespace ferrule::proof {
namespace {

using Kind = Node::Kind;

std::string spell(Integer value) { return value < 0 ? "(- " + to_string(-value) + ')' : to_string(value); }

class Writer {
public:
  explicit Writer(Products products) : products_(products) {}

  void require(Term formula) {
    declare(formula);
    text += "(assert " + script_name(formula) + ")\n";
  }

  void declare(Term term) {
    if (term.constant() || !declared_.insert(term.node()).second) return;
    const bool is_function = term->kind == Kind::Application && term->symbol->is_function && !term->operands.empty();
    if (term->kind != Kind::Application || is_function)
      for (const Term operand : term->operands) declare(operand);
    const std::string name = script_name(term);
    const std::string operands = join(term->operands, " ", script_name);
    switch (term->kind) {
    case Kind::Sum: return define(term, spell_sum(term));
    case Kind::NonNegative: return define(term, "(>= " + operands + " 0)");
    case Kind::Zero: return define(term, "(= " + operands + " 0)");
    case Kind::Not: return define(term, "(not " + operands + ')');
    case Kind::And: return define(term, operands.empty() ? "true" : "(and " + operands + ')');
    default: break;
    }
    text += "(declare-const " + name + " Int)";
    if (term->range.low > -Range::endless) text += "(assert (>= " + name + ' ' + spell(term->range.low) + "))";
    if (term->range.high < Range::endless) text += "(assert (<= " + name + ' ' + spell(term->range.high) + "))";
    std::string meaning;
    if (term->kind == Kind::Choice) meaning = "ite";
    if (term->kind == Kind::Product && products_ == Products::Real) meaning = "*";
    if (is_function) meaning = function_name(term);
    if (!meaning.empty()) text += "(assert (= " + name + " (" + meaning + ' ' + operands + ")))";
    text += '\n';
    if (const Term definition = definition_of(term)) pending_.push_back(definition);
  }

  void finish() {
    while (!pending_.empty()) require(pending_.pop_back_val());
  }

  std::string text;

private:
  void define(Term term, const std::string& meaning) {
    text += "(define-fun " + script_name(term) + (term->is_formula() ? " () Bool " : " () Int ") + meaning + ")\n";
  }

  static std::string spell_sum(Term term) {
    std::string sum = "(+ " + spell(term->number);
    for (const auto& [part, factor] : llvm::zip(term->operands, term->factors))
      sum += factor == 1 ? ' ' + script_name(part) : " (* " + spell(factor) + ' ' + script_name(part) + ')';
    return sum + ')';
  }

  std::string function_name(Term application) {
    const auto [entry, is_new] =
        functions_.try_emplace({application->symbol, application->operands.size()}, functions_.size());
    std::string name = concat('f', entry->second);
    if (is_new)
      text += "(declare-fun " + name + " (" + join(application->operands, " ", [](Term) { return "Int"; }) + ") Int)";
    return name;
  }

  Products products_;
  llvm::DenseSet<const Node*> declared_;
  llvm::DenseMap<std::pair<const Symbol*, std::size_t>, std::size_t> functions_;
  llvm::SmallVector<Term> pending_;
};

} // namespace

std::string script_name(Term term) {
  return term.constant() ? spell(*term.constant()) : 't' + std::to_string(term->id);
}

std::string write_script(llvm::ArrayRef<Term> formulas, llvm::ArrayRef<Term> variables, Products products) {
  Writer writer(products);
  for (const Term variable : variables) writer.declare(variable);
  for (const Term formula : formulas) writer.require(formula);
  writer.finish();
  return std::move(writer.text);
}

} // namespace ferrule::proof
