#include "frontends/cuda/frontend.hpp"

#include "abi/files.hpp"
#include "abi/installation.hpp"
#include "abi/text.hpp"
#include "frontends/cuda/ast_types.hpp"
#include "frontends/llvm/frontend.hpp"
#include "frontends/llvm/target.hpp"

#include <clang/AST/DeclCXX.h>
#include <clang/AST/Expr.h>
#include <clang/CodeGen/ModuleBuilder.h>
#include <clang/Driver/CreateInvocationFromArgs.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/FrontendAction.h>
#include <clang/Frontend/Utils.h>
#include <clang/Lex/PreprocessorOptions.h>
#include <llvm/Support/VirtualFileSystem.h>

namespace ferrule {
namespace {

class DiagnosticCollector : public clang::DiagnosticConsumer {
public:
  void HandleDiagnostic(clang::DiagnosticsEngine::Level level, const clang::Diagnostic& found) override {
    DiagnosticConsumer::HandleDiagnostic(level, found);
    llvm::SmallString<128> text;
    found.FormatDiagnostic(text);
    const Location location =
        found.hasSourceManager() ? location_of(found.getLocation(), found.getSourceManager()) : Location{};
    if (level == clang::DiagnosticsEngine::Note && !all.empty())
      all.back().notes.push_back({location, text.c_str()});
    else if (level >= clang::DiagnosticsEngine::Warning)
      all.push_back(
          {level == clang::DiagnosticsEngine::Warning ? Severity::Warning : Severity::Error, location, text.c_str()});
  }

  std::vector<Diagnostic> all;
};

/// Generates IR and runs no pass over it. Errors must not be thrown through Clang, so this only collects.
class GenerateAction : public clang::ASTFrontendAction {
public:
  explicit GenerateAction(llvm::LLVMContext& context) : context_(context) {}

  std::unique_ptr<llvm::Module> module;
  std::map<std::string, std::pair<Location, std::optional<Signature>>> declarations;
  /// The texts of FERRULE_CONTRACT.
  std::vector<std::pair<Location, std::string>> contracts;

protected:
  std::unique_ptr<clang::ASTConsumer> CreateASTConsumer(clang::CompilerInstance& compiler,
                                                        llvm::StringRef file) override {
    std::unique_ptr<clang::CodeGenerator> generator(clang::CreateLLVMCodeGen(
        compiler.getDiagnostics(), file, compiler.getVirtualFileSystemPtr(), compiler.getHeaderSearchOpts(),
        compiler.getPreprocessorOpts(), compiler.getCodeGenOpts(), context_));
    generator_ = generator.get();
    return generator;
  }

  void EndSourceFileAction() override {
    clang::CompilerInstance& compiler = getCompilerInstance();
    if (compiler.getDiagnostics().hasErrorOccurred() || generator_->GetModule() == nullptr) return;
    for (const llvm::Function& function : *generator_->GetModule()) {
      const auto* declaration =
          llvm::dyn_cast_or_null<clang::FunctionDecl>(generator_->GetDeclForMangledName(function.getName()));
      if (declaration != nullptr && (!function.hasLocalLinkage() || is_kernel(function)))
        declarations[function.getName().str()] = {location_of(declaration->getLocation(), compiler.getSourceManager()),
                                                  signature_of(*declaration, function)};
    }
    find_contracts(*compiler.getASTContext().getTranslationUnitDecl());
    module = generator_->ReleaseModule();
  }

private:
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

  llvm::LLVMContext& context_;
  clang::CodeGenerator* generator_ = nullptr;
};

std::vector<std::string> command_line(const std::string& path, const FrontendContext& context) {
  const std::filesystem::path& cuda = context.toolkit.root;
  std::vector<std::string> command = {
      FERRULE_CLANG_PATH, "-x", "cuda", "-std=c++20", "-c", "-emit-llvm", "--cuda-device-only", "-fgpu-rdc",
      "-nocudalib", "--cuda-path=" + cuda.string(), "--cuda-gpu-arch=" + to_string(context.architecture),
      "--cuda-feature=" + ptx_feature(context.toolkit.ptx_version), "-Xclang",
      "-target-sdk-version=" + context.toolkit.release, "-Wno-unknown-cuda-version", "-Wno-return-type-c-linkage",
      // No pass runs, but at -O0 Clang would mark everything as not to be inlined.
      "-O2", "-gline-directives-only", "-fdebug-compilation-dir=.", "-cuid=" + path, "-fno-discard-value-names",
      // The code that is checked must be the code that runs, so the optimiser gets no licence from undefined behaviour.
      "-fno-strict-overflow", "-fno-strict-aliasing", "-fno-finite-loops", "-fno-strict-return",
      "-ffp-contract=fast-honor-pragmas", "-D__FERRULE__", "-isystem", cuda / "include/cccl", "-isystem",
      installation_prefix() / "include"};
  for (const std::string& folder : context.options.include_folders) command.push_back("-I" + folder);
  for (const std::string& definition : context.options.definitions) command.push_back("-D" + definition);
  command.insert(command.end(), {"--", path});
  return command;
}

void run_clang(const std::string& path, GenerateAction& action, FrontendContext& context) {
  const std::string source = read_text_file(path);
  const std::vector<std::string> command = command_line(path, context);
  const auto arguments =
      llvm::to_vector(llvm::map_range(command, [](const std::string& word) { return word.c_str(); }));
  DiagnosticCollector collector;
  clang::DiagnosticOptions driver_options;
  driver_options.IgnoreWarnings = true;
  clang::CreateInvocationOptions options;
  options.Diags =
      clang::CompilerInstance::createDiagnostics(*llvm::vfs::getRealFileSystem(), driver_options, &collector, false);
  if (std::shared_ptr<clang::CompilerInvocation> invocation = clang::createInvocation(arguments, options)) {
    invocation->getFrontendOpts().DisableFree = false;
    invocation->getCodeGenOpts().DisableFree = false;
    invocation->getDiagnosticOpts().ShowCarets = false;
    invocation->getPreprocessorOpts().addRemappedFile(path,
                                                      llvm::MemoryBuffer::getMemBufferCopy(source, path).release());
    clang::CompilerInstance compiler(std::move(invocation));
    compiler.createVirtualFileSystem(llvm::vfs::getRealFileSystem(), &collector);
    compiler.createDiagnostics(&collector, false);
    const auto headers = std::make_shared<clang::DependencyCollector>();
    compiler.addDependencyCollector(headers);
    compiler.ExecuteAction(action);
    llvm::append_range(context.dependencies, headers->getDependencies());
  }
  if (action.module == nullptr && collector.all.empty())
    throw Error(Location{path}, "Clang could not compile this file");
  if (action.module == nullptr) throw Error(std::move(collector.all));
  for (Diagnostic& warning : collector.all) context.diagnostics.add(std::move(warning));
}

} // namespace

Unit read_cuda(const std::string& path, FrontendContext& context) {
  GenerateAction action(context.llvm);
  run_clang(path, action, context);
  Unit unit = unit_from_ir(std::move(action.module), path, language::cuda);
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
