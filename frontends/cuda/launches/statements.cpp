// Control flow. Both sides of a branch are run, and their variables are joined. A loop's body is run once, with unknown
// values for whatever it changes.
#include "frontends/cuda/launches/interpreter.hpp"

#include <clang/AST/StmtCXX.h>
#include <llvm/ADT/TypeSwitch.h>
#include <llvm/Support/SaveAndRestore.h>

namespace ferrule::host {

std::vector<Launch> Interpreter::run(const clang::FunctionDecl& function) {
  std::vector<Value> arguments(function.getNumParams());
  std::ranges::generate(arguments, [&] { return values_.fresh(); });
  run_in_place(function, arguments);
  return std::move(launches_);
}

Value Interpreter::run_in_place(const clang::FunctionDecl& function, llvm::ArrayRef<Value> arguments) {
  const llvm::SaveAndRestore outer_returns(returns_, {});
  call_stack_.push_back(&function);
  for (const auto& [parameter, argument] : llvm::zip(function.parameters(), arguments)) set(*parameter, argument);
  state_.variables.erase(&function);
  if (const auto* constructor = llvm::dyn_cast<clang::CXXConstructorDecl>(&function)) {
    Value object = values_.fresh();
    for (const clang::CXXCtorInitializer* initialiser : constructor->inits())
      if (const clang::FieldDecl* field = initialiser->getMember())
        object = values_.with_member(object, field->getNameAsString(), value_of(initialiser->getInit()));
    state_.variables[&function] = object;
  }
  execute(function.getBody());
  for (State& returned : llvm::reverse(returns_)) state_ = join(std::move(returned), std::move(state_));
  call_stack_.pop_back();
  const Value result = state_.variables.lookup(&function);
  return result != nullptr ? result : values_.fresh();
}

void Interpreter::set(const clang::ValueDecl& variable, Value value) {
  const std::string name = variable.getNameAsString();
  const clang::QualType type = variable.getType().getNonReferenceType();
  // A helper's `a` and `b` would be poor names for a parameter.
  const bool is_in_helper = llvm::any_of(llvm::drop_begin(call_stack_), [](const clang::FunctionDecl* function) {
    return function->getOverloadedOperator() != clang::OO_Call;
  });
  if (!is_in_helper && type->isIntegerType() && !type->isBooleanType()) {
    if (const std::optional<Integer> number = value->constant()) value = values_.named_constant(name, *number);
    values_.name(value, name);
  }
  state_.variables[&variable] = value;
}

void Interpreter::execute(const clang::Stmt* statement) {
  if (statement == nullptr || !state_.is_reached || --steps_left_ < 0) return;
  llvm::TypeSwitch<const clang::Stmt*>(statement)
      .Case([&](const clang::Expr* expression) { value_of(expression); })
      .Case([&](const clang::DeclStmt* declarations) {
        for (const clang::Decl* declaration : declarations->decls())
          if (const auto* variable = llvm::dyn_cast<clang::VarDecl>(declaration))
            set(*variable, value_of(variable->getInit()));
      })
      .Case([&](const clang::IfStmt* choice) {
        execute(choice->getInit());
        execute(choice->getConditionVariableDeclStmt());
        branch(value_of(choice->getCond()), [&] { execute(choice->getThen()); }, [&] { execute(choice->getElse()); });
      })
      .Case([&](const clang::SwitchStmt* choice) { execute_switch(*choice); })
      .Case([&](const clang::ForStmt* loop) {
        execute(loop->getInit());
        execute_loop(loop->getCond(), loop->getBody(), loop->getInc());
      })
      .Case([&](const clang::WhileStmt* loop) { execute_loop(loop->getCond(), loop->getBody(), nullptr); })
      .Case([&](const clang::CXXForRangeStmt* loop) { execute_loop(nullptr, loop->getBody(), nullptr); })
      .Case([&](const clang::DoStmt* loop) {
        // Macros make one statement of several with `do { ... } while (0)`.
        if (const Value repeats = as_constant(*loop->getCond()); repeats == nullptr || repeats->constant() != 0)
          return execute_loop(nullptr, loop->getBody(), loop->getCond());
        const llvm::SaveAndRestore outer_breaks(breaks_, {});
        execute(loop->getBody());
        for (State& left : llvm::reverse(breaks_)) state_ = join(std::move(left), std::move(state_));
      })
      .Case<clang::BreakStmt, clang::ContinueStmt, clang::GotoStmt>([&](const auto*) { leave_for(breaks_); })
      .Case([&](const clang::ReturnStmt* exit) {
        const Value result = value_of(exit->getRetValue());
        state_.variables[call_stack_.back()] = result;
        leave_for(returns_);
      })
      .Case([&](const clang::CXXTryStmt* attempt) { execute(attempt->getTryBlock()); })
      .Default([&](const clang::Stmt* other) {
        for (const clang::Stmt* part : other->children()) execute(part);
      });
}

void Interpreter::execute_switch(const clang::SwitchStmt& statement) {
  execute(statement.getInit());
  const Value selector = value_of(statement.getCond());
  const llvm::SaveAndRestore outer_breaks(breaks_, {});
  const State before = state_;
  state_.is_reached = false;
  bool has_default = false;
  for (const clang::Stmt* part : statement.getBody()->children()) {
    while (const auto* label = llvm::dyn_cast_or_null<clang::SwitchCase>(part)) {
      State entered = before;
      if (const auto* one = llvm::dyn_cast<clang::CaseStmt>(label))
        entered.conditions.push_back(values_.apply(Operator::Equal, {selector, value_of(one->getLHS())}));
      has_default |= llvm::isa<clang::DefaultStmt>(label);
      state_ = join(std::move(state_), std::move(entered));
      part = label->getSubStmt();
    }
    execute(part);
  }
  if (!has_default) state_ = join(std::move(state_), before);
  for (State& left : llvm::reverse(breaks_)) state_ = join(std::move(left), std::move(state_));
}

void Interpreter::execute_loop(const clang::Stmt* condition, const clang::Stmt* body, const clang::Stmt* step) {
  const llvm::SaveAndRestore outer_breaks(breaks_, {});
  const auto iterate = [&] {
    for (const clang::Stmt* part : {condition, body, step}) execute(part);
    leave_for(breaks_);
  };
  State before = state_;
  {
    // A first run shows what changes.
    const llvm::SaveAndRestore launches(launches_, {});
    const llvm::SaveAndRestore returns(returns_, {});
    iterate();
  }
  for (auto& [variable, value] : before.variables) {
    if (llvm::all_of(breaks_, [&](const State& after) { return after.variables.lookup(variable) == value; })) continue;
    value = values_.fresh();
    values_.name(value, variable->getNameAsString());
  }
  state_ = before;
  iterate();
  state_ = std::move(before);
}

void Interpreter::branch(Value condition, llvm::function_ref<void()> first, llvm::function_ref<void()> second) {
  const auto enter = [&](Value holds, llvm::function_ref<void()> side) {
    state_.conditions.push_back(holds);
    if (values_.known_value(holds->expression) == 0) state_.is_reached = false;
    if (state_.is_reached) side();
  };
  State other = state_;
  enter(condition, first);
  std::swap(state_, other);
  enter(values_.negation(condition), second);
  state_ = join(std::move(other), std::move(state_));
}

Interpreter::State Interpreter::join(State first, State second) {
  if (!first.is_reached || !second.is_reached) return first.is_reached ? std::move(first) : std::move(second);
  const auto [own, others] = std::ranges::mismatch(first.conditions, second.conditions);
  const Value selector = own != first.conditions.end()       ? *own
                         : others != second.conditions.end() ? values_.negation(*others)
                                                             : nullptr;
  first.conditions.erase(own, first.conditions.end());
  for (auto& [variable, value] : first.variables) {
    const Value other = second.variables.lookup(variable);
    if (other == nullptr || other == value) continue;
    value = values_.choose(selector, value, other);
    if (llvm::isa<clang::VarDecl>(variable) && !value->constant()) values_.name(value, variable->getNameAsString());
  }
  return first;
}

void Interpreter::leave_for(std::vector<State>& exits) {
  if (state_.is_reached) exits.push_back(state_);
  state_.is_reached = false;
}

} // namespace ferrule::host
