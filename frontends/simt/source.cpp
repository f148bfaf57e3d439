// The user's functions need no marks, so each is declared for both sides, and compiled only for the side that uses it.
// Clang does just that for inline functions: it reports what is wrong for a side only once that side calls them.
#include "frontends/simt/source.hpp"

#include "abi/support/files.hpp"
#include "abi/support/installation.hpp"
#include "abi/support/text.hpp"
#include "frontends/simt/library.hpp"

#include <clang/Basic/TargetInfo.h>
#include <clang/Frontend/CompilerInstance.h>
#include <clang/Frontend/MultiplexConsumer.h>
#include <clang/Sema/Sema.h>
#include <clang/Sema/SemaCUDA.h>
#include <llvm/ADT/ScopeExit.h>

namespace ferrule::simt {

using namespace clang;

namespace {

std::filesystem::path header_folder() { return installation_prefix() / "lib/ferrule/include"; }

/// Notes which files are the library's, and declares the functions of the user's files for both sides.
class FileWatcher : public PPCallbacks {
public:
  FileWatcher(CompilerInstance& compiler, llvm::DenseSet<FileID>& library) : compiler_(compiler), library_(library) {}

  void FileChanged(SourceLocation location, FileChangeReason /*reason*/, SrcMgr::CharacteristicKind kind,
                   FileID /*previous*/) override {
    const SourceManager& sources = compiler_.getSourceManager();
    const FileID file = sources.getFileID(sources.getExpansionLoc(location));
    // The predefined text includes the library, and nothing else.
    const bool is_file = sources.getFileEntryRefForID(file).has_value();
    if (is_file && file != sources.getMainFileID() && !is_past_library_) library_.insert(file);
    is_past_library_ |= !is_file && !library_.empty();
    const bool is_users = is_past_library_ && kind == SrcMgr::C_User;
    if (is_users == std::exchange(is_forcing_, is_users)) return;
    if (is_users)
      compiler_.getSema().CUDA().PushForceHostDevice();
    else
      compiler_.getSema().CUDA().PopForceHostDevice();
  }

private:
  CompilerInstance& compiler_;
  llvm::DenseSet<FileID>& library_;
  bool is_past_library_ = false;
  bool is_forcing_ = false;
};

template <class Mark> bool is_written(const FunctionDecl& function) {
  return llvm::any_of(function.redecls(), [](const FunctionDecl* declaration) {
    return llvm::any_of(declaration->specific_attrs<Mark>(), [](const Mark* mark) { return !mark->isImplicit(); });
  });
}

bool is_only_for_host(const FunctionDecl& function) {
  return is_written<CUDAHostAttr>(function) && !is_written<CUDADeviceAttr>(function);
}

bool is_compiled_on_demand(const Decl& declaration, Side side) {
  const auto* function = dyn_cast<FunctionDecl>(&declaration);
  return function != nullptr && !function->isInlined() && function->hasAttr<CUDAHostAttr>() &&
         function->hasAttr<CUDADeviceAttr>() && !is_root(*function, side);
}

/// A function cannot be made inline between its heading and its body. So until the file is parsed, Clang is told that
/// there is a copy elsewhere, which has the same effect.
class CopiesElsewhere : public ExternalASTSource {
public:
  explicit CopiesElsewhere(Side side) : side_(side) {}

  bool is_parsing = true;

  ExtKind hasExternalDefinitions(const Decl* declaration) override {
    return is_parsing && is_compiled_on_demand(*declaration, side_) ? EK_Always : EK_ReplyHazy;
  }

private:
  Side side_;
};

void for_each_function(Decl& declaration, llvm::function_ref<void(FunctionDecl&)> visit) {
  if (isa<NamespaceDecl, LinkageSpecDecl>(declaration))
    for (Decl* inner : cast<DeclContext>(declaration).decls()) for_each_function(*inner, visit);
  if (FunctionDecl* function = declaration.getAsFunction()) visit(*function);
}

/// Holds the declarations back from the code generator until `examine` has seen all of them, and changed some.
class LateGenerator : public MultiplexConsumer {
public:
  using Examine = std::function<void(ASTContext&, llvm::ArrayRef<Decl*>)>;

  LateGenerator(std::unique_ptr<ASTConsumer> generator, Side side, Examine examine)
      : MultiplexConsumer(std::move(generator)), side_(side), examine_(std::move(examine)) {}

  void Initialize(ASTContext& ast) override {
    ast.setExternalSource(copies_);
    MultiplexConsumer::Initialize(ast);
  }

  bool HandleTopLevelDecl(DeclGroupRef group) override {
    // A kernel is declared for both sides along with the rest, and like that its template cannot be instantiated.
    for (Decl* declaration : group)
      for_each_function(*declaration, [](FunctionDecl& function) {
        if (function.hasAttr<CUDAGlobalAttr>()) function.dropAttrs<CUDAHostAttr, CUDADeviceAttr>();
      });
    llvm::append_range(declarations_, group);
    return true;
  }
  void HandleInlineFunctionDefinition(FunctionDecl* function) override { declarations_.push_back(function); }
  /// The device gets one where it uses it.
  void HandleVTable(CXXRecordDecl* record) override {
    if (side_ == Side::Host) MultiplexConsumer::HandleVTable(record);
  }

  void HandleTranslationUnit(ASTContext& ast) override {
    copies_->is_parsing = false;
    if (!ast.getDiagnostics().hasErrorOccurred()) examine_(ast, declarations_);
    if (ast.getDiagnostics().hasErrorOccurred()) return;
    for (Decl* declaration : declarations_)
      for_each_function(*declaration, [&](FunctionDecl& function) {
        if (function.doesThisDeclarationHaveABody() && is_compiled_on_demand(function, side_))
          for (FunctionDecl* each : function.redecls()) each->setImplicitlyInline();
      });
    for (Decl* declaration : declarations_) MultiplexConsumer::HandleTopLevelDecl(DeclGroupRef(declaration));
    MultiplexConsumer::HandleTranslationUnit(ast);
  }

private:
  Side side_;
  Examine examine_;
  llvm::IntrusiveRefCntPtr<CopiesElsewhere> copies_ = llvm::makeIntrusiveRefCnt<CopiesElsewhere>(side_);
  std::vector<Decl*> declarations_;
};

/// The tile library refuses by its assertions. An error inside it is moved to the user's line that led there, and what
/// then goes wrong further down is dropped.
std::vector<Diagnostic> blame_user(std::vector<Diagnostic> diagnostics) {
  const auto is_librarys = [folder = header_folder().string()](const Location& place) {
    return place.file.starts_with(folder);
  };
  std::vector<Diagnostic> kept;
  for (bool has_blamed = false; Diagnostic& diagnostic : diagnostics) {
    const bool is_inside = is_librarys(diagnostic.location);
    if (has_blamed && (is_inside || (diagnostic.location.file == kept.back().location.file &&
                                     diagnostic.location.line == kept.back().location.line)))
      continue;
    if (is_inside) {
      has_blamed = true;
      if (llvm::StringRef text = diagnostic.headline; text.consume_front("static assertion failed"))
        diagnostic.headline = (text.consume_front(": ") ? text : text.rsplit("': ").second).str();
      std::erase_if(diagnostic.notes, [&](const Note& note) { return is_librarys(note.location); });
      if (!diagnostic.notes.empty()) {
        diagnostic.location = diagnostic.notes.front().location;
        diagnostic.notes.erase(diagnostic.notes.begin());
      }
    }
    kept.push_back(std::move(diagnostic));
  }
  return kept;
}

} // namespace

bool is_root(const FunctionDecl& function, Side side) {
  if (function.hasAttr<CUDAGlobalAttr>()) return true;
  if (side == Side::Host) return function.isMain() || is_written<CUDAHostAttr>(function);
  return find_mark(function, "device") != nullptr ||
         (function.isExternC() && !function.isInlined() && function.hasAttr<CUDADeviceAttr>() &&
          !is_only_for_host(function));
}

std::unique_ptr<llvm::Module> SourceAction::compile_source(const std::string& path, const Dialect& dialect) {
  preamble_ = concat(dialect.is_tile ? "#define FERRULE_TILE\n" : "", "#include \"",
                     (header_folder() / dialect.header).string(), "\"\n");
  const std::vector<std::string> flags = {
      "-nocudainc", "-isystem", header_folder(), "-ftrivial-auto-var-init=zero", "-Xclang", "-disable-lifetime-markers",
      // Inlining spends much of its time on making names unique.
      "-fdiscard-value-names",
      // The end of a function that must return a value is then marked, and becomes a fault.
      "-fstrict-return",
      // These are harmless once compiled, but are never what was meant.
      "-Werror=return-type", "-Werror=uninitialized", "-Werror=array-bounds", "-Werror=division-by-zero",
      "-Werror=shift-count-overflow", "-Werror=shift-count-negative",
      // A fault in the library's templates must lead back to the user's line.
      "-ftemplate-backtrace-limit=0",
      // The checker says these better.
      "-Wno-return-type-c-linkage", "-Wno-return-stack-address", "-Wno-dangling", "-Wno-format"};
  const llvm::scope_exit keep_names([&] { context().llvm.setDiscardValueNames(false); });
  try {
    return compile(path, read_text_file(path), flags);
  } catch (const Error& error) {
    if (!dialect.is_tile) throw;
    throw Error(blame_user(error.diagnostics()));
  }
}

bool SourceAction::BeginSourceFileAction(CompilerInstance& compiler) {
  // The macros of the command line come after the library, so that they cannot change it.
  std::string text = preamble_;
  for (const llvm::StringRef definition : context().options.definitions) {
    const auto [name, value] = definition.split('\n').first.split('=');
    text += concat("#define ", name.str(), ' ', definition.contains('=') ? value.str() : "1", "\n\n");
  }
  Preprocessor& preprocessor = compiler.getPreprocessor();
  preprocessor.setPredefines(preprocessor.getPredefines() + text);
  preprocessor.addPPCallbacks(std::make_unique<FileWatcher>(compiler, library_files_));
  // A launch from the host then has the form that <ferrule/host.hpp> serves.
  compiler.getTarget().getTargetOpts().SDKVersion = {};
  return ClangAction::BeginSourceFileAction(compiler);
}

std::unique_ptr<ASTConsumer> SourceAction::CreateASTConsumer(CompilerInstance& compiler, llvm::StringRef file) {
  return std::make_unique<LateGenerator>(ClangAction::CreateASTConsumer(compiler, file), side(),
                                         [this](ASTContext& ast, llvm::ArrayRef<Decl*> all) { examine(ast, all); });
}

} // namespace ferrule::simt
