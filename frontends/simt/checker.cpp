// Everything is refused unless a rule here, or a list in admission.cpp, admits it. The library's code and the
// compiler's are not judged, but they are walked too, since they call the user's lambdas, operators and constructors.
//
// A pointer may be held and copied, because that harms nothing. It may not be made from an object, moved or followed.
#include "frontends/simt/checker.hpp"

#include "abi/support/text.hpp"
#include "frontends/simt/rewriting.hpp"

#include <clang/AST/StmtCXX.h>
#include <clang/Basic/Builtins.h>
#include <clang/Basic/SourceManager.h>
#include <llvm/Support/SaveAndRestore.h>

namespace ferrule::simt {

using namespace clang;

namespace {

constexpr const char* pointer_advice = "use a reference, a Slice or a Span, or put it in FERRULE_UNSAFE { ... }";

template <class Kind> bool contains(const Stmt* statement) {
  return statement != nullptr && (isa<Kind>(statement) || llvm::any_of(statement->children(), contains<Kind>));
}

/// Whether control cannot reach its end, judged by its form alone.
bool ends_in_return(const Stmt* statement, const Library& library) {
  if (statement == nullptr) return false;
  if (const auto* block = dyn_cast<CompoundStmt>(statement)) return ends_in_return(block->body_back(), library);
  if (const auto* label = dyn_cast<SwitchCase>(statement)) return ends_in_return(label->getSubStmt(), library);
  if (const auto* choice = dyn_cast<SwitchStmt>(statement)) {
    const SwitchCase* label = choice->getSwitchCaseList();
    while (label != nullptr && !isa<DefaultStmt>(label)) label = label->getNextSwitchCase();
    return label != nullptr && !contains<BreakStmt>(choice) && ends_in_return(choice->getBody(), library);
  }
  const auto* branch = dyn_cast<IfStmt>(statement);
  if (branch == nullptr) return isa<ReturnStmt>(statement);
  if (const Stmt* body = library.unsafe_body(*branch)) return ends_in_return(body, library);
  if (const auto taken = branch->getNondiscardedCase(library.ast)) return ends_in_return(*taken, library);
  return ends_in_return(branch->getThen(), library) && ends_in_return(branch->getElse(), library);
}

/// In this field or a later one. Without a field, anywhere in the class.
bool holds_references_from(const CXXRecordDecl& record, const FieldDecl* first) {
  if (first == nullptr) return Library::holds_references(record.getASTContext().getCanonicalTagType(&record));
  return llvm::any_of(llvm::drop_begin(record.fields(), first->getFieldIndex()),
                      [](const FieldDecl* field) { return Library::holds_references(field->getType()); });
}

const ConstantArrayType* indexed_array(const ArraySubscriptExpr& subscript, const ASTContext& ast) {
  const auto* decay = dyn_cast<ImplicitCastExpr>(subscript.getBase());
  const bool decays = decay != nullptr && decay->getCastKind() == CK_ArrayToPointerDecay;
  return decays ? ast.getAsConstantArrayType(decay->getSubExpr()->getType()) : nullptr;
}

} // namespace

/// Walks one function.
class Checker::Walker {
public:
  Walker(Checker& checker, const FunctionDecl& function)
      : checker_(checker), library_(checker.library_), function_(function),
        is_judged_(!library_.owns(function) && !function.isImplicit() && !function.isDefaulted()) {}

  SourceLocation run() {
    judge_shared_type();
    judge_attributes(function_);
    judge_type(function_.getLocation(), function_.getType());
    for (const ParmVarDecl* parameter : function_.parameters()) walk_variable(*parameter);
    if (const auto* constructor = dyn_cast<CXXConstructorDecl>(&function_)) walk_members(*constructor);
    if (const auto* destructor = dyn_cast<CXXDestructorDecl>(&function_)) {
      for (const FieldDecl* field : destructor->getParent()->fields()) destroy(field->getType(), field->getLocation());
      for (const CXXBaseSpecifier& base : destructor->getParent()->bases()) destroy(base.getType(), base.getBeginLoc());
    }
    walk(function_.getBody());
    if (any_part(function_.getReturnType().getNonReferenceType(), [&](QualType part, const CXXRecordDecl* /*owner*/) {
          return library_.mark_of(part, "staged") != nullptr;
        }))
      judge(function_.getLocation(),
            "what a pipeline has staged lasts for one iteration, so it cannot be returned; return its load()");
    // Other functions give zero and report a fault, but no reference is zero.
    if (Library::holds_references(function_.getReturnType()) && !ends_in_return(function_.getBody(), library_))
      judge(function_.getEndLoc(), "a function that returns a reference must end in a return statement");
    return unsafe_block_;
  }

private:
  /// Reports the objection, if there is one and the code is the user's. Returns whether the code is admitted.
  bool judge(SourceLocation location, const Objection& objection) {
    if (!is_judged_ || !objection) return true;
    checker_.refuse(location, *objection);
    return false;
  }

  bool judge_type(SourceLocation location, QualType type) {
    if (!is_judged_ || checker_.admitted_types_.contains(type.getAsOpaquePtr())) return true;
    if (!judge(location, object_to_type(type, library_))) return false;
    return checker_.admitted_types_.insert(type.getAsOpaquePtr()).second;
  }

  void judge_attributes(const Decl& declaration) {
    for (const Attr* attribute : declaration.getMostRecentDecl()->attrs())
      judge(declaration.getLocation(), object_to_attribute(*attribute));
  }

  /// The first argument of such a template of the library's is a type whose values pass from thread to thread.
  void judge_shared_type() {
    const auto* owner = dyn_cast<ClassTemplateSpecializationDecl>(function_.getDeclContext());
    const TemplateArgumentList* arguments =
        find_mark(function_, "shares") != nullptr ? function_.getTemplateSpecializationArgs() : nullptr;
    if (owner != nullptr && find_mark(*owner, "shares") != nullptr) arguments = &owner->getTemplateArgs();
    if (arguments == nullptr || !library_.owns(function_) || library_.is_inert(arguments->get(0).getAsType())) return;
    checker_.refuse(function_.getLocation(), library_.spell(arguments->get(0).getAsType()) +
                                                 " borrows or calls something, so threads cannot share it");
  }

  /// Argument-dependent lookup could put a user's function in the place of one that the library relies on.
  bool hijacks_library_call(const FunctionDecl& callee) const {
    const auto* method = dyn_cast<CXXMethodDecl>(&function_);
    const bool asks_for_it =
        library_.is(&function_, "ceil_div") || (method != nullptr && method->getParent()->getName() == "Plus");
    const bool is_expected = library_.owns(callee) || isa<CXXMethodDecl>(callee) ||
                             (callee.isImplicit() && callee.getBuiltinID() != 0) ||
                             (asks_for_it && callee.isOverloadedOperator());
    return !is_judged_ && (library_.owns(function_) || is_stepping_pipeline_) && !is_expected;
  }

  void reach(const FunctionDecl& callee, SourceLocation location) {
    const SourceLocation found = checker_.enter(callee, location);
    if (unsafe_block_.isInvalid()) unsafe_block_ = found;
  }

  void destroy(QualType type, SourceLocation location) {
    const CXXRecordDecl* record = type->getBaseElementTypeUnsafe()->getAsCXXRecordDecl();
    if (record != nullptr && record->hasDefinition() && record->hasNonTrivialDestructor() &&
        record->getDestructor() != nullptr)
      reach(*record->getDestructor(), location);
  }

  // Declarations

  void walk_members(const CXXConstructorDecl& constructor) {
    for (const CXXCtorInitializer* member : constructor.inits()) {
      const llvm::SaveAndRestore building(has_unbound_members_,
                                          holds_references_from(*constructor.getParent(), member->getMember()));
      walk(member->getInit());
      // The compiler's own constructors use the user's default member initialisers.
      if (!library_.owns(constructor))
        if (const Objection objection = checker_.lifetimes_.object_to_member(*member->getInit(), constructor))
          checker_.refuse(member->getSourceLocation(), *objection);
    }
  }

  void walk_variable(const VarDecl& variable) {
    const SourceLocation location = variable.getLocation();
    const QualType type = variable.getType();
    if (!judge_type(location, type)) return;
    judge_attributes(variable);
    destroy(type, location);
    if (variable.hasAttr<AlignedAttr>() &&
        library_.ast.getDeclAlign(&variable) < library_.ast.getTypeAlignInChars(type))
      judge(location, "this variable is aligned less than its type needs");
    if (isa<ParmVarDecl>(variable) || variable.hasAttr<CUDASharedAttr>()) return;
    if (variable.hasGlobalStorage()) {
      judge(location, object_to_global(variable, library_));
      return;
    }
    if (variable.isConstexpr() && library_.is_inert(type)) return;

    unfinished_variables_.push_back(&variable);
    if (variable.hasInit() && !type->isArrayType()) own_initialiser_ = variable.getInit()->IgnoreImplicit();
    walk(variable.getInit());
    unfinished_variables_.pop_back();
    if (is_judged_) judge(location, checker_.lifetimes_.object_to_variable(variable, function_));
    if (const auto* whole = dyn_cast<DecompositionDecl>(&variable))
      for (const BindingDecl* binding : whole->bindings())
        if (const VarDecl* holder = binding->getHoldingVar()) walk_variable(*holder);
  }

  /// The function, variable or field that an expression names.
  void use(const ValueDecl& declaration, const Expr& expression) {
    const SourceLocation location = expression.getExprLoc();
    const auto name = [&] { return Library::spell(declaration); };
    if (is_judged_ && (find_mark(declaration, "raw") != nullptr || library_.is_in_namespace(declaration, "detail"))) {
      judge(location, concat(name(), " gives unchecked access; put it in FERRULE_UNSAFE { ... }"));
    } else if (const auto* function = dyn_cast<FunctionDecl>(&declaration)) {
      if (hijacks_library_call(*function))
        checker_.refuse(function->getLocation(),
                        name() + " would take the place of one of the library's functions; rename it");
      if (!is_judged_ || judge(location, object_to_function(*function, expression))) reach(*function, location);
    } else if (!is_judged_) {
      return;
    } else if (const auto* binding = dyn_cast<BindingDecl>(&declaration)) {
      walk(binding->getBinding());
    } else if (const auto* field = dyn_cast<FieldDecl>(&declaration)) {
      judge_type(location, library_.ast.getCanonicalTagType(field->getParent()));
      if (field->getParent()->isUnion())
        judge(location, "a union's member may not be the one that was stored; use a struct, or std::bit_cast");
    } else if (const auto* variable = dyn_cast<VarDecl>(&declaration)) {
      if (variable->hasGlobalStorage()) judge(location, object_to_global(*variable, library_));
      if (llvm::is_contained(unfinished_variables_, variable) && library_.borrows(variable->getType()))
        judge(location, name() + " is used in its own initialiser, before it refers to anything");
    } else if (!library_.is_inert(declaration.getType())) {
      judge(location,
            "a template argument that holds a borrow or a function cannot be checked; pass it as a parameter");
    }
  }

  Objection object_to_function(const FunctionDecl& function, const Expr& expression) const {
    const std::string name = Library::spell(function);
    const bool is_called = callee_ != nullptr && callee_->getCallee()->IgnoreParenImpCasts() == &expression;
    if (isa<CXXDestructorDecl>(function)) return "a variable lives to the end of its scope; do not call its destructor";
    if (find_mark(function, "clause") != nullptr)
      return library_.is(&function, "grid")
                 ? "FERRULE_GRID must stand at the start of a kernel"
                 : name + " is known only in FERRULE_GRID, FERRULE_REQUIRES and FERRULE_COST";
    if (const auto* conversion = dyn_cast<CXXConversionDecl>(&function);
        conversion != nullptr && conversion->getParent()->isLambda())
      return "a lambda cannot become a function pointer here; take it as 'auto'";
    if (function.getBuiltinID() == Builtin::BIprintf && is_called) return object_to_printf(*callee_, library_);
    if (function.isVariadic()) return name + " takes '...', which nothing checks; use a parameter pack";
    if (function.getBuiltinID() != 0 && !(library_.owns(function) && function.hasBody()))
      return object_to_builtin(function);
    return std::nullopt;
  }

  // Statements and expressions

  void walk(const Stmt* statement) {
    if (statement == nullptr || !judge(statement->getBeginLoc(), is_judged_ ? object_to_kind(*statement) : Objection()))
      return;
    if (const auto* expression = dyn_cast<Expr>(statement)) {
      if (!judge_type(expression->getExprLoc(), expression->getType())) return;
      if (expression->isPRValue()) destroy(expression->getType(), expression->getExprLoc());
      if (!walk_expression(*expression)) return;
    } else if (!walk_statement(*statement)) {
      return;
    }
    for (const Stmt* part : statement->children()) walk(part);
  }

  /// Returns whether its parts are still to be walked.
  bool walk_statement(const Stmt& statement) {
    if (const auto* declarations = dyn_cast<DeclStmt>(&statement)) {
      for (const Decl* declaration : declarations->decls())
        if (const auto* variable = dyn_cast<VarDecl>(declaration)) walk_variable(*variable);
      return false;
    }
    if (const auto* branch = dyn_cast<IfStmt>(&statement)) return walk_branch(*branch);
    if (const auto* loop = dyn_cast<CXXForRangeStmt>(&statement)) return walk_range(*loop);
    if (const auto* attributed = dyn_cast<AttributedStmt>(&statement))
      for (const Attr* attribute : attributed->getAttrs())
        judge(statement.getBeginLoc(), object_to_attribute(*attribute));
    if (const auto* exit = dyn_cast<ReturnStmt>(&statement);
        exit != nullptr && exit->getRetValue() != nullptr && is_judged_)
      judge(exit->getReturnLoc(), checker_.lifetimes_.object_to_result(*exit->getRetValue(), function_));
    return true;
  }

  bool walk_branch(const IfStmt& branch) {
    const Stmt* skipped = library_.unsafe_body(branch);
    if (skipped != nullptr && unsafe_block_.isInvalid()) unsafe_block_ = branch.getIfLoc();
    if (const auto taken = branch.getNondiscardedCase(library_.ast); taken && skipped == nullptr)
      skipped = *taken == branch.getThen() ? branch.getElse() : branch.getThen();
    // The standard library keeps some of its assertions for compile time. What is not checked is not emitted either.
    if (bool holds = true; skipped == nullptr && library_.ast.getSourceManager().isInSystemMacro(branch.getIfLoc()) &&
                           !branch.isConsteval() && !contains<SwitchCase>(branch.getThen()) &&
                           branch.getCond()->EvaluateAsBooleanCondition(holds, library_.ast) && !holds)
      const_cast<IfStmt&>(branch).setThen(new (library_.ast) NullStmt(branch.getIfLoc()));
    for (const Stmt* part : branch.children())
      if (part != skipped) walk(part);
    return false;
  }

  /// The compiler steps through a built-in array with pointers of its own.
  bool walk_range(const CXXForRangeStmt& loop) {
    if (library_.mark_of(loop.getRangeInit()->getType(), "pipeline") != nullptr) return walk_pipeline(loop);
    if (!loop.getRangeInit()->getType()->isConstantArrayType()) return true;
    walk(loop.getInit());
    walk(loop.getRangeStmt());
    array_cursors_.insert(loop.getBeginStmt()->getSingleDecl());
    walk(loop.getLoopVarStmt());
    walk(loop.getBody());
    return false;
  }

  /// Only a range-based loop may use a pipeline's iterator, since it dereferences and advances it once per iteration.
  bool walk_pipeline(const CXXForRangeStmt& loop) {
    walk(loop.getInit());
    walk(loop.getRangeStmt());
    {
      const llvm::SaveAndRestore judged(is_judged_, false);
      const llvm::SaveAndRestore taking(is_stepping_pipeline_, true);
      for (const Stmt* part :
           std::array<const Stmt*, 4>{loop.getBeginStmt(), loop.getEndStmt(), loop.getCond(), loop.getInc()})
        walk(part);
    }
    pipeline_iterators_.insert(loop.getBeginStmt()->getSingleDecl());
    walk(loop.getLoopVarStmt());
    walk(loop.getBody());
    return false;
  }

  bool uses_pipeline_iterator(const Expr& expression) const {
    const auto* call = dyn_cast<CXXOperatorCallExpr>(&expression);
    const auto* name = call != nullptr ? dyn_cast<DeclRefExpr>(call->getArg(0)->IgnoreImplicit()) : nullptr;
    return name != nullptr && name->getDecl()->isImplicit() && pipeline_iterators_.contains(name->getDecl()) &&
           library_.owns(*call->getDirectCallee());
  }

  /// Whether it is a pointer that the language or the library guarantees to be valid.
  bool may_follow(const Expr& pointer) const {
    const Expr* inner = pointer.IgnoreParenImpCasts();
    const auto* name = dyn_cast<DeclRefExpr>(inner);
    const auto* call = dyn_cast<CXXOperatorCallExpr>(inner);
    return isa<CXXThisExpr>(inner) || pointer.getType()->isFunctionPointerType() ||
           (name != nullptr && array_cursors_.contains(name->getDecl())) ||
           (call != nullptr && call->getOperator() == OO_Arrow && library_.owns(*call->getDirectCallee()));
  }

  Objection object_to_pointer_use(const Expr& expression) const {
    const Expr* followed = nullptr;
    bool moves = false;
    if (const auto* unary = dyn_cast<UnaryOperator>(&expression)) {
      const Expr& operand = *unary->getSubExpr();
      if (unary->getOpcode() == UO_AddrOf && !operand.getType()->isFunctionType())
        return concat("taking an address makes a raw pointer; ", pointer_advice);
      if (unary->getOpcode() == UO_Deref) followed = &operand;
      moves = unary->isIncrementDecrementOp() && operand.getType()->isPointerType();
    } else if (const auto* binary = dyn_cast<BinaryOperator>(&expression)) {
      moves = (binary->isAdditiveOp() || binary->isCompoundAssignmentOp()) &&
              (binary->getLHS()->getType()->isPointerType() || binary->getRHS()->getType()->isPointerType());
    } else if (const auto* member = dyn_cast<MemberExpr>(&expression); member != nullptr && member->isArrow()) {
      followed = member->getBase();
    } else if (const auto* cast = dyn_cast<CastExpr>(&expression)) {
      if (cast->getCastKind() == CK_ArrayToPointerDecay &&
          !isa<StringLiteral, PredefinedExpr>(cast->getSubExpr()->IgnoreParens()) &&
          !isa<ConditionalOperator>(cast->getSubExpr()->IgnoreParens()))
        return "this array becomes a raw pointer here; take it by reference, or use an Array, which lends itself as a "
               "Slice";
      return object_to_cast(*cast, library_);
    }
    if (moves) return concat("arithmetic on a raw pointer cannot be checked; ", pointer_advice);
    if (followed != nullptr && !may_follow(*followed))
      return concat("nothing shows where this raw pointer points; ", pointer_advice);
    return std::nullopt;
  }

  bool walk_subscript(const ArraySubscriptExpr& subscript) {
    if (!is_judged_) return true;
    const ConstantArrayType* array = indexed_array(subscript, library_.ast);
    if (array == nullptr) {
      judge(subscript.getExprLoc(),
            concat("a raw pointer has no extent to check this index against; ", pointer_advice));
      return false;
    }
    checker_.subscripts_.insert(&subscript);
    walk(cast<CastExpr>(subscript.getBase())->getSubExpr());
    walk(subscript.getIdx());
    return false;
  }

  /// Returns whether its parts are still to be walked.
  bool walk_expression(const Expr& expression) {
    const SourceLocation location = expression.getExprLoc();
    if (is_judged_ && uses_pipeline_iterator(expression)) {
      reach(*cast<CallExpr>(expression).getDirectCallee(), location);
      return false;
    }
    if (is_judged_ && !judge(location, object_to_pointer_use(expression))) return false;
    if (isa<UnaryExprOrTypeTraitExpr, CXXNoexceptExpr>(expression)) return false;
    if (const auto* constant = dyn_cast<ConstantExpr>(&expression))
      return !constant->hasAPValueResult() || constant->isGLValue() || !library_.is_inert(constant->getType());
    if (const auto* subscript = dyn_cast<ArraySubscriptExpr>(&expression)) return walk_subscript(*subscript);
    if (const auto* lambda = dyn_cast<LambdaExpr>(&expression)) {
      // Its body is checked if it is called.
      for (const Expr* capture : lambda->capture_inits()) walk(capture);
      return false;
    }
    if (const auto* property = dyn_cast<PseudoObjectExpr>(&expression)) {
      for (const Expr* part : property->semantics()) walk(part);
      return false;
    }
    if (const auto* call = dyn_cast<CallExpr>(&expression)) callee_ = call;
    if (const auto* name = dyn_cast<DeclRefExpr>(&expression)) use(*name->getDecl(), expression);
    if (const auto* member = dyn_cast<MemberExpr>(&expression)) {
      const ValueDecl& named = *member->getMemberDecl();
      use(named, expression);
      // Even before it is initialised, such a field of this object is valid.
      if (isa<CXXThisExpr>(member->getBase()) && isa<FieldDecl>(named) && !Library::holds_references(named.getType()))
        return false;
    }
    if (const auto* comparison = dyn_cast<BinaryOperator>(&expression);
        comparison != nullptr && comparison->isEqualityOp()) {
      // As in `this != &other`, an address may be taken to be compared.
      for (const Expr* side : {comparison->getLHS(), comparison->getRHS()}) {
        const auto* address = dyn_cast<UnaryOperator>(side->IgnoreParenImpCasts());
        walk(address != nullptr && address->getOpcode() == UO_AddrOf ? address->getSubExpr() : side);
      }
      return false;
    }
    if (const auto* inherited = dyn_cast<CXXInheritedCtorInitExpr>(&expression)) {
      if (library_.mark_of(inherited->getType(), "local") != nullptr) refuse_misplaced_local(location);
      const llvm::SaveAndRestore judged(is_judged_, !library_.owns(function_));
      use(*inherited->getConstructor(), expression);
    }
    if (const auto* construction = dyn_cast<CXXConstructExpr>(&expression)) walk_construction(*construction);
    if (isa<CXXThisExpr>(expression) && has_unbound_members_)
      judge(location,
            "this class holds references, which may not be bound yet; initialise from the parameters instead");
    walk_hidden_parts(expression);
    return true;
  }

  void refuse_misplaced_local(SourceLocation location) {
    checker_.refuse(location, concat(library_.has_tiles() ? "a Prefetched" : "a Shared",
                                     " must be a local variable of its own; pass it on by reference"));
  }

  void walk_construction(const CXXConstructExpr& construction) {
    // The compiler's constructors must not make one either, as a member.
    if (library_.mark_of(library_.ast.getBaseElementType(construction.getType()), "local") != nullptr &&
        &construction != own_initialiser_)
      refuse_misplaced_local(construction.getLocation());
    const llvm::SaveAndRestore judged(
        is_judged_,
        is_judged_ || !(library_.owns(function_) || construction.getConstructor()->isCopyOrMoveConstructor()));
    use(*construction.getConstructor(), construction);
  }

  /// What Clang does not list among an expression's children.
  void walk_hidden_parts(const Expr& expression) {
    if (const auto* list = dyn_cast<InitListExpr>(&expression)) walk(list->getArrayFiller());
    if (const auto* list = dyn_cast<CXXParenListInitExpr>(&expression)) walk(list->getArrayFiller());
    if (const auto* opaque = dyn_cast<OpaqueValueExpr>(&expression)) walk(opaque->getSourceExpr());
    // A default belongs to whoever wrote it, not to the code that it is used in.
    if (const auto* argument = dyn_cast<CXXDefaultArgExpr>(&expression)) {
      const llvm::SaveAndRestore judged(is_judged_,
                                        !library_.contains(argument->getParam()->getDefaultArgRange().getBegin()));
      walk(argument->getExpr());
    }
    if (const auto* member = dyn_cast<CXXDefaultInitExpr>(&expression)) {
      const auto* record = cast<CXXRecordDecl>(member->getField()->getParent());
      const llvm::SaveAndRestore judged(is_judged_, !library_.owns(*record));
      const llvm::SaveAndRestore building(has_unbound_members_, holds_references_from(*record, member->getField()));
      walk(member->getExpr());
    }
  }

  Checker& checker_;
  const Library& library_;
  const FunctionDecl& function_;
  bool is_judged_;
  SourceLocation unsafe_block_;

  /// The call whose callee is walked next.
  const CallExpr* callee_ = nullptr;
  /// The expression that initialises the newest variable.
  const Expr* own_initialiser_ = nullptr;
  std::vector<const VarDecl*> unfinished_variables_;
  /// Of the object whose member is being initialised.
  bool has_unbound_members_ = false;
  llvm::DenseSet<const Decl*> array_cursors_;
  llvm::DenseSet<const Decl*> pipeline_iterators_;
  bool is_stepping_pipeline_ = false;
};

SourceLocation Checker::check(const FunctionDecl& function) { return enter(function, {}); }

SourceLocation Checker::enter(const FunctionDecl& function, SourceLocation location) {
  const FunctionDecl* key = function.getCanonicalDecl();
  if (llvm::is_contained(llvm::map_range(path_, [](const Use& use) { return use.function; }), key)) {
    refuse(location, concat(Library::spell(function),
                            " is recursive, so it could overflow the thread's stack; use a loop or a template"));
    return {};
  }
  if (const auto known = results_.find(key); known != results_.end()) return known->second;
  const FunctionDecl* definition = nullptr;
  // The compiler knows what its built-in functions do, whatever body a header gives them.
  if (function.isTrivial() || (function.getBuiltinID() != 0 && !library_.owns(function))) return results_[key] = {};
  if (!function.hasBody(definition)) {
    if (library_.owns(function)) return results_[key] = {};
    imports_.insert(key);
    for (const Attr* attribute : function.getMostRecentDecl()->attrs())
      if (const Objection objection = object_to_attribute(*attribute)) refuse(function.getLocation(), *objection);
    return results_[key] = {};
  }
  if (!library_.owns(*definition) && !definition->isImplicit() && !definition->isDefaulted())
    users_functions_.push_back(definition);
  path_.push_back({key, location});
  const SourceLocation unsafe_block = Walker(*this, *definition).run();
  path_.pop_back();
  return results_[key] = unsafe_block;
}

void Checker::refuse(SourceLocation location, const std::string& message) {
  const SourceManager& sources = library_.ast.getSourceManager();
  const auto is_users = [&](SourceLocation place) {
    return place.isValid() && !library_.contains(place) && !sources.isInSystemHeader(sources.getFileLoc(place));
  };
  // A fault inside a library is reported where the user's code goes there.
  const auto uses = llvm::reverse(path_);
  const auto entry = llvm::find_if(uses, [&](const Use& use) { return is_users(use.location); });
  const bool is_inside = !is_users(location) && entry != uses.end();
  const SourceLocation shown = is_inside ? entry->location : location;
  const SourceLocation line = sources.getFileLoc(shown);
  if (!refused_lines_.insert({sources.getFileID(line), sources.getSpellingLineNumber(line)}).second) return;
  if (is_inside && library_.contains(location)) return library_.refuse(shown, message);
  if (is_inside) {
    library_.refuse(shown, concat(quote(entry->function->getQualifiedNameAsString()), " is not safe code"));
    library_.note(location, message);
    return;
  }
  library_.refuse(shown, message);
  if (entry != uses.end()) library_.note(entry->location, "reached from here");
}

void Checker::mark_code() {
  for (const FunctionDecl* function : users_functions_) rewrite_statements(*function, library_);
  ASTContext& ast = library_.ast;
  FunctionDecl& marker = library_.detail_function("subscript");
  const QualType index_type = marker.getReturnType();
  for (const ArraySubscriptExpr* found : subscripts_) {
    auto& subscript = const_cast<ArraySubscriptExpr&>(*found);
    const SourceLocation location = subscript.getExprLoc();
    const std::array<Expr*, 2> arguments = {
        ImplicitCastExpr::Create(ast, index_type, CK_IntegralCast, subscript.getIdx(), nullptr, VK_PRValue, {}),
        IntegerLiteral::Create(ast, llvm::APInt(64, indexed_array(subscript, ast)->getZExtSize()), index_type,
                               location)};
    Expr* call = call_marker(marker, arguments, location);
    if (subscript.getIdx() == subscript.getRHS())
      subscript.setRHS(call);
    else
      subscript.setLHS(call);
  }
}

} // namespace ferrule::simt
