#include "frontends/cuda/action.hpp"

#include "abi/support/text.hpp"
#include "frontends/cuda/ast_types.hpp"
#include "frontends/cuda/dialect.hpp"
#include "frontends/cuda/instantiation.hpp"
#include "frontends/cuda/launches/drafts.hpp"
#include "frontends/cuda/lowering.hpp"
#include "frontends/cuda/shared_objects.hpp"
#include "frontends/ir/space.hpp"
#include "frontends/ir/target.hpp"
#include "frontends/ir/types.hpp"

#include <clang/AST/DeclCXX.h>
#include <clang/AST/Expr.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/MultiplexConsumer.h>
#include <clang/Lex/Preprocessor.h>
#include <clang/Lex/PreprocessorOptions.h>
#include <llvm/IR/Constants.h>
#include <llvm/Transforms/Utils/ModuleUtils.h>

namespace ferrule {
namespace {

class HostBodySkipper : public clang::ASTConsumer {
  bool shouldSkipFunctionBody(clang::Decl* declaration) override {
    const clang::FunctionDecl* function = declaration->getAsFunction();
    return function != nullptr && !function->hasAttr<clang::CUDADeviceAttr>() &&
           !function->hasAttr<clang::CUDAGlobalAttr>();
  }
};

/// The prelude spells __maxnreg__ and __cluster_dims__ as annotations that bear the names of LLVM's attributes.
void apply_qualifiers(const clang::FunctionDecl& declaration, llvm::Function& kernel) {
  for (const auto* annotation : declaration.specific_attrs<clang::AnnotateAttr>()) {
    if (!annotation->getAnnotation().starts_with("nvvm.") || annotation->args().empty()) continue;
    kernel.addFnAttr(annotation->getAnnotation(), join(annotation->args(), ",", [&](const clang::Expr* argument) {
                       return std::to_string(
                           argument->EvaluateKnownConstInt(declaration.getASTContext()).getExtValue());
                     }));
  }
}

/// Whether nothing will define the function, though it is called: it is none of the user's imports, and neither
/// libdevice nor the driver has it. It is then one that nvcc has built in, or that Clang expects of a C library.
bool is_nvcc_builtin(const llvm::Function& function, const clang::FunctionDecl* declaration, const Toolkit& toolkit) {
  if (!function.isDeclaration() || function.use_empty() || function.isIntrinsic() ||
      llvm::is_contained({"vprintf", "printf", "malloc", "free", "__assertfail"}, function.getName()))
    return false;
  if (declaration == nullptr || declaration->isImplicit()) return true;
  const clang::SourceManager& sources = declaration->getASTContext().getSourceManager();
  return is_in_compilers_header(declaration->getLocation(), sources, toolkit) &&
         !location_of(declaration->getLocation(), sources).file.ends_with("/__clang_cuda_libdevice_declares.h");
}

class CudaAction : public ClangAction {
public:
  CudaAction(FrontendContext& context, Leniency leniency) : ClangAction(context), leniency_(leniency) {}

  ClangOutput output;
  Diagnostics contract_errors;

private:
  /// Runs at the end of the file, when all of its declarations are known and Clang can still be given more text.
  class EndOfFile : public clang::PragmaHandler {
  public:
    explicit EndOfFile(CudaAction& action) : PragmaHandler("ferrule_end_of_file"), action_(action) {}

    void HandlePragma(clang::Preprocessor& preprocessor, clang::PragmaIntroducer /*introducer*/,
                      clang::Token& name) override {
      preprocessor.DiscardUntilEndOfDirective();
      action_.contract_errors.attempt([&] { action_.answer_contracts(); });
      const std::string& text = action_.output.instantiations;
      const clang::FileID file =
          preprocessor.getSourceManager().createFileID(llvm::MemoryBuffer::getMemBufferCopy(text, "<from>"));
      preprocessor.EnterSourceFile(file, nullptr, name.getLocation());
    }

  private:
    CudaAction& action_;
  };

  // The parser looks a token ahead, so an empty declaration stands before it.
  std::string epilogue() const override { return "\n\n;\n#pragma ferrule_end_of_file\n"; }

  bool BeginSourceFileAction(clang::CompilerInstance& compiler) override {
    compiler.getPreprocessor().AddPragmaHandler(new EndOfFile(*this));
    adopt_dialect(compiler.getPreprocessor(), context().toolkit);
    return ClangAction::BeginSourceFileAction(compiler);
  }

  void configure(clang::CompilerInvocation& invocation) override {
    adopt_dialect(invocation);
    if (leniency_.disguises_shared_objects) disguise_shared_objects(invocation);
    if (leniency_.declares_atomics) invocation.getPreprocessorOpts().addMacroDef("__FERRULE_ATOMICS__");
    invocation.getFrontendOpts().SkipFunctionBodies = leniency_.skips_host_bodies;
  }

  std::unique_ptr<clang::ASTConsumer> CreateASTConsumer(clang::CompilerInstance& compiler,
                                                        llvm::StringRef file) override {
    std::vector<std::unique_ptr<clang::ASTConsumer>> consumers;
    consumers.push_back(std::make_unique<HostBodySkipper>());
    if (leniency_.disguises_shared_objects) consumers.push_back(create_shared_object_restorer());
    consumers.push_back(ClangAction::CreateASTConsumer(compiler, file));
    return std::make_unique<clang::MultiplexConsumer>(std::move(consumers));
  }

  void answer_contracts() {
    const clang::TranslationUnitDecl& file = *getCompilerInstance().getASTContext().getTranslationUnitDecl();
    output.contracts.clear();
    find_contracts(file);
    std::vector<const Contract*> all;
    for (const auto* list : {&std::as_const(output.contracts), &context().contract_files.contracts})
      llvm::append_range(all, llvm::make_pointer_range(*list));
    output.requests = all;
    std::erase_if(output.requests, [](const Contract* contract) { return contract->source.empty(); });
    output.instantiations = write_instantiations(file, output.requests);
    output.needs_host_bodies =
        leniency_.skips_host_bodies && needs_implicit_instantiations(file, all, context().toolkit);
  }

  void describe(llvm::Module& module) override {
    const clang::CompilerInstance& compiler = getCompilerInstance();
    std::map<const clang::FunctionDecl*, std::string> kernels;
    for (llvm::Function& function : module) {
      const clang::FunctionDecl* declaration = declaration_of(function);
      const Location location = declaration != nullptr
                                    ? location_of(declaration->getLocation(), compiler.getSourceManager())
                                    : Location{getCurrentFile().str()};
      if (is_nvcc_builtin(function, declaration, context().toolkit))
        output.errors.push_back({Severity::Error, location,
                                 concat("Clang does not have ", quote(readable_name(function.getName().str())),
                                        ", which nvcc has built in")});
      if (declaration == nullptr) continue;
      if (is_kernel(function)) apply_qualifiers(*declaration, function);
      if (!function.hasLocalLinkage() || is_kernel(function) || function.hasAddressTaken())
        output.declarations[function.getName().str()] = {
            language::cuda, location, signature_of(*declaration, function).value_or(signature_of(function))};
      if (is_kernel(function) && !function.isDeclaration())
        kernels[declaration->getCanonicalDecl()] = function.getName();
    }
    if (context().options.wants_drafts) draft_kernels(compiler.getASTContext(), kernels, output.declarations);
    for (llvm::GlobalVariable& variable : llvm::make_early_inc_range(module.globals())) {
      const clang::Decl* declaration = generator().GetDeclForMangledName(variable.getName());
      const auto* qualifier = declaration != nullptr ? declaration->getAttr<clang::CUDAConstantAttr>() : nullptr;
      // A variable that other files can refer to must stay in the address space where they expect it.
      if (variable.getAddressSpace() == static_cast<unsigned>(Space::Const) && variable.isConstant() &&
          variable.hasInitializer() && variable.isDiscardableIfUnused() &&
          (qualifier == nullptr || qualifier->isImplicit()))
        move_to_global_memory(variable);
    }
    // The first lists the kernels that the host launches, and the second repeats the qualifiers. Neither is needed.
    for (const char* name : {"__clang_gpu_used_external", "llvm.global.annotations"})
      if (llvm::GlobalVariable* list = module.getNamedGlobal(name)) {
        llvm::removeFromUsedLists(module, [&](const llvm::Constant* used) { return used == list; });
        list->eraseFromParent();
      }
    // Clang declares these for their methods to be called on, and leaves them to be optimised away.
    for (const char* name : {"threadIdx", "blockIdx", "blockDim", "gridDim"}) {
      llvm::GlobalVariable* variable = module.getNamedGlobal(name);
      if (variable == nullptr || !variable->isDeclaration()) continue;
      variable->setInitializer(llvm::Constant::getNullValue(variable->getValueType()));
      variable->setLinkage(llvm::GlobalValue::PrivateLinkage);
    }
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
      llvm::append_range(output.contracts,
                         context().parse_embedded(text->getString(), location_of(start, compiler.getSourceManager())));
    }
  }

  Leniency leniency_;
};

} // namespace

ClangOutput run_clang(const CudaSource& source, Leniency leniency, FrontendContext& context) {
  context.structs = context.contract_files.structs;
  CudaAction action(context, leniency);
  Diagnostics errors;
  errors.attempt(
      [&] { action.output.module = action.compile(source.path, source.text, dialect_flags(source.options, context)); });
  action.contract_errors.throw_if_errors();
  llvm::append_range(action.output.errors, errors.all());
  if (!action.output.errors.empty()) action.output.module.reset();
  return std::move(action.output);
}

} // namespace ferrule
