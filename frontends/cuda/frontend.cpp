#include "frontends/cuda/frontend.hpp"

#include "frontends/cuda/ast_types.hpp"
#include "frontends/cuda/clang.hpp"
#include "frontends/llvm/frontend.hpp"
#include "frontends/llvm/target.hpp"

#include <clang/AST/DeclCXX.h>
#include <clang/AST/Expr.h>
#include <clang/Frontend/CompilerInstance.h>
#include <llvm/IR/Constants.h>

namespace ferrule {
namespace {

class CudaAction : public ClangAction {
public:
  using ClangAction::ClangAction;

  std::map<std::string, std::pair<Location, std::optional<Signature>>> declarations;
  /// The texts of FERRULE_CONTRACT.
  std::vector<std::pair<Location, std::string>> contracts;

private:
  void describe(llvm::Module& module) override {
    const clang::CompilerInstance& compiler = getCompilerInstance();
    for (const llvm::Function& function : module) {
      const clang::FunctionDecl* declaration = declaration_of(function);
      if (declaration != nullptr && (!function.hasLocalLinkage() || is_kernel(function)))
        declarations[function.getName().str()] = {location_of(declaration->getLocation(), compiler.getSourceManager()),
                                                  signature_of(*declaration, function)};
    }
    // Clang declares these for their methods to be called on, and leaves them to be optimised away.
    for (const char* name : {"threadIdx", "blockIdx", "blockDim", "gridDim"}) {
      llvm::GlobalVariable* variable = module.getNamedGlobal(name);
      if (variable == nullptr || !variable->isDeclaration()) continue;
      variable->setInitializer(llvm::Constant::getNullValue(variable->getValueType()));
      variable->setLinkage(llvm::GlobalValue::PrivateLinkage);
    }
    find_contracts(*compiler.getASTContext().getTranslationUnitDecl());
  }

  void find_contracts(const clang::DeclContext& scope) {
    for (const clang::Decl* declaration : scope.decls()) {
      if (llvm::isa<clang::NamespaceDecl, clang::LinkageSpecDecl>(declaration))
        find_contracts(*llvm::cast<clang::DeclContext>(declaration));
      const auto* assertion = llvm::dyn_cast<clang::StaticAssertDecl>(declaration);
      const auto* tag =
          assertion == nullptr ? nullptr : llvm::dyn_cast_or_null<clang::StringLiteral>(assertion->getMessage());
      if (tag == nullptr || tag->getBytes() != "ferrule.contract") continue;
      const clang::Stmt* inner = assertion->getAssertExpr();
      while (!llvm::isa<clang::StringLiteral>(inner) && !inner->children().empty()) inner = *inner->child_begin();
      const auto* text = llvm::dyn_cast<clang::StringLiteral>(inner);
      if (text == nullptr || !text->isOrdinary()) continue;
      const clang::CompilerInstance& compiler = getCompilerInstance();
      const clang::SourceLocation start =
          text->getLocationOfByte(0, compiler.getSourceManager(), compiler.getLangOpts(), compiler.getTarget());
      contracts.emplace_back(location_of(start, compiler.getSourceManager()), text->getString().str());
    }
  }
};

} // namespace

Unit read_cuda(const std::string& path, FrontendContext& context) {
  std::vector<std::string> flags = {"-isystem", context.toolkit.root / "include/cccl"};
  for (const std::string& definition : context.options.definitions) flags.push_back("-D" + definition);
  CudaAction action(context);
  Unit unit = unit_from_ir(action.compile(path, flags), path, language::cuda);
  for (auto& [name, declaration] : action.declarations) {
    const auto symbol = unit.symbols.find(name);
    if (symbol == unit.symbols.end()) continue;
    symbol->second.location = declaration.first;
    symbol->second.signature = declaration.second.value_or(symbol->second.signature);
  }
  for (const auto& [origin, text] : action.contracts)
    llvm::append_range(unit.contracts, context.parse_embedded(text, origin));
  return unit;
}

} // namespace ferrule
