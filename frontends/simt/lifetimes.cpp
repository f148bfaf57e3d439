// Nothing that borrows can be assigned: not a reference, not a lambda with captures, not a view, and so not a struct
// that holds one. A borrow therefore moves only when something is initialised, and whatever has a name at that point
// will outlive the new thing. That leaves two ways to dangle: a variable that borrows from a temporary, and a result
// that borrows from the function's own variables. Both are found by asking each expression what it may refer to. For a
// call, the callee's return statements say which arguments count:
//
//   const float& first(const float& a, const float& b) { return a; }   // its result may refer to argument 0
//   const float& good = first(x, 1.f);                                 // refers to x
//   const float& bad = first(1.f, x);                                  // refers to a temporary: refused
//
// So the analysis needs neither annotations nor a control-flow graph.
#include "frontends/simt/lifetimes.hpp"

#include "abi/support/text.hpp"

namespace ferrule::simt {

using namespace clang;

namespace {

constexpr std::uint64_t this_bit = 1;
/// The last bit stands for all later parameters.
std::uint64_t bit(unsigned position) { return std::uint64_t{1} << std::min(position, 63U); }

void find_results(const Stmt& statement, std::vector<const Expr*>& results) {
  if (const auto* exit = dyn_cast<ReturnStmt>(&statement); exit != nullptr && exit->getRetValue() != nullptr)
    results.push_back(exit->getRetValue());
  if (isa<Expr>(statement)) return;
  for (const Stmt* part : statement.children())
    if (part != nullptr) find_results(*part, results);
}

} // namespace

Lifetimes::Region Lifetimes::Region::operator|(const Region& other) const {
  return {has_temporary || other.has_temporary, local != nullptr ? local : other.local, arguments | other.arguments,
          borrows_of_arguments | other.borrows_of_arguments};
}

class Lifetimes::Evaluator {
public:
  Evaluator(Lifetimes& lifetimes, const FunctionDecl& function)
      : lifetimes_(lifetimes), library_(lifetimes.library_), function_(function) {}

  Value evaluate(const Expr& expression) {
    // The pointers that safe code may follow are treated as the objects that they point to.
    if (expression.getType()->isPointerType()) return analyse(expression);
    const bool borrows = library_.borrows(expression.getType());
    if (!borrows && !expression.isGLValue()) return {};
    const Value value = analyse(expression);
    return {expression.isGLValue() ? value.storage : Region(), borrows ? value.borrowed : Region()};
  }

private:
  Value analyse(const Expr& expression) {
    if (const auto* name = dyn_cast<DeclRefExpr>(&expression))
      return name->refersToEnclosingVariableOrCapture() ? captured(name->getDecl()) : named(*name->getDecl());
    if (isa<CXXThisExpr>(expression)) {
      if (is_in_default_) return {{.has_temporary = true}, {}};
      return closure() != nullptr ? captured(nullptr) : parameter(this_bit);
    }
    if (const auto* member = dyn_cast<MemberExpr>(&expression)) {
      const Value object = evaluate(*member->getBase());
      return member->getMemberDecl()->getType()->isReferenceType() ? Value{object.borrowed, object.borrowed} : object;
    }
    if (const auto* temporary = dyn_cast<MaterializeTemporaryExpr>(&expression))
      return {{temporary->getStorageDuration() == SD_FullExpression, temporary->getExtendingDecl()},
              evaluate(*temporary->getSubExpr()).borrowed};
    if (const auto* subscript = dyn_cast<ArraySubscriptExpr>(&expression)) return evaluate(*subscript->getBase());
    if (const auto* binary = dyn_cast<BinaryOperator>(&expression))
      return evaluate(*(binary->isCommaOp() ? binary->getRHS() : binary->getLHS()));
    if (const auto* choice = dyn_cast<ConditionalOperator>(&expression))
      return evaluate(*choice->getTrueExpr()) | evaluate(*choice->getFalseExpr());
    if (const auto* call = dyn_cast<CallExpr>(&expression)) return called(*call);
    if (const auto* construction = dyn_cast<CXXConstructExpr>(&expression)) return constructed(*construction);
    if (isa<CXXInheritedCtorInitExpr>(expression))
      return {{}, {.arguments = ~this_bit, .borrows_of_arguments = ~this_bit}};
    if (const auto* argument = dyn_cast<CXXDefaultArgExpr>(&expression)) return evaluate(*argument->getExpr());
    if (const auto* opaque = dyn_cast<OpaqueValueExpr>(&expression))
      return opaque->getSourceExpr() != nullptr ? evaluate(*opaque->getSourceExpr()) : Value();
    if (const auto* initialiser = dyn_cast<CXXDefaultInitExpr>(&expression)) {
      Evaluator inner = *this;
      inner.is_in_default_ = true;
      return inner.evaluate(*initialiser->getExpr());
    }
    Value parts;
    for (const Stmt* part : expression.children())
      if (const auto* operand = dyn_cast_or_null<Expr>(part)) parts = parts | evaluate(*operand);
    // These make an object out of their parts, and a part that stands for an object is bound to a reference.
    const bool binds = isa<LambdaExpr, InitListExpr, CXXParenListInitExpr>(expression) && !expression.isGLValue();
    return binds ? Value{{}, parts.all()} : parts;
  }

  static Value parameter(std::uint64_t bits) { return {{.arguments = bits}, {.borrows_of_arguments = bits}}; }

  const CXXRecordDecl* closure() const {
    const auto* method = dyn_cast<CXXMethodDecl>(&function_);
    return method != nullptr && method->getParent()->isLambda() ? method->getParent() : nullptr;
  }

  /// Null stands for `this`.
  Value captured(const ValueDecl* variable) const {
    const Value own = parameter(this_bit);
    if (closure() == nullptr) return own;
    for (const LambdaCapture& capture : closure()->captures()) {
      const bool is_it = capture.capturesVariable() ? capture.getCapturedVar() == variable : variable == nullptr;
      if (is_it && (capture.getCaptureKind() == LCK_ByRef || capture.getCaptureKind() == LCK_This))
        return {own.borrowed, own.borrowed};
    }
    return {own.all(), own.borrowed};
  }

  Value named(const ValueDecl& declaration) {
    if (const auto* binding = dyn_cast<BindingDecl>(&declaration)) return evaluate(*binding->getBinding());
    const auto* variable = dyn_cast<VarDecl>(&declaration);
    if (variable == nullptr || variable->hasGlobalStorage()) return {};
    const bool is_alias = variable->getType()->isReferenceType() || variable->getType()->isPointerType();
    Value value;
    if (const auto* formal = dyn_cast<ParmVarDecl>(variable)) {
      value = parameter(bit(formal->getFunctionScopeIndex() + 1));
    } else if (const auto [known, is_new] = lifetimes_.known_.try_emplace(variable); is_new && variable->hasInit()) {
      value = known->second = evaluate(*variable->getInit());
    } else {
      value = known->second;
    }
    if (library_.mark_of(variable->getType(), "local") != nullptr) value.borrowed.local = variable;
    return is_alias ? value : Value{{.local = variable}, value.borrowed};
  }

  Value called(const CallExpr& call) {
    const FunctionDecl* callee = call.getDirectCallee();
    const auto* method = dyn_cast_or_null<CXXMethodDecl>(callee);
    std::vector<Value> arguments;
    if (const auto* member_call = dyn_cast<CXXMemberCallExpr>(&call))
      arguments.push_back(evaluate(*member_call->getImplicitObjectArgument()));
    else if (method == nullptr || !isa<CXXOperatorCallExpr>(call))
      arguments.emplace_back();
    for (const Expr* argument : call.arguments()) arguments.push_back(evaluate(*argument));

    // The result of a view's method borrows what the view borrows, and never the view itself.
    if (method != nullptr && library_.owns(*method) && !method->getParent()->isAggregate() && !method->isImplicit())
      return {arguments.front().borrowed, arguments.front().borrowed};
    return substitute(callee, arguments);
  }

  Value constructed(const CXXConstructExpr& construction) {
    const CXXConstructorDecl& constructor = *construction.getConstructor();
    std::vector<Value> arguments(1);
    Region borrowed;
    for (const Expr* argument : construction.arguments())
      borrowed = borrowed | arguments.emplace_back(evaluate(*argument)).borrowed;
    if (constructor.isTrivial() || library_.owns(constructor)) return {{}, borrowed};
    return substitute(&constructor, arguments);
  }

  Value substitute(const FunctionDecl* callee, const std::vector<Value>& arguments) {
    const Region anything = parameter(~std::uint64_t{0}).all();
    const bool is_known =
        callee != nullptr && callee->hasBody() && callee->getBuiltinID() == 0 && !library_.owns(*callee);
    const Value result = is_known ? lifetimes_.result_of(*callee->getDefinition()) : Value{anything, anything};
    const auto at_call = [&](const Region& formal) {
      Region actual;
      for (const auto& [position, argument] : llvm::enumerate(arguments)) {
        if ((formal.arguments & bit(position)) != 0) actual = actual | argument.storage;
        if ((formal.borrows_of_arguments & bit(position)) != 0) actual = actual | argument.borrowed;
      }
      return actual;
    };
    return {at_call(result.storage), at_call(result.borrowed)};
  }

  Lifetimes& lifetimes_;
  const Library& library_;
  const FunctionDecl& function_;
  /// In a default member initialiser, `this` is the object being made, which may yet be copied elsewhere.
  bool is_in_default_ = false;
};

Lifetimes::Value Lifetimes::result_of(const FunctionDecl& function) {
  // A recursion is refused elsewhere, so what it sees here does not matter.
  const auto [known, is_new] = known_.try_emplace(&function);
  if (!is_new) return known->second;
  Evaluator evaluator(*this, function);
  Value result;
  std::vector<const Expr*> results;
  find_results(*function.getBody(), results);
  for (const Expr* returned : results) result = result | evaluator.evaluate(*returned);
  if (const auto* constructor = dyn_cast<CXXConstructorDecl>(&function))
    for (const CXXCtorInitializer* member : constructor->inits())
      result.borrowed = result.borrowed | evaluator.evaluate(*member->getInit()).all();
  return known->second = result;
}

Objection Lifetimes::object_to_variable(const VarDecl& variable, const FunctionDecl& function) {
  if (!variable.hasInit() || !library_.borrows(variable.getType()) ||
      !Evaluator(*this, function).evaluate(*variable.getInit()).all().has_temporary)
    return std::nullopt;
  return concat(variable.isImplicit() || variable.getName().empty() ? "this" : Library::spell(variable),
                " borrows from a temporary that dies at the end of the statement; name the temporary, or take a copy");
}

Objection Lifetimes::object_to_result(const Expr& result, const FunctionDecl& function) {
  if (!library_.borrows(function.getReturnType())) return std::nullopt;
  const Region region = Evaluator(*this, function).evaluate(result).all();
  if (!region.has_temporary && region.local == nullptr) return std::nullopt;
  return concat("the result borrows from ", region.local != nullptr ? Library::spell(*region.local) : "a temporary",
                ", which dies when the function returns; return a value, or capture by value");
}

Objection Lifetimes::object_to_member(const Expr& initialiser, const FunctionDecl& constructor) {
  if (initialiser.getType()->isPointerType() && !initialiser.isGLValue()) return std::nullopt;
  const Region region = Evaluator(*this, constructor).evaluate(initialiser).all();
  if (region.has_temporary || region.local != nullptr)
    return concat("this member borrows from ", region.local != nullptr ? Library::spell(*region.local) : "a temporary",
                  ", which dies when the constructor returns; take that by reference");
  if ((region.arguments & this_bit) != 0)
    return "this member borrows from its own object, so a copy of the object would dangle; borrow in a method instead";
  return std::nullopt;
}

} // namespace ferrule::simt
