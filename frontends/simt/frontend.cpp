#include "frontends/simt/frontend.hpp"

#include "abi/support/text.hpp"
#include "frontends/cuda/ast_types.hpp"
#include "frontends/ir/references.hpp"
#include "frontends/simt/checker.hpp"
#include "frontends/simt/interface.hpp"
#include "frontends/simt/lowering.hpp"
#include "frontends/simt/source.hpp"
#include "frontends/simt/symbols.hpp"
#include "frontends/simt/verifier/verifier.hpp"

#include <clang/AST/GlobalDecl.h>
#include <llvm/IR/DebugInfo.h>

#include <set>

namespace ferrule::simt {
namespace {

using namespace clang;

bool is_variant(const FunctionDecl& function) {
  return function.getPrimaryTemplate() != nullptr &&
         function.getTemplateSpecializationKind() == TSK_ExplicitInstantiationDefinition;
}

class SimtAction : public SourceAction {
public:
  using SourceAction::SourceAction;

  Boundaries boundaries;
  /// What Clang itself did not object to.
  Diagnostics errors;

private:
  void examine(ASTContext& ast, llvm::ArrayRef<Decl*> declarations) override {
    library_ = std::make_unique<Library>(ast, library_files());
    checker_ = std::make_unique<Checker>(*library_);
    refuse_intrusions(*ast.getTranslationUnitDecl());
    c_definitions_ = check_symbols(*library_);
    llvm::SetVector<const FunctionDecl*> functions;
    for (const Decl* declaration : declarations) find_functions(*declaration, functions);
    std::map<std::string, int> claims;
    // The explicit instantiations of the templates with one name are the variants of one kernel.
    std::set<std::string> templates;
    for (const FunctionDecl* function : functions)
      if (!is_variant(*function) || templates.insert(function->getQualifiedNameAsString()).second)
        ++claims[function->getNameAsString()];
    for (const FunctionDecl* function : functions) examine(*function, claims[function->getNameAsString()] == 1);
    checker_->mark_code();
  }

  /// A specialisation, or a definition of what the library only declares, would be trusted like the library.
  void refuse_intrusions(const DeclContext& scope) const {
    for (const Decl* declaration : scope.decls()) {
      const auto* function = dyn_cast<FunctionDecl>(declaration);
      const bool redefines = function != nullptr && function->isThisDeclarationADefinition() &&
                             library_->contains(function->getFirstDecl()->getLocation());
      if (library_->contains(declaration->getLocation()) || declaration->isImplicit()) continue;
      if (redefines || library_->is_in_namespace(*declaration, "simt") ||
          library_->is_in_namespace(*declaration, "tile"))
        library_->refuse(declaration->getLocation(), "the library's declarations cannot be specialised, instantiated "
                                                     "or added to; write a type or a function of your own");
      else if (isa<NamespaceDecl, LinkageSpecDecl>(declaration))
        refuse_intrusions(*cast<DeclContext>(declaration));
    }
  }

  /// The kernels, and the functions that say that they are for the device.
  void find_functions(const Decl& declaration, llvm::SetVector<const FunctionDecl*>& found) const {
    if (library_->contains(declaration.getLocation())) return;
    if (isa<NamespaceDecl, LinkageSpecDecl>(declaration))
      for (const Decl* inner : cast<DeclContext>(declaration).decls()) find_functions(*inner, found);
    const auto* function = dyn_cast<FunctionDecl>(&declaration);
    if (function == nullptr || !function->doesThisDeclarationHaveABody() || function->isTemplated()) return;
    if (is_root(*function, Side::Device)) found.insert(function);
  }

  void examine(const FunctionDecl& function, bool has_own_name) {
    const bool is_kernel = function.hasAttr<CUDAGlobalAttr>();
    const bool is_visible = !isa<CXXMethodDecl>(function) &&
                            library_->ast.GetGVALinkageForFunction(&function) == GVA_StrongExternal &&
                            !function.isTemplateInstantiation();
    Boundary* boundary = nullptr;
    if (is_kernel || is_visible) {
      // A C++ function that cannot cross is simply this file's own.
      Diagnostics ignored;
      (is_kernel || function.isExternC() ? errors : ignored).attempt([&] {
        const GlobalDecl target =
            is_kernel ? GlobalDecl(&function, KernelReferenceKind::Kernel) : GlobalDecl(&function);
        const std::string symbol = generator().GetMangledName(target).str();
        boundary = &(boundaries[symbol] = cross(function, has_own_name ? plain_name(symbol) : symbol));
        if (!is_kernel || !has_own_name || !is_variant(function)) return;
        boundary->contract.symbol = symbol;
        boundary->contract.source = readable_name(symbol);
        boundary->contract.variant = boundaries.size();
      });
    }
    // A helper is checked where safe code uses it, so that one which only unsafe blocks use may be unsafe.
    if (boundary == nullptr && (is_kernel || function.isUsed())) return;
    const SourceLocation unsafe_block = checker_->check(function);
    if (boundary == nullptr) return;
    Safety& safety = boundary->symbol.safety.emplace();
    if (unsafe_block.isValid()) safety.unsafe_block = location_of(unsafe_block, library_->ast.getSourceManager());
  }

  Boundary cross(const FunctionDecl& function, const std::string& name) const {
    const Location location = location_of(function.getLocation(), library_->ast.getSourceManager());
    if (isa<CXXMethodDecl>(function) || function.getIdentifier() == nullptr || function.isTemplateInstantiation())
      if (!function.hasAttr<CUDAGlobalAttr>())
        throw Error(location, Library::spell(function) + " has no body here, and only plain functions can be imported");
    // Under such a name it could stand for a function of the library's, or for one that was never checked.
    if (function.isExternC() && function.getName().starts_with("_"))
      throw Error(location, "a C name that starts with '_' is reserved; choose another");
    return derive_boundary(function, name, *library_);
  }

  void describe(llvm::Module& module) override {
    for (llvm::Function& function : module) {
      const FunctionDecl* declaration = declaration_of(function);
      if (declaration == nullptr) continue;
      // Without lines of their own, the library's instructions take the line of the user's call.
      if (library_->owns(*declaration)) llvm::stripDebugInfo(function);
      if (library_->owns(*declaration) && !function.isDeclaration()) function.addFnAttr(verifier::library_attribute);
      if (is_raw(*declaration) && !function.isDeclaration()) function.addFnAttr(verifier::raw_attribute);
      if (library_->owns(*declaration) || !function.isDeclaration()) continue;
      // What only unsafe blocks call may take anything.
      Diagnostics ignored;
      (checker_->imports(*declaration) ? errors : ignored).attempt([&] {
        const std::string symbol = function.getName().str();
        Boundary& boundary = boundaries[symbol] = cross(*declaration, plain_name(symbol));
        boundary.symbol.safe_declaration = boundary.contract;
      });
    }
    for (const auto& [symbol, boundary] : boundaries)
      if (const auto& safety = boundary.symbol.safety;
          safety && !safety->unsafe_block && module.getFunction(symbol) != nullptr)
        confirm_coverage(*module.getFunction(symbol));
  }

  /// Whether only the library may call it. The exceptions are two markers that the frontend itself puts into the user's
  /// code, and what a range-based loop over a pipeline calls.
  bool is_raw(const FunctionDecl& function) const {
    const auto* owner = dyn_cast<CXXRecordDecl>(function.getDeclContext());
    if (library_->is(&function, "subscript") || library_->is(&function, "loop_condition") ||
        (owner != nullptr && library_->is_in_namespace(*owner, "tile") &&
         llvm::is_contained({"Pipeline", "PipelineIterator"}, owner->getName())))
      return false;
    return library_->owns(function) &&
           (find_mark(function, "raw") != nullptr || library_->is_in_namespace(function, "detail"));
  }

  /// Confirms that each function which the IR reaches is one that the checker has seen.
  void confirm_coverage(llvm::Function& entry) {
    for (const llvm::GlobalValue* value : reachable_from({&entry})) {
      const auto* function = dyn_cast<llvm::Function>(value);
      const FunctionDecl* declaration = function != nullptr ? declaration_of(*function) : nullptr;
      for (const auto& [name, definition] : llvm::make_range(c_definitions_.equal_range(value->getName())))
        if (!checker_->has_checked(*definition)) declaration = definition;
      // One of the library's declarations may stand for several that share its symbol.
      if (declaration == nullptr || checker_->has_checked(*declaration) || library_->is(declaration, "subscript") ||
          library_->is(declaration, "loop_condition") || (function->isDeclaration() && library_->owns(*declaration)))
        continue;
      library_->refuse(declaration->getLocation(),
                       concat(Library::spell(*declaration), " is called in a way that the checker cannot follow"));
    }
  }

  std::unique_ptr<Library> library_;
  std::unique_ptr<Checker> checker_;
  CDefinitions c_definitions_;
};

} // namespace

Unit read_safe(const std::string& path, FrontendContext& context, const Dialect& dialect) {
  SimtAction action(context);
  std::unique_ptr<llvm::Module> module;
  action.errors.attempt([&] { module = action.compile_source(path, dialect); });
  action.errors.throw_if_errors();
  return lower(std::move(module), std::move(action.boundaries), path, context, dialect);
}

} // namespace ferrule::simt

ferrule::Unit ferrule::read_simt(const std::string& path, FrontendContext& context) {
  return simt::read_safe(path, context, {});
}
