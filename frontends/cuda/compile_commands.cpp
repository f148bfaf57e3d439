#include "frontends/cuda/compile_commands.hpp"

#include "abi/support/files.hpp"
#include "abi/support/text.hpp"
#include "frontends/context/observations.hpp"

#include <clang/Tooling/JSONCompilationDatabase.h>
#include <llvm/Support/JSON.h>

namespace ferrule {
namespace {

namespace fs = std::filesystem;

constexpr const char* database_name = "compile_commands.json";

/// The database that --compile-commands names, or else those that clangd would find, nearest first.
std::vector<fs::path> find_databases(const fs::path& source, const std::string& named) {
  if (named == "none") return {};
  const auto status = [](const fs::path& path) {
    observe(Query::Kind, path);
    std::error_code ignored;
    return fs::status(path, ignored);
  };
  if (!named.empty()) return {fs::is_directory(status(named)) ? fs::path(named) / database_name : fs::path(named)};
  std::vector<fs::path> found;
  for (fs::path folder = source; folder != folder.root_path();) {
    folder = folder.parent_path();
    for (const fs::path& path : {folder / database_name, folder / "build" / database_name})
      if (fs::is_regular_file(status(path))) found.push_back(path);
  }
  return found;
}

std::optional<clang::tooling::CompileCommand> find_entry(const fs::path& database, const fs::path& source) {
  observe(Query::Contents, database);
  const std::string text = read_text_file(database);
  const auto refuse = [&](const std::string& problem) {
    return Error(Location{database}, "this is not a compilation database: " + problem,
                 {{{}, "--compile-commands names another, or 'none'"}});
  };
  // Clang reads it as YAML, and would print its complaints.
  if (auto json = llvm::json::parse(text); !json) throw refuse(llvm::toString(json.takeError()));
  std::string problem;
  const auto entries = clang::tooling::JSONCompilationDatabase::loadFromBuffer(
      text, problem, clang::tooling::JSONCommandLineSyntax::Gnu);
  if (entries == nullptr) throw refuse(problem);
  for (clang::tooling::CompileCommand& entry : entries->getAllCompileCommands()) {
    entry.Directory = database.parent_path() / entry.Directory;
    if (std::error_code missing; fs::equivalent(fs::path(entry.Directory) / entry.Filename, source, missing))
      return std::move(entry);
  }
  return std::nullopt;
}

bool read_entry(CudaOptions& options, const std::string& path, FrontendContext& context) {
  const fs::path source = fs::absolute(path).lexically_normal();
  for (const fs::path& database : find_databases(source, context.options.compile_commands)) {
    context.dependencies.push_back(database);
    const auto entry = find_entry(database, source);
    if (!entry) continue;
    try {
      options.read(entry->CommandLine, entry->Directory);
    } catch (const Error& error) {
      throw Error(Location{database}, concat("in the entry for ", quote(path), ": ", error.what()));
    }
    context.remarks.push_back(concat(quote(path), " takes its flags from ", quote(database.string())));
    return true;
  }
  return false;
}

} // namespace

CudaOptions options_for(const std::string& path, FrontendContext& context) {
  const SourceOptions& given = context.options;
  CudaOptions options;
  if (!read_entry(options, path, context) && !given.compile_commands.empty() && given.compile_commands != "none")
    context.diagnostics.add(
        {Severity::Warning, {path}, concat(quote(given.compile_commands), " has no entry for this file")});
  // The first folder that has a header wins, and the last definition of a macro.
  for (const std::string& folder : llvm::reverse(given.include_folders))
    options.preprocessor.insert(options.preprocessor.begin(), {"-I", folder});
  for (const std::string& definition : given.definitions) llvm::append_values(options.preprocessor, "-D", definition);
  options.read(given.nvcc_flags);
  return options;
}

} // namespace ferrule
