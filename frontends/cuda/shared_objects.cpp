// nvcc lets a __shared__ variable have a constructor, and never runs it: cuda::barrier is declared so. Clang refuses.
// So while the file is parsed, such a variable is declared __device__ instead. It becomes __shared__ again, without
// its initialiser, just before code is generated.
#include "frontends/cuda/shared_objects.hpp"

#include <clang/AST/DeclGroup.h>
#include <clang/Basic/ParsedAttrInfo.h>
#include <clang/Lex/PreprocessorOptions.h>

namespace ferrule {
namespace {

using namespace clang;

constexpr llvm::StringLiteral disguise = "ferrule.shared";

class SharedDisguise : public ParsedAttrInfo {
public:
  SharedDisguise() {
    static constexpr Spelling spellings[] = {{AttributeCommonInfo::AS_GNU, "ferrule_unconstructed"}};
    Spellings = spellings;
  }

  AttrHandling handleDeclAttribute(Sema& /*sema*/, Decl* declaration, const ParsedAttr& /*attribute*/) const override {
    auto* variable = llvm::dyn_cast<VarDecl>(declaration);
    if (variable == nullptr || variable->hasExternalStorage() || !variable->hasAttr<CUDASharedAttr>())
      return AttributeNotApplied;
    const clang::Type* element = variable->getType()->getBaseElementTypeUnsafe();
    if (!element->isDependentType() && !element->isRecordType()) return AttributeNotApplied;
    ASTContext& context = variable->getASTContext();
    if (variable->isLocalVarDecl()) variable->setStorageClass(SC_Static);
    variable->dropAttr<CUDASharedAttr>();
    variable->addAttr(CUDADeviceAttr::Create(context));
    variable->addAttr(AnnotateAttr::CreateImplicit(context, disguise, nullptr, 0));
    return AttributeApplied;
  }
};

const ParsedAttrInfoRegistry::Add<SharedDisguise> registration("ferrule_unconstructed", "");

class Restorer : public ASTConsumer {
  bool HandleTopLevelDecl(DeclGroupRef group) override {
    for (Decl* declaration : group) visit(*declaration);
    return true;
  }
  void HandleInlineFunctionDefinition(FunctionDecl* function) override { visit(*function); }
  void HandleCXXStaticMemberVarInstantiation(VarDecl* variable) override { visit(*variable); }

  static void visit(Decl& declaration) {
    if (declaration.isTemplated()) return;
    if (auto* variable = llvm::dyn_cast<VarDecl>(&declaration)) return restore(*variable);
    if (auto* scope = llvm::dyn_cast<DeclContext>(&declaration))
      for (Decl* inner : scope->decls()) visit(*inner);
  }

  static void restore(VarDecl& variable) {
    const auto* mark = variable.getAttr<AnnotateAttr>();
    if (mark == nullptr || mark->getAnnotation() != disguise) return;
    ASTContext& context = variable.getASTContext();
    const auto* construction =
        variable.hasInit() ? llvm::dyn_cast<CXXConstructExpr>(variable.getInit()->IgnoreImplicit()) : nullptr;
    if (variable.hasInit() && (construction == nullptr || !construction->getConstructor()->isDefaultConstructor())) {
      DiagnosticsEngine& diagnostics = context.getDiagnostics();
      diagnostics.Report(
          variable.getLocation(),
          diagnostics.getCustomDiagID(DiagnosticsEngine::Error, "a __shared__ variable cannot have an initialiser"));
    }
    variable.dropAttrs<AnnotateAttr, CUDADeviceAttr, CUDAConstantAttr>();
    variable.addAttr(CUDASharedAttr::CreateImplicit(context));
    variable.addAttr(NoDestroyAttr::CreateImplicit(context));
    variable.setInit(nullptr);
  }
};

} // namespace

bool is_about_shared_object(const ferrule::Diagnostic& diagnostic) {
  return diagnostic.headline == "initialization is not supported for __shared__ variables";
}

void disguise_shared_objects(CompilerInvocation& invocation) {
  invocation.getPreprocessorOpts().addMacroDef("__FERRULE_SHARED_OBJECTS__");
  invocation.getLangOpts().GPUAllowDeviceInit = true;
}

std::unique_ptr<ASTConsumer> create_shared_object_restorer() { return std::make_unique<Restorer>(); }

} // namespace ferrule
