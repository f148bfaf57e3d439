#include "frontends/cuda/clang.hpp"

#include "abi/support/installation.hpp"
#include "frontends/context/observations.hpp"
#include "frontends/cuda/ast_types.hpp"
#include "frontends/ir/target.hpp"

#include <clang/AST/Decl.h>
#include <clang/Basic/Cuda.h>
#include <clang/Driver/CreateInvocationFromArgs.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/Utils.h>
#include <clang/Lex/Preprocessor.h>
#include <clang/Lex/PreprocessorOptions.h>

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

class ClockObserver : public clang::PPCallbacks {
  void MacroExpands(const clang::Token& name, const clang::MacroDefinition& /*definition*/,
                    clang::SourceRange /*range*/, const clang::MacroArgs* /*arguments*/) override {
    if (llvm::is_contained({"__DATE__", "__TIME__", "__TIMESTAMP__"}, name.getIdentifierInfo()->getName()))
      observe_unrepeatable();
  }
};

class HeaderCollector : public clang::DependencyCollector {
  void attachToPreprocessor(clang::Preprocessor& preprocessor) override {
    DependencyCollector::attachToPreprocessor(preprocessor);
    preprocessor.addPPCallbacks(std::make_unique<ClockObserver>());
  }
};

/// Clang takes a release that it does not know for one from before 9.2, and can then compile no `<<<>>>`.
std::string known_release(const Toolkit& toolkit) {
  const bool is_known = clang::CudaStringToVersion(toolkit.release) != clang::CudaVersion::UNKNOWN;
  return is_known ? toolkit.release : clang::CudaVersionToString(clang::CudaVersion::PARTIALLY_SUPPORTED);
}

std::vector<std::string> command_line(const std::string& path, const std::vector<std::string>& flags,
                                      const FrontendContext& context, Side side) {
  std::vector<std::string> command = {
      // The driver tells its mode from this name. No such program is run.
      installation_prefix() / "bin/clang++", "--no-default-config", "-resource-dir",
      installation_prefix() / "lib/ferrule/clang", "-x", "cuda", "-std=c++20", "-c", "-emit-llvm", "-nocudalib",
      "--cuda-path=" + context.toolkit.root.string(), "--cuda-feature=" + ptx_feature(context.toolkit.ptx_version),
      "-Xclang", "-target-sdk-version=" + known_release(context.toolkit), "-Wno-unknown-cuda-version",
      "-Wno-return-type-c-linkage",
      // No pass runs, but at -O0 Clang would mark everything as not to be inlined.
      "-O2", "-fdebug-compilation-dir=.", "-cuid=" + path, "-fno-discard-value-names",
      // The code that is checked must be the code that runs, so the optimiser gets no licence from undefined behaviour.
      "-fno-strict-overflow", "-fno-strict-aliasing", "-fno-finite-loops", "-fno-strict-return",
      "-ffp-contract=fast-honor-pragmas", "-D__FERRULE__", "-isystem", installation_prefix() / "include"};
  // A wheel has the standard headers, for a machine without a compiler.
  if (const auto sysroot = installation_prefix() / "lib/ferrule/sysroot";
      exists(sysroot) && !std::filesystem::exists("/usr/include/c++"))
    command.push_back("--sysroot=" + sysroot.string());
  if (side == Side::Device)
    command.insert(command.end(), {"--cuda-device-only", "-fgpu-rdc", "-gline-directives-only"});
  else
    command.insert(command.end(), {"--cuda-host-only", "-fPIC"});
  llvm::append_range(command, clang_architecture_flags(context.architecture, side == Side::Device));
  llvm::append_range(command, flags);
  for (const std::string& folder : context.options.include_folders) command.push_back("-I" + folder);
  command.insert(command.end(), {"--", path});
  return command;
}

} // namespace

std::unique_ptr<llvm::Module> ClangAction::compile(const std::string& path, const std::string& text,
                                                   const std::vector<std::string>& flags) {
  const std::string source = text + epilogue();
  const std::vector<std::string> command = command_line(path, flags, context_, side_);
  const auto arguments =
      llvm::to_vector(llvm::map_range(command, [](const std::string& word) { return word.c_str(); }));
  DiagnosticCollector collector;
  clang::DiagnosticOptions driver_options;
  driver_options.IgnoreWarnings = true;
  clang::CreateInvocationOptions options;
  options.VFS = observed_file_system();
  options.Diags = clang::CompilerInstance::createDiagnostics(*options.VFS, driver_options, &collector, false);
  if (std::shared_ptr<clang::CompilerInvocation> invocation = clang::createInvocation(arguments, options)) {
    invocation->getFrontendOpts().DisableFree = false;
    invocation->getCodeGenOpts().DisableFree = false;
    invocation->getDiagnosticOpts().ShowCarets = false;
    invocation->getPreprocessorOpts().addRemappedFile(path,
                                                      llvm::MemoryBuffer::getMemBufferCopy(source, path).release());
    configure(*invocation);
    clang::CompilerInstance compiler(std::move(invocation));
    compiler.createVirtualFileSystem(options.VFS, &collector);
    compiler.createDiagnostics(&collector, false);
    const auto headers = std::make_shared<HeaderCollector>();
    compiler.addDependencyCollector(headers);
    compiler.ExecuteAction(*this);
    llvm::append_range(context_.dependencies, headers->getDependencies());
  }
  if (module_ == nullptr && collector.all.empty()) throw Error(Location{path}, "Clang could not compile this file");
  if (module_ == nullptr) throw Error(std::move(collector.all));
  for (Diagnostic& warning : collector.all) context_.diagnostics.add(std::move(warning));
  return std::move(module_);
}

std::unique_ptr<clang::ASTConsumer> ClangAction::CreateASTConsumer(clang::CompilerInstance& compiler,
                                                                   llvm::StringRef file) {
  std::unique_ptr<clang::CodeGenerator> generator(clang::CreateLLVMCodeGen(
      compiler.getDiagnostics(), file, compiler.getVirtualFileSystemPtr(), compiler.getHeaderSearchOpts(),
      compiler.getPreprocessorOpts(), compiler.getCodeGenOpts(), context_.llvm));
  generator_ = generator.get();
  return generator;
}

void ClangAction::EndSourceFileAction() {
  const clang::DiagnosticsEngine& diagnostics = getCompilerInstance().getDiagnostics();
  if (diagnostics.hasErrorOccurred() || generator_->GetModule() == nullptr) return;
  describe(*generator_->GetModule());
  if (!diagnostics.hasErrorOccurred()) module_ = generator_->ReleaseModule();
}

const clang::FunctionDecl* ClangAction::declaration_of(const llvm::Function& function) const {
  return llvm::dyn_cast_or_null<clang::FunctionDecl>(generator_->GetDeclForMangledName(function.getName()));
}

} // namespace ferrule
