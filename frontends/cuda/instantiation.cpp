#include "frontends/cuda/instantiation.hpp"

#include "abi/support/text.hpp"
#include "frontends/cuda/dialect.hpp"

#include <clang/AST/DeclCXX.h>
#include <clang/Basic/SourceManager.h>
#include <llvm/ADT/StringExtras.h>

namespace ferrule {
namespace {

/// "ops::scale<float, 4>(float*, int)"
struct Spelling {
  explicit Spelling(llvm::StringRef text) {
    qualified = text.take_until([](char letter) { return letter == '<' || letter == '('; });
    arguments = text.drop_front(qualified.size()).trim();
    qualified = qualified.trim();
    name = qualified.contains("::") ? qualified.rsplit("::").second : qualified;
    int depth = 0;
    for (std::size_t at = arguments.size(); arguments.ends_with(")") && at-- > 0;) {
      depth += static_cast<int>(arguments[at] == ')') - static_cast<int>(arguments[at] == '(');
      if (depth != 0) continue;
      parameters = arguments.slice(at + 1, arguments.size() - 1);
      arguments = arguments.take_front(at);
      break;
    }
  }

  llvm::StringRef qualified;
  llvm::StringRef name;
  /// With their brackets.
  llvm::StringRef arguments;
  std::optional<llvm::StringRef> parameters;
};

/// For a name and a kind, the namespaces that have such a function, as "::a::b".
using Homes = std::map<std::pair<llvm::StringRef, bool>, std::vector<std::string>>;

void find_homes(const clang::DeclContext& scope, const std::string& path, Homes& homes) {
  for (const clang::Decl* declaration : scope.decls()) {
    if (const auto* space = llvm::dyn_cast<clang::NamespaceDecl>(declaration))
      find_homes(*space,
                 space->isAnonymousNamespace() || space->isInline() ? path : concat(path, "::", space->getName().str()),
                 homes);
    if (const auto* linkage = llvm::dyn_cast<clang::LinkageSpecDecl>(declaration)) find_homes(*linkage, path, homes);
    const clang::FunctionDecl* function = declaration->getAsFunction();
    if (function == nullptr || function->getIdentifier() == nullptr || llvm::isa<clang::CXXMethodDecl>(function) ||
        !(function->hasAttr<clang::CUDAGlobalAttr>() || function->hasAttr<clang::CUDADeviceAttr>()))
      continue;
    // Much of the standard library is constexpr, which makes it device code, but no contract means it.
    if (path == "::std") continue;
    if (const auto wanted = homes.find({function->getName(), function->hasAttr<clang::CUDAGlobalAttr>()});
        wanted != homes.end() && !llvm::is_contained(wanted->second, path))
      wanted->second.push_back(path);
  }
}

/// The names of the user's kernels, each with whether a template has it.
void find_kernels(const clang::DeclContext& scope, const Toolkit& toolkit, std::map<llvm::StringRef, bool>& kernels) {
  const clang::SourceManager& sources = scope.getParentASTContext().getSourceManager();
  for (const clang::Decl* declaration : scope.decls()) {
    if (llvm::isa<clang::NamespaceDecl, clang::LinkageSpecDecl>(declaration))
      find_kernels(*llvm::cast<clang::DeclContext>(declaration), toolkit, kernels);
    const clang::FunctionDecl* function = declaration->getAsFunction();
    if (function != nullptr && function->getIdentifier() != nullptr && function->hasAttr<clang::CUDAGlobalAttr>() &&
        !is_in_compilers_header(function->getLocation(), sources, toolkit))
      kernels[function->getName()] |= function->isTemplated();
  }
}

} // namespace

std::string address_variable(std::size_t number) { return concat(address_prefix, number); }

std::string spell_line(const Location& location) {
  std::string file;
  for (const unsigned char letter : location.file)
    file += llvm::isPrint(letter) && letter != '"' && letter != '\\'
                ? std::string(1, static_cast<char>(letter))
                : concat('\\', letter / 64, letter / 8 % 8, letter % 8);
  return concat("#line ", std::max(location.line, 1U), " \"", file, "\"\n");
}

bool needs_implicit_instantiations(const clang::TranslationUnitDecl& file, std::span<const Contract* const> contracts,
                                   const Toolkit& toolkit) {
  std::map<llvm::StringRef, bool> kernels;
  find_kernels(file, toolkit, kernels);
  bool selects = false;
  for (const Contract* contract : contracts) {
    const std::string name = contract->function_name();
    const Spelling spelling(name);
    const auto kernel = kernels.find(plain_name(spelling.name));
    if (!contract->is_kernel() || kernel == kernels.end()) continue;
    if (kernel->second && spelling.arguments.empty() && !spelling.parameters) return true;
    selects = true;
  }
  return !selects && llvm::is_contained(llvm::make_second_range(kernels), true);
}

std::string write_instantiations(const clang::TranslationUnitDecl& file, std::span<const Contract* const> contracts) {
  Homes homes;
  for (const Contract* contract : contracts) homes[{Spelling(contract->source).name, contract->is_kernel()}];
  if (!contracts.empty()) find_homes(file, "", homes);
  std::string text = "template <class... P> struct FerruleOverload { template <class R> static constexpr auto of(R "
                     "(*f)(P...)) { return f; } };\n";
  for (const auto& [number, contract] : llvm::enumerate(contracts)) {
    const Spelling spelling(contract->source);
    // The linker itself finds a kernel that is not a template, and chooses among its overloads by the contract.
    if (contract->is_kernel() && spelling.arguments.empty() && !spelling.parameters) continue;
    const std::string wanted = concat(spelling.qualified.starts_with("::") ? "" : "::", spelling.qualified.str());
    std::vector<std::string> paths = homes[{spelling.name, contract->is_kernel()}];
    const auto full_name = [&](const std::string& path) { return concat(path, "::", spelling.name.str()); };
    const bool has_exact = llvm::any_of(paths, [&](const std::string& path) { return full_name(path) == wanted; });
    std::erase_if(paths, [&](const std::string& path) {
      return has_exact ? full_name(path) != wanted : !full_name(path).ends_with(wanted);
    });
    if (paths.empty()) continue;
    if (paths.size() > 1)
      throw Error(contract->location, concat(quote(spelling.qualified.str()), " may be ",
                                             join(paths, " or ", full_name), "; name its namespace"));

    std::string address = concat('&', spelling.name.str(), spelling.arguments.str());
    if (spelling.parameters)
      address = contract->is_kernel() ? concat("static_cast<void (*)(", spelling.parameters->str(), ")>(", address, ')')
                                      : concat("FerruleOverload<", spelling.parameters->str(), ">::of(", address, ')');
    // In its own namespace, its arguments can be spelled as its callers spell them.
    const std::string opening = paths.front().empty() ? "extern \"C++\"" : "namespace " + paths.front().substr(2);
    text += concat(spell_line(contract->location), opening, " { extern \"C\" { __device__ auto* ",
                   address_variable(number), " = ", address, "; } }\n");
  }
  return text;
}

} // namespace ferrule
