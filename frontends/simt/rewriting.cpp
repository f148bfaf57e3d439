#include "frontends/simt/rewriting.hpp"

#include <clang/AST/StmtCXX.h>

namespace ferrule::simt {

using namespace clang;

namespace {

class Rewriter {
public:
  explicit Rewriter(const Library& library)
      : library_(library), ast_(library.ast), marker_(library.detail_function("loop_condition")) {}

  /// A lambda's body is a function of its own, so expressions are left alone.
  void rewrite(Stmt*& statement) {
    if (statement == nullptr || isa<Expr, DeclStmt>(statement)) return;
    for (Stmt*& part : statement->children()) rewrite(part);
    if (auto* loop = dyn_cast<ForStmt>(statement)) mark_condition(*loop);
    if (auto* loop = dyn_cast<WhileStmt>(statement)) mark_condition(*loop);
    if (auto* loop = dyn_cast<DoStmt>(statement)) mark_condition(*loop);
    if (auto* loop = dyn_cast<CXXForRangeStmt>(statement); loop != nullptr && !has_fixed_end(*loop))
      mark_condition(*loop);
    if (auto* choice = dyn_cast<SwitchStmt>(statement)) statement = hoist_declarations(*choice);
  }

private:
  /// A declaration that is in scope, as its place in the tree.
  struct Declaration {
    Stmt** place;
    bool is_in_loop;
  };

  /// Built-in arrays and the library's ranges end whatever their elements are.
  bool has_fixed_end(const CXXForRangeStmt& loop) const {
    const CXXRecordDecl* record = loop.getRangeInit()->getType()->getAsCXXRecordDecl();
    return record == nullptr || library_.owns(*record);
  }

  template <class Loop> void mark_condition(Loop& loop) {
    Expr* condition = loop.getCond();
    if (condition == nullptr) condition = CXXBoolLiteralExpr::Create(ast_, true, ast_.BoolTy, loop.getBeginLoc());
    if (bool holds = true; condition->EvaluateAsBooleanCondition(holds, ast_) && !holds) return;
    loop.setCond(call_marker(marker_, condition, condition->getExprLoc()));
  }

  Stmt* hoist_declarations(SwitchStmt& choice) {
    std::vector<Declaration> scope;
    std::vector<Stmt*> statements;
    Stmt* body = choice.getBody();
    find_bypassed(body, false, scope, statements);
    if (statements.empty()) return &choice;
    choice.setBody(body);
    statements.push_back(&choice);
    return CompoundStmt::Create(ast_, statements, {}, choice.getBeginLoc(), choice.getEndLoc());
  }

  /// C++ lets a jump pass only a declaration that runs no code, so moving one changes nothing else.
  void find_bypassed(Stmt*& statement, bool is_in_loop, std::vector<Declaration>& scope, std::vector<Stmt*>& found) {
    if (statement == nullptr || isa<Expr, SwitchStmt>(statement)) return;
    if (const auto* group = dyn_cast<DeclStmt>(statement)) {
      const auto is_local = [](const Decl* each) {
        return isa<VarDecl>(each) && cast<VarDecl>(each)->hasLocalStorage();
      };
      if (llvm::any_of(group->decls(), is_local)) scope.push_back({&statement, is_in_loop});
      return;
    }
    if (isa<SwitchCase>(statement)) {
      for (const auto& [place, repeats] : scope) {
        if (!isa<DeclStmt>(*place)) continue;
        if (repeats)
          library_.refuse((*place)->getBeginLoc(),
                          "a 'case' jumps into this loop and past this declaration; declare the "
                          "variable before the switch");
        found.push_back(std::exchange(*place, new (ast_) NullStmt((*place)->getBeginLoc())));
      }
    }
    const std::size_t outer = scope.size();
    for (Stmt*& part : statement->children())
      find_bypassed(part, is_in_loop || isa<ForStmt, WhileStmt, DoStmt>(statement), scope, found);
    // What is declared under a label stays in scope after it.
    if (!isa<SwitchCase, AttributedStmt, LabelStmt>(statement)) scope.resize(outer);
  }

  const Library& library_;
  ASTContext& ast_;
  FunctionDecl& marker_;
};

} // namespace

void rewrite_statements(const FunctionDecl& function, const Library& library) {
  Stmt* body = function.getBody();
  Rewriter(library).rewrite(body);
}

Expr* call_marker(FunctionDecl& marker, llvm::ArrayRef<Expr*> arguments, SourceLocation location) {
  ASTContext& ast = marker.getASTContext();
  Expr* name = DeclRefExpr::Create(ast, {}, {}, &marker, false, location, marker.getType(), VK_LValue);
  Expr* callee = ImplicitCastExpr::Create(ast, ast.getPointerType(marker.getType()), CK_FunctionToPointerDecay, name,
                                          nullptr, VK_PRValue, {});
  return CallExpr::Create(ast, callee, arguments, marker.getReturnType(), VK_PRValue, location, {});
}

} // namespace ferrule::simt
