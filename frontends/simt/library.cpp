#include "frontends/simt/library.hpp"

#include "abi/support/text.hpp"

#include <clang/Basic/SourceManager.h>

namespace ferrule::simt {

using namespace clang;

const AnnotateAttr* find_mark(const Decl& declaration, llvm::StringRef name) {
  for (const auto* mark : declaration.getMostRecentDecl()->specific_attrs<AnnotateAttr>())
    if (llvm::StringRef text = mark->getAnnotation(); text.consume_front("ferrule.") && text == name) return mark;
  return nullptr;
}

APValue mark_argument(const AnnotateAttr& mark, unsigned index) {
  return cast<ConstantExpr>(mark.args_begin()[index])->getAPValueResult();
}

bool any_part(QualType type, llvm::function_ref<bool(QualType, const CXXRecordDecl*)> matches,
              const CXXRecordDecl* owner) {
  if (matches(type, owner)) return true;
  if (const clang::ArrayType* array = type->getAsArrayTypeUnsafe())
    return any_part(array->getElementType(), matches, owner);
  const CXXRecordDecl* record = type->getAsCXXRecordDecl();
  if (record == nullptr || !record->hasDefinition()) return false;
  const auto has = [&](QualType part) { return any_part(part, matches, record); };
  return llvm::any_of(record->bases(), [&](const CXXBaseSpecifier& base) { return has(base.getType()); }) ||
         llvm::any_of(record->fields(), [&](const FieldDecl* field) { return has(field->getType()); });
}

bool Library::has_tiles() const {
  const auto* top = ast.getTranslationUnitDecl()->lookup(&ast.Idents.get("ferrule")).find_first<NamespaceDecl>();
  const auto* tiles = top->lookup(&ast.Idents.get("tile")).find_first<NamespaceDecl>();
  return tiles != nullptr && owns(*tiles->getFirstDecl());
}

bool Library::contains(SourceLocation location) const {
  const SourceManager& sources = ast.getSourceManager();
  return location.isValid() && files_.contains(sources.getFileID(sources.getExpansionLoc(location)));
}

bool Library::owns(const Decl& declaration) const {
  if (const auto* function = dyn_cast<FunctionDecl>(&declaration)) {
    const FunctionDecl* pattern = function->getTemplateInstantiationPattern();
    if (pattern != nullptr) function = pattern;
    const FunctionDecl* definition = function->getDefinition();
    if (function->isImplicit() && isa<CXXMethodDecl>(function))
      return owns(*cast<CXXMethodDecl>(function)->getParent());
    return contains((definition != nullptr ? definition : function)->getLocation());
  }
  const auto* record = dyn_cast<CXXRecordDecl>(&declaration);
  const CXXRecordDecl* pattern = record != nullptr ? record->getTemplateInstantiationPattern() : nullptr;
  return contains((pattern != nullptr ? pattern : &declaration)->getLocation());
}

bool Library::is(const FunctionDecl* function, llvm::StringRef name) const {
  return function != nullptr && function->getIdentifier() != nullptr && function->getName() == name && owns(*function);
}

bool Library::is_in_namespace(const Decl& declaration, llvm::StringRef name) const {
  const auto* self = dyn_cast<NamespaceDecl>(&declaration);
  for (const DeclContext* scope = self != nullptr ? self : declaration.getDeclContext(); scope != nullptr;
       scope = scope->getParent())
    if (const auto* space = dyn_cast<NamespaceDecl>(scope);
        space != nullptr && space->getName() == name && owns(*space->getFirstDecl()))
      return true;
  return false;
}

const AnnotateAttr* Library::mark_of(QualType type, llvm::StringRef name) const {
  const CXXRecordDecl* record = type->getAsCXXRecordDecl();
  return record != nullptr && owns(*record) ? find_mark(*record, name) : nullptr;
}

FunctionDecl& Library::detail_function(llvm::StringRef name) const {
  const DeclContext* scope = ast.getTranslationUnitDecl();
  for (const char* space : {"ferrule", "simt", "detail"})
    scope = scope->lookup(&ast.Idents.get(space)).find_first<NamespaceDecl>();
  return *scope->lookup(&ast.Idents.get(name)).find_first<FunctionDecl>();
}

const Stmt* Library::unsafe_body(const Stmt& statement) const {
  const auto* branch = dyn_cast<IfStmt>(&statement);
  const auto* call = branch != nullptr ? dyn_cast_or_null<CallExpr>(branch->getInit()) : nullptr;
  return call != nullptr && is(call->getDirectCallee(), "unsafe_block") ? branch->getElse() : nullptr;
}

bool Library::borrows(QualType type) const {
  return holds_references(type) || any_part(type, [&](QualType part, const CXXRecordDecl* owner) {
           return part->isPointerType() && owner != nullptr && owns(*owner);
         });
}

bool Library::holds_references(QualType type) {
  return any_part(type, [](QualType part, const CXXRecordDecl* owner) {
    // A lambda holds `this` as a pointer.
    return part->isReferenceType() || (part->isPointerType() && owner != nullptr && owner->isLambda());
  });
}

bool Library::is_inert(QualType type) const {
  return !borrows(type) &&
         !any_part(type, [](QualType part, const CXXRecordDecl* /*owner*/) { return part->isFunctionPointerType(); });
}

void Library::refuse(SourceLocation location, const std::string& message) const {
  DiagnosticsEngine& diagnostics = ast.getDiagnostics();
  diagnostics.Report(location, diagnostics.getCustomDiagID(DiagnosticsEngine::Error, "%0")) << message;
}

void Library::note(SourceLocation location, const std::string& message) const {
  DiagnosticsEngine& diagnostics = ast.getDiagnostics();
  diagnostics.Report(location, diagnostics.getCustomDiagID(DiagnosticsEngine::Note, "%0")) << message;
}

std::string Library::spell(QualType type) const { return quote(type.getAsString(ast.getPrintingPolicy())); }

std::string Library::spell(const NamedDecl& declaration) {
  const auto* method = dyn_cast<CXXMethodDecl>(&declaration);
  if (method != nullptr && method->getParent()->isLambda()) return "a lambda";
  return quote(declaration.getNameAsString());
}

} // namespace ferrule::simt
