#include "frontends/cuda/dialect.hpp"

#include "abi/support/installation.hpp"
#include "abi/support/text.hpp"

#include <clang/Lex/HeaderSearchOptions.h>
#include <clang/Lex/Preprocessor.h>
#include <clang/Lex/PreprocessorOptions.h>
#include <llvm/ADT/StringExtras.h>

namespace ferrule {
namespace {

using namespace clang;

/// User code tests __NVCC__ to learn that it is compiled as CUDA, and may hold no kernel otherwise. The toolkit's
/// headers test it to choose built-in functions, and have a branch for Clang. So it is defined only in user code.
class NvccMacro : public PPCallbacks {
public:
  NvccMacro(Preprocessor& preprocessor, const Toolkit& toolkit) : preprocessor_(preprocessor), toolkit_(toolkit) {}

  void FileChanged(SourceLocation place, FileChangeReason /*reason*/, SrcMgr::CharacteristicKind /*kind*/,
                   FileID /*previous*/) override {
    IdentifierInfo* name = preprocessor_.getIdentifierInfo("__NVCC__");
    if (macro_ == nullptr) macro_ = preprocessor_.getMacroInfo(name);
    const bool hides = is_in_compilers_header(place, preprocessor_.getSourceManager(), toolkit_);
    if (macro_ == nullptr || hides != name->hasMacroDefinition()) return;
    if (hides)
      preprocessor_.appendMacroDirective(name,
                                         new (preprocessor_.getPreprocessorAllocator()) UndefMacroDirective(place));
    else
      preprocessor_.appendDefMacroDirective(name, macro_, place);
  }

private:
  Preprocessor& preprocessor_;
  const Toolkit& toolkit_;
  MacroInfo* macro_ = nullptr;
};

/// In assembly with operands, nvcc takes %laneid for %%laneid. This doubles the sign in the string's token, on its way
/// to the parser. In assembly without operands Clang keeps both signs, and `undouble_percent_signs` removes one.
class AssemblyEscaper {
public:
  explicit AssemblyEscaper(Preprocessor& preprocessor) : preprocessor_(preprocessor) {}

  void operator()(const Token& token) {
    if (token.is(tok::kw_asm)) in_template_ = true;
    if (token.isOneOf(tok::colon, tok::coloncolon, tok::r_paren)) in_template_ = false;
    if (!in_template_ || !token.is(tok::string_literal)) return;
    const std::string spelling = preprocessor_.getSpelling(token);
    std::string escaped;
    for (llvm::StringRef rest = spelling; !rest.empty();) {
      if (rest.size() > 2 && rest[0] == '%' && is_letter(rest[1]) && !llvm::isDigit(rest[2])) escaped += '%';
      const std::size_t length = rest.starts_with("%%") ? 2 : 1;
      escaped += rest.take_front(length);
      rest = rest.drop_front(length);
    }
    if (escaped == spelling) return;
    auto& own = const_cast<Token&>(token);
    own.clearFlag(Token::NeedsCleaning);
    preprocessor_.CreateString(escaped, own, token.getLocation(), token.getLocation());
  }

private:
  static bool is_letter(char letter) { return llvm::isAlpha(letter) || letter == '_'; }

  Preprocessor& preprocessor_;
  bool in_template_ = false;
};

/// GCC's own folder of headers, which has omp.h. Clang finds the same GCC for the C++ library.
void add_gcc_headers(HeaderSearchOptions& search) {
  for (const HeaderSearchOptions::Entry& entry : search.UserEntries)
    if (const auto [folder, rest] = llvm::StringRef(entry.Path).rsplit("/include/c++/");
        !rest.empty() && folder.contains("/gcc/"))
      return search.AddPath(folder.rtrim("./").str() + "/include", frontend::After, false, true);
}

} // namespace

std::vector<std::string> dialect_flags(const CudaOptions& options, const FrontendContext& context) {
  const auto [major, minor] = llvm::StringRef(context.toolkit.release).split('.');
  const int architecture = context.architecture.number * 10;
  std::vector<std::string> flags = {
      "-std=" + (options.standard.empty() ? "c++20" : options.standard),
      // Warnings are left to the project's own build. Some of nvcc's warnings would be errors in Clang.
      "-Wno-everything", "-Werror=non-pod-varargs", "-ftemplate-depth=2048", "-fconstexpr-steps=100000000",
      "-D__NVCC__", "-D__CUDACC_VER_MAJOR__=" + major.str(), "-D__CUDACC_VER_MINOR__=" + minor.str(),
      "-D__CUDACC_VER_BUILD__=0", "-D__CUDA_API_VER_MAJOR__=" + major.str(), "-D__CUDA_API_VER_MINOR__=" + minor.str(),
      concat("-D__CUDA_ARCH_LIST__=", architecture), "-D__CUDACC_EXTENDED_LAMBDA__", "-D__CUDACC_RELAXED_CONSTEXPR__",
      "-D__CUDACC_DEVICE_ATOMIC_BUILTINS__"};
  if (!options.contracts) flags.emplace_back("-ffp-contract=off");
  llvm::append_range(flags, options.preprocessor);
  // Clang would prefer another toolkit's headers in /usr/local/include.
  llvm::append_values(flags, "-isystem", context.toolkit.root / "include", "-isystem",
                      context.toolkit.root / "include/cccl", "-isystem",
                      installation_prefix() / "lib/ferrule/clang/prelude");
  return flags;
}

void adopt_dialect(CompilerInvocation& invocation) {
  // The prelude includes Clang's wrapper of the toolkit's headers itself, in order to patch it.
  llvm::replace(invocation.getPreprocessorOpts().Includes, std::string("__clang_cuda_runtime_wrapper.h"),
                std::string("ferrule_prelude.h"));
  add_gcc_headers(invocation.getHeaderSearchOpts());
}

bool is_in_compilers_header(SourceLocation place, const SourceManager& sources, const Toolkit& toolkit) {
  if (!sources.isInSystemHeader(place)) return false;
  const llvm::StringRef file = sources.getFilename(sources.getFileLoc(place));
  if (file.empty() || file.starts_with("/usr/include/") || file.contains("/lib/gcc/") ||
      file.contains("/lib/ferrule/clang/"))
    return true;
  // A build may reach the toolkit through a different symbolic link.
  std::error_code ignored;
  const std::string headers = std::filesystem::canonical(toolkit.root / "include", ignored) / "";
  return std::filesystem::canonical(file.str(), ignored).string().starts_with(headers);
}

void adopt_dialect(Preprocessor& preprocessor, const Toolkit& toolkit) {
  preprocessor.addPPCallbacks(std::make_unique<NvccMacro>(preprocessor, toolkit));
  preprocessor.setTokenWatcher(AssemblyEscaper(preprocessor));
}

} // namespace ferrule
