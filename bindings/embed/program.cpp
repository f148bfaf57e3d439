#include "bindings/embed/program.hpp"

#include "abi/support/files.hpp"
#include "abi/support/installation.hpp"
#include "abi/support/text.hpp"
#include "bindings/embed/object.hpp"
#include "frontends/simt/host.hpp"
#include "linker/program/crash_recovery.hpp"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Linker/Linker.h>
#include <llvm/Support/Program.h>

namespace ferrule {
namespace {

namespace fs = std::filesystem;

bool is_safe_source(llvm::StringRef path) { return path.ends_with_insensitive(".simt.cpp"); }

/// $CXX may hold flags, or start with a launcher such as ccache.
std::vector<std::string> host_compiler() {
  const char* chosen = std::getenv("CXX");
  llvm::SmallVector<llvm::StringRef> words;
  llvm::SplitString(chosen != nullptr ? chosen : "", words);
  if (words.empty()) words.push_back("c++");
  const auto program = llvm::sys::findProgramByName(words.front());
  if (!program) throw EnvironmentError(concat("cannot find ", quote(words.front()), "; set CXX to a C++ compiler"));
  std::vector<std::string> command(words.begin(), words.end());
  command.front() = *program;
  return command;
}

std::string compile_host_side(const LinkOptions& options, const Module& module, LinkReport& report) {
  llvm::LLVMContext llvm;
  Diagnostics diagnostics;
  forward_diagnostics(llvm, diagnostics);
  const Toolkit toolkit = Toolkit::find();
  const SourceOptions sources{options.include_folders, options.definitions};
  const ContractFiles no_contracts;
  FrontendContext context{llvm, options.architectures.front(), toolkit, sources, no_contracts, diagnostics};
  llvm::Module host("program", llvm);
  for (const std::string& path : llvm::make_filter_range(options.inputs, is_safe_source))
    diagnostics.attempt([&] { llvm::Linker::linkModules(host, simt::read_host_side(path, module, context)); });
  diagnostics.throw_if_errors();
  simt::drop_unused_stubs(host);
  embed(host, encode_loadable(module), "ferrule_module_of_program");
  std::string object = compile_for_host(host);
  diagnostics.throw_if_errors();
  report.add(diagnostics.all(), context.dependencies);
  return object;
}

std::vector<Note> quote_output(std::string_view output) {
  std::vector<Note> notes;
  for (const std::string_view line : split(output, '\n'))
    if (!line.empty()) notes.push_back({{}, std::string(line)});
  return notes;
}

} // namespace

bool is_host_input(std::string_view path) {
  const llvm::StringRef name = path;
  return !is_safe_source(name) && !name.ends_with_insensitive(".tile.cpp") &&
         llvm::is_contained({".cpp", ".cc", ".cxx", ".o", ".a", ".so"}, fs::path(path).extension());
}

std::string build_program(const LinkOptions& options, const Module& module,
                          const std::vector<std::string>& host_arguments, LinkReport& report) {
  std::vector<std::string> command = host_compiler();
  const TemporaryFolder folder;
  const fs::path prefix = installation_prefix();
  const fs::path object = folder.path() / "host.o";
  const fs::path program = folder.path() / "program";
  write_file(object, compile_host_side(options, module, report));

  command.insert(command.end(), {"-std=c++20", "-O2", "-isystem", prefix / "include", "-o", program, object});
  for (const std::string& include_folder : options.include_folders) command.push_back("-I" + include_folder);
  for (const std::string& definition : options.definitions) command.push_back("-D" + definition);
  llvm::append_range(command, host_arguments);
  // The run path is only for the CPU device.
  command.insert(command.end(), {prefix / "lib/libferrule.a", "-ldl", "-pthread", "-Xlinker", "-rpath", "-Xlinker",
                                 prefix / "lib/ferrule"});
  const ProgramResult result = run_program(command);
  if (result.status != 0) {
    std::vector<Note> notes = quote_output(result.output);
    if (result.output.find("undefined") != std::string::npos)
      notes.push_back(
          {{}, "a program needs main(), and other files see a function of a .simt.cpp only if it is __host__"});
    throw Error("the host's compiler cannot make the program", std::move(notes));
  }
  if (!result.output.empty())
    report.warnings.push_back({Severity::Warning, {}, "from the host's compiler", quote_output(result.output)});
  return read_file(program);
}

} // namespace ferrule
