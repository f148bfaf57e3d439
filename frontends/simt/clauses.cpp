// Translates FERRULE_REQUIRES, FERRULE_GRID and FERRULE_COST from Clang's AST into the contract language.
//
// A clause is read in exact integers, as the contract language has them, and not in C++'s wrapping ones. That cannot
// make the kernel unsafe, because what the optimiser is told comes from the contract too.
//
// A contract has no variables, so a `const` local is replaced by its initialiser. Each one is translated once and has
// a limited size, because a chain such as `b = a + a; c = b + b;` doubles at every step.
#include "frontends/simt/clauses.hpp"

#include "abi/limits.hpp"
#include "abi/support/text.hpp"
#include "frontends/cuda/ast_types.hpp"
#include "frontends/simt/like_terms.hpp"

namespace ferrule::simt {
namespace {

using namespace clang;

/// A local with no more operands than this appears in the contract as it was written.
constexpr std::size_t max_verbatim_operands = 16;

/// As the contract's parser counts them in the printed text, where a sign, a call and a parenthesis are one each.
std::size_t count_operands(const Expression& expression) {
  const auto count_plain = [](const auto& self, const Expression& part) -> std::size_t {
    std::size_t count = part.operands.size() < 2 && part.op != Operator::NextPow2 ? 1 : 0;
    if (part.value < 0) ++count;
    for (const Expression& operand : part.operands) count += self(self, operand);
    return count;
  };
  return count_plain(count_plain, expression) + llvm::count(to_string(expression), '(');
}

/// Refuses here what would otherwise make a module that cannot be loaded.
void check_size(std::size_t operands, const Location& location) {
  if (operands > max_operands)
    throw Error(location, concat("a clause has at most ", max_operands,
                                 " operands, with each 'const' replaced by its value; pass the value as a parameter, "
                                 "or use assert()"));
}

class Translator {
public:
  Translator(const NameTable& names, const Library& library) : names_(names), library_(library), ast_(library.ast) {}

  Expression translate(const Expr& written) const {
    const Expr& source = *written.IgnoreParens();
    if (!source.getType()->isIntegralOrEnumerationType()) fail(source);
    Expression result = translate_integer(source);
    result.location = location_of(source.getBeginLoc(), ast_.getSourceManager());
    return result;
  }

private:
  [[noreturn]] void fail(const Expr& source) const {
    throw Error(location_of(source.getBeginLoc(), ast_.getSourceManager()),
                "a launch cannot compute this: a clause may use integer parameters, the sizes of views, arithmetic, "
                "min, max, ceil_div, aligned and sm_count; use assert() for anything else");
  }

  /// The library's 64-bit integers are sizes, which fit either kind.
  bool keeps_value(QualType from, QualType to) const {
    const unsigned before = ast_.getIntWidth(from);
    const unsigned after = ast_.getIntWidth(to);
    if (from->isSignedIntegerOrEnumerationType() == to->isSignedIntegerOrEnumerationType()) return after >= before;
    return after == 64 ? before == 64 || !from->isSignedIntegerOrEnumerationType()
                       : after > before && to->isSignedIntegerOrEnumerationType();
  }

  Expression apply(Operator op, llvm::ArrayRef<const Expr*> operands) const {
    Expression result{.op = op};
    for (const Expr* operand : operands) result.operands.push_back(translate(*operand));
    return result;
  }

  const ParameterNames& parameter_in(const Expr& source) const {
    const auto* name = dyn_cast<DeclRefExpr>(source.IgnoreUnlessSpelledInSource());
    const auto found = name != nullptr ? names_.find(name->getDecl()) : names_.end();
    if (found == names_.end()) fail(source);
    return found->second;
  }

  Expression translate_integer(const Expr& source) const {
    if (Expr::EvalResult constant; source.EvaluateAsInt(constant, ast_)) {
      const llvm::APSInt& value = constant.Val.getInt();
      return Expression::constant(value.isSigned() ? Integer{value.getSExtValue()} : Integer{value.getZExtValue()});
    }
    if (const auto* full = dyn_cast<FullExpr>(&source)) return translate(*full->getSubExpr());
    if (const auto* cast = dyn_cast<CastExpr>(&source)) {
      Expression operand = translate(*cast->getSubExpr());
      if (const QualType from = cast->getSubExpr()->IgnoreImpCasts()->getType(), to = cast->getType();
          isa<ExplicitCastExpr>(cast) && !to->isBooleanType() && !keeps_value(from, to))
        throw Error(location_of(cast->getBeginLoc(), ast_.getSourceManager()),
                    "a clause is read in exact integers, and this cast could change one; leave it out");
      if (cast->getCastKind() != CK_IntegralToBoolean) return operand;
      return Expression::binary(Operator::NotEqual, std::move(operand), Expression::constant(0));
    }
    if (const auto* name = dyn_cast<DeclRefExpr>(&source)) {
      const auto* local = dyn_cast<VarDecl>(name->getDecl());
      if (local != nullptr && local->isLocalVarDecl() && local->getType().isConstQualified() && local->hasInit() &&
          local->getInit()->getEndLoc() < name->getLocation())
        return translate_local(*local);
      return {.op = Operator::Name, .name = parameter_in(source).name};
    }
    if (const auto* binary = dyn_cast<BinaryOperator>(&source))
      for (const InfixInfo& infix : infix_operators())
        if (infix.spelling == std::string_view(binary->getOpcodeStr()))
          return apply(infix.op, {binary->getLHS(), binary->getRHS()});
    if (const auto* unary = dyn_cast<UnaryOperator>(&source);
        unary != nullptr && (unary->getOpcode() == UO_Minus || unary->getOpcode() == UO_LNot))
      return apply(unary->getOpcode() == UO_Minus ? Operator::Negate : Operator::Not, {unary->getSubExpr()});
    if (const auto* choice = dyn_cast<ConditionalOperator>(&source))
      return apply(Operator::Choose, {choice->getCond(), choice->getTrueExpr(), choice->getFalseExpr()});
    if (const auto* call = dyn_cast<CXXMemberCallExpr>(&source)) return translate_size(*call);
    if (const auto* call = dyn_cast<CallExpr>(&source)) return translate_call(*call);
    fail(source);
  }

  Expression translate_local(const VarDecl& local) const {
    if (const auto found = locals_.find(&local); found != locals_.end()) return found->second;
    Expression value = translate(*local.getInit());
    if (const std::size_t operands = count_operands(value); operands > max_verbatim_operands)
      if (auto shorter = collect_like_terms(value); shorter && count_operands(*shorter) < operands)
        value = std::move(*shorter);
    check_size(count_operands(value), location_of(local.getLocation(), ast_.getSourceManager()));
    return locals_[&local] = std::move(value);
  }

  Expression translate_call(const CallExpr& call) const {
    const auto is = [&](std::string_view name) { return library_.is(call.getDirectCallee(), name); };
    if (is("sm_count")) return {.op = Operator::SmCount};
    if (is("aligned"))
      return Expression::binary(Operator::Aligned, {.op = Operator::Name, .name = parameter_in(*call.getArg(0)).name},
                                translate(*call.getArg(1)));
    if (is("same_shape")) {
      std::optional<Expression> all;
      for (const auto& [first, second] :
           llvm::zip(parameter_in(*call.getArg(0)).extents, parameter_in(*call.getArg(1)).extents)) {
        const Expression equal = Expression::binary(Operator::Equal, first, second);
        all = all ? Expression::binary(Operator::And, *all, equal) : equal;
      }
      return all.value_or(Expression());
    }
    for (const FunctionInfo& function : expression_functions())
      if (!function.takes_array && is(function.name)) return apply(function.op, {call.getArgs(), call.getNumArgs()});
    fail(call);
  }

  Expression translate_size(const CXXMemberCallExpr& call) const {
    const ParameterNames& view = parameter_in(*call.getImplicitObjectArgument());
    const FunctionDecl* method = call.getDirectCallee();
    const auto is = [&](llvm::StringRef name) { return library_.is(method, name); };
    const std::size_t rank = view.extents.size();
    const auto axis = [&] { return method->getTemplateSpecializationArgs()->get(0).getAsIntegral().getZExtValue(); };
    if (is("size") || is("columns")) return view.extents[rank - 1];
    if (is("rows")) return view.extents[rank - 2];
    if (is("planes")) return view.extents[0];
    if (is("extent")) return view.extents[axis()];
    if (is("stride")) return view.strides[axis()];
    fail(call);
  }

  const NameTable& names_;
  const Library& library_;
  const ASTContext& ast_;
  mutable std::map<const VarDecl*, Expression> locals_;
};

void split_conjunction(const Expression& condition, std::vector<Expression>& parts) {
  if (condition.op != Operator::And) {
    check_size(count_operands(condition), condition.location);
    return parts.push_back(condition);
  }
  for (const Expression& operand : condition.operands) split_conjunction(operand, parts);
}

} // namespace

Clauses take_clauses(const FunctionDecl& function, const NameTable& names, const Library& library) {
  Clauses clauses;
  auto* body = dyn_cast_or_null<CompoundStmt>(function.getBody());
  if (body == nullptr) return clauses;
  const bool is_kernel = function.hasAttr<CUDAGlobalAttr>();
  const Translator translator(names, library);
  for (Stmt*& statement : body->body()) {
    if (isa<DeclStmt, NullStmt>(statement)) continue;
    const auto* expression = dyn_cast<Expr>(statement);
    const auto* call = expression != nullptr ? dyn_cast<CallExpr>(expression->IgnoreImplicit()) : nullptr;
    const FunctionDecl* callee = call != nullptr ? call->getDirectCallee() : nullptr;
    if (is_kernel && clauses.grid.empty() && library.is(callee, "grid")) {
      std::size_t operands = 0;
      for (const Expr* size : call->arguments()) {
        if (size->isDefaultArgument()) continue;
        operands += count_operands(clauses.grid.emplace_back(translator.translate(*size)));
        check_size(operands, clauses.grid.back().location);
      }
    } else if (is_kernel && !clauses.cost && library.is(callee, "cost")) {
      clauses.cost = translator.translate(*call->getArg(0));
      check_size(count_operands(*clauses.cost), clauses.cost->location);
    } else if (!library.is(callee, "require")) {
      break;
    } else if (is_kernel) {
      split_conjunction(translator.translate(*call->getArg(0)), clauses.requirements);
    } else {
      Diagnostics().attempt([&] { split_conjunction(translator.translate(*call->getArg(0)), clauses.requirements); });
    }
    if (is_kernel) statement = new (library.ast) NullStmt(call->getBeginLoc());
  }
  return clauses;
}

} // namespace ferrule::simt
