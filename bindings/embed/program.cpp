#include "bindings/embed/program.hpp"

#include "bindings/embed/host_compiler.hpp"
#include "bindings/embed/object.hpp"
#include "frontends/simt/host.hpp"
#include "linker/program/crash_recovery.hpp"

#include <llvm/Linker/Linker.h>

namespace ferrule {
namespace {

namespace fs = std::filesystem;

bool is_safe_source(llvm::StringRef path) { return path.ends_with_insensitive(".simt.cpp"); }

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

} // namespace

bool is_host_input(std::string_view path) {
  const llvm::StringRef name = path;
  return !is_safe_source(name) && !name.ends_with_insensitive(".tile.cpp") &&
         llvm::is_contained({".cpp", ".cc", ".cxx", ".o", ".a", ".so"}, fs::path(path).extension());
}

std::string build_program(const LinkOptions& options, const Module& module,
                          const std::vector<std::string>& host_arguments, LinkReport& report) {
  std::vector<std::string> arguments = host_arguments;
  for (const std::string& include_folder : options.include_folders) arguments.push_back("-I" + include_folder);
  for (const std::string& definition : options.definitions) arguments.push_back("-D" + definition);
  return link_for_host(compile_host_side(options, module, report), arguments, "program", report);
}

} // namespace ferrule
