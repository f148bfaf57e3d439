#include "frontends/simt/symbols.hpp"

#include "abi/support/text.hpp"

#include <clang/AST/DeclFriend.h>
#include <clang/AST/DeclTemplate.h>

namespace ferrule::simt {
namespace {

using namespace clang;

/// A constant may reach the device without any mark.
bool is_device_definition(const Decl& declaration) {
  if (const auto* variable = dyn_cast<VarDecl>(&declaration))
    return variable->isThisDeclarationADefinition() != VarDecl::DeclarationOnly || variable->hasInit();
  const auto* function = dyn_cast<FunctionDecl>(&declaration);
  return function != nullptr && function->isThisDeclarationADefinition() &&
         (function->hasAttr<CUDADeviceAttr>() || function->hasAttr<CUDAGlobalAttr>());
}

void check_definition(const NamedDecl& definition, const Library& library, CDefinitions& found) {
  if (definition.hasAttr<AsmLabelAttr>()) {
    library.refuse(definition.getLocation(),
                   concat(Library::spell(definition), " has an assembler name, under which it could replace checked "
                                                      "code; use extern \"C\""));
    return;
  }
  const auto* function = dyn_cast<FunctionDecl>(&definition);
  // A variable of the global namespace has its name as its symbol too.
  const bool is_plain = function != nullptr ? function->isExternC()
                                            : cast<VarDecl>(definition).isExternC() ||
                                                  definition.getDeclContext()->getRedeclContext()->isTranslationUnit();
  if (!is_plain || definition.getIdentifier() == nullptr) return;
  if (definition.getName().starts_with(function != nullptr ? "_" : "_Z"))
    library.refuse(definition.getLocation(), "a C name that starts with '_' is reserved; choose another");
  else if (function != nullptr)
    found.emplace(function->getName(), function);
}

void visit(const Decl* declaration, const Library& library, CDefinitions& found) {
  if (const auto* befriended = dyn_cast<FriendDecl>(declaration)) declaration = befriended->getFriendDecl();
  if (const auto* generic = dyn_cast_or_null<TemplateDecl>(declaration)) declaration = generic->getTemplatedDecl();
  if (declaration == nullptr || library.contains(declaration->getLocation())) return;
  if (is_device_definition(*declaration)) check_definition(*cast<NamedDecl>(declaration), library, found);
  if (const auto* scope = dyn_cast<DeclContext>(declaration))
    for (const Decl* inner : scope->decls()) visit(inner, library, found);
}

} // namespace

CDefinitions check_symbols(const Library& library) {
  CDefinitions found;
  visit(library.ast.getTranslationUnitDecl(), library, found);
  return found;
}

} // namespace ferrule::simt
