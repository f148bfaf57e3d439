#include "frontends/cuda/launches/drafts.hpp"

#include "abi/support/text.hpp"
#include "frontends/cuda/launches/clauses.hpp"
#include "frontends/ir/draft.hpp"

#include <clang/AST/ASTContext.h>
#include <clang/AST/Attr.h>
#include <clang/AST/DeclTemplate.h>
#include <clang/Basic/SourceManager.h>

namespace ferrule {
namespace {

bool is_kernel_declaration(const clang::Decl* declaration) {
  const clang::FunctionDecl* function = declaration->getAsFunction();
  return function != nullptr && function->hasAttr<clang::CUDAGlobalAttr>();
}

bool mentions_kernel(const clang::Stmt* code) {
  if (code == nullptr) return false;
  if (const auto* reference = llvm::dyn_cast<clang::DeclRefExpr>(code))
    return is_kernel_declaration(reference->getDecl());
  // As in a generic lambda.
  if (const auto* overloads = llvm::dyn_cast<clang::OverloadExpr>(code))
    return llvm::any_of(overloads->decls(), is_kernel_declaration);
  return llvm::any_of(code->children(), mentions_kernel);
}

void find_launchers(const clang::Decl& declaration, std::vector<const clang::FunctionDecl*>& found) {
  const auto search = [&](auto&& parts) {
    for (const clang::Decl* part : parts) find_launchers(*part, found);
  };
  if (const auto* function = llvm::dyn_cast<clang::FunctionDecl>(&declaration)) {
    if (function->doesThisDeclarationHaveABody() && !function->isTemplated() &&
        !llvm::isa<clang::CXXConstructorDecl>(function) && mentions_kernel(function->getBody()))
      found.push_back(function);
  } else if (const auto* functions = llvm::dyn_cast<clang::FunctionTemplateDecl>(&declaration)) {
    if (functions->isCanonicalDecl()) search(functions->specializations());
  } else if (const auto* classes = llvm::dyn_cast<clang::ClassTemplateDecl>(&declaration)) {
    if (classes->isCanonicalDecl()) search(classes->specializations());
  } else if (const auto* scope = llvm::dyn_cast<clang::DeclContext>(&declaration);
             scope != nullptr && !scope->isStdNamespace()) {
    search(scope->decls());
  }
}

/// For a `from` clause. An instance for a lambda or a local type has no other name than its symbol.
std::string spell_kernel(const clang::FunctionDecl& kernel, const std::string& symbol) {
  if (kernel.isExternC()) return kernel.getNameAsString();
  clang::PrintingPolicy policy = kernel.getASTContext().getPrintingPolicy();
  policy.SuppressUnwrittenScope = policy.SuppressTagKeyword = true;
  std::string text;
  llvm::raw_string_ostream stream(text);
  kernel.getNameForDiagnostic(stream, policy, /*Qualified=*/true);
  if (!kernel.getDeclContext()->getRedeclContext()->lookup(kernel.getDeclName()).isSingleResult())
    text += concat('(',
                   join(kernel.parameters(), ", ",
                        [&](const clang::ParmVarDecl* parameter) {
                          return parameter->getType().getCanonicalType().getUnqualifiedType().getAsString(policy);
                        }),
                   ')');
  const bool has_no_name = text.find("(lambda") != std::string::npos || text.find("(unnamed") != std::string::npos ||
                           symbol.find("IZ") != std::string::npos;
  return has_no_name ? symbol : text;
}

} // namespace

void draft_kernels(const clang::ASTContext& context, const std::map<const clang::FunctionDecl*, std::string>& kernels,
                   std::map<std::string, Symbol>& symbols) {
  std::map<const clang::FunctionDecl*, Contract> unlaunched;
  for (const auto& [kernel, name] : kernels) {
    Symbol& symbol = symbols.at(name);
    Contract draft = draft_contract(kernel->getNameAsString(), FunctionKind::Kernel, symbol.signature, symbol.location);
    draft.source = spell_kernel(*kernel, name);
    symbol.draft = unlaunched[kernel] = draft;
  }
  std::vector<const clang::FunctionDecl*> launchers;
  find_launchers(*context.getTranslationUnitDecl(), launchers);
  for (const clang::FunctionDecl* launcher : launchers) {
    host::Values values;
    for (const host::Launch& launch : host::Interpreter(context, values).run(*launcher)) {
      const auto kernel = kernels.find(launch.kernel->getCanonicalDecl());
      if (kernel == kernels.end()) continue;
      Contract draft = unlaunched[kernel->first];
      if (draft.parameters.size() != launch.arguments.size()) continue;
      host::add_launch_clauses(draft, launch, values);
      std::optional<Contract>& best = symbols.at(kernel->second).draft;
      if (!best || best->grid.empty() || draft.parameters.size() < best->parameters.size()) best = std::move(draft);
    }
  }
}

} // namespace ferrule
