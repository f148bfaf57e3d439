// Runs a host function on unknown arguments, to see how it launches kernels.
//
//   void scale(Tensor x, float a) {
//     int n = x.numel();                                 n is the unknown `x.numel()`
//     TORCH_CHECK(n % 4 == 0);                           the path goes on under n % 4 == 0
//     dim3 grid((n / 4 + 255) / 256);                    a struct, whose x is (n / 4 + 255) / 256
//     kernel<<<grid, 256>>>(x.data_ptr(), a, n);         a launch, with those values and that condition
//   }
//
// Lambdas, helpers that return a size, and wrappers that are given a kernel are run in place. Any other call gives an
// unknown, the same one for the same arguments. That is not always true, and need not be: the result is only a draft,
// and the kernel is proved under whatever the draft says.
#pragma once

#include "frontends/cuda/launches/host_values.hpp"

#include <clang/AST/ExprCXX.h>

namespace ferrule::host {

struct Launch {
  const clang::FunctionDecl* kernel;
  std::array<Value, 3> grid;
  std::array<Value, 3> block;
  Value shared;
  std::vector<Value> arguments;
  /// They hold wherever the launch is made.
  std::vector<Value> conditions;
  bool is_cooperative = false;
};

class Interpreter {
public:
  Interpreter(const clang::ASTContext& context, Values& values) : context_(context), values_(values) {}

  std::vector<Launch> run(const clang::FunctionDecl& function);

private:
  struct State {
    /// A function stands for its result, and a constructor for its object.
    llvm::DenseMap<const clang::ValueDecl*, Value> variables;
    std::vector<Value> conditions;
    bool is_reached = true;
  };

  // statements.cpp
  void execute(const clang::Stmt* statement);
  void execute_switch(const clang::SwitchStmt& statement);
  void execute_loop(const clang::Stmt* condition, const clang::Stmt* body, const clang::Stmt* step);
  void branch(Value condition, llvm::function_ref<void()> first, llvm::function_ref<void()> second);
  State join(State first, State second);
  void leave_for(std::vector<State>& exits);
  void set(const clang::ValueDecl& variable, Value value);
  Value run_in_place(const clang::FunctionDecl& function, llvm::ArrayRef<Value> arguments);

  // expressions.cpp
  Value value_of(const clang::Expr* expression);
  Value value_of(const clang::DeclRefExpr& reference);
  Value value_of(const clang::CastExpr& cast);
  Value value_of(const clang::UnaryOperator& operation);
  Value value_of(const clang::BinaryOperator& operation);
  Value value_of(const clang::ConditionalOperator& choice);
  Value value_of(const clang::MemberExpr& access);
  Value value_of(const clang::InitListExpr& list);
  Value value_of(const clang::CXXConstructExpr& construction);
  Value compute(clang::BinaryOperatorKind op, Value left, Value right);
  Value assign(const clang::Expr* target, Value value);
  Value as_constant(const clang::Expr& expression);
  bool is_constructing() const { return llvm::isa<clang::CXXConstructorDecl>(call_stack_.back()); }

  // calls.cpp
  Value value_of(const clang::CallExpr& call);
  Value call_unknown(const clang::CallExpr& call, llvm::ArrayRef<Value> arguments);
  bool note_launch(const clang::CallExpr& call, llvm::ArrayRef<Value> arguments);
  bool runs_in_place(const clang::FunctionDecl& callee, const clang::CallExpr& call,
                     llvm::ArrayRef<Value> arguments) const;

  const clang::ASTContext& context_;
  Values& values_;
  State state_;
  /// The states that have left the innermost function, and the innermost loop or switch.
  std::vector<State> returns_;
  std::vector<State> breaks_;
  std::vector<const clang::FunctionDecl*> call_stack_;
  std::vector<Launch> launches_;
  /// Of statements and expressions. One function cannot hold up the rest.
  int steps_left_ = 500'000;
};

} // namespace ferrule::host
