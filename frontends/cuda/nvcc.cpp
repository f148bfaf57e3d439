#include "frontends/cuda/nvcc.hpp"

#include "abi/support/files.hpp"
#include "abi/support/installation.hpp"
#include "abi/support/text.hpp"
#include "frontends/context/observations.hpp"
#include "frontends/cuda/instantiation.hpp"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/Regex.h>
#include <llvm/Support/xxhash.h>

namespace ferrule {
namespace {

namespace fs = std::filesystem;

fs::path nvcc_of(const Toolkit& toolkit) { return toolkit.root / "bin/nvcc"; }

/// nvcc hands its arguments to a shell. So whatever the user wrote reaches the preprocessor in a response file.
std::string write_response_file(const std::string& path, const CudaOptions& options) {
  // -H lists the headers that are read. nvcc's own -include would come after the user's.
  std::vector<std::string> words = {"-H", "-include", "cuda_runtime.h", "-iquote",
                                    fs::path(path).has_parent_path() ? fs::path(path).parent_path() : "."};
  llvm::append_range(words, options.preprocessor);
  llvm::append_values(words, "-isystem", installation_prefix() / "include");
  std::string text;
  for (const std::string& word : words) {
    for (const char letter : word) text += llvm::isAlnum(letter) ? std::string{letter} : std::string{'\\', letter};
    text += '\n';
  }
  return text;
}

std::vector<std::string> flags_for(const CudaOptions& options, Architecture architecture) {
  const auto flag = [](const char* name, bool value) { return concat(name, value ? "=true" : "=false"); };
  std::vector<std::string> flags = {"-ptx", "-arch=compute_" + to_string(architecture).substr(3), "-rdc=true",
                                    "-lineinfo", "-w", "--extended-lambda", "--expt-relaxed-constexpr",
                                    "-allow-unsupported-compiler", "-D__FERRULE__",
                                    // As under Clang. Libraries would take it to mean that a kernel can launch another.
                                    "-U__CUDACC_RDC__"};
  if (options.uses_fast_math) flags.emplace_back("--use_fast_math");
  llvm::append_values(flags, flag("-ftz", options.floats().flushes), flag("-fmad", options.contracts),
                      flag("-prec-div", options.floats().division == FloatModes::Division::Ieee),
                      flag("-prec-sqrt", !options.floats().approximates_roots));
  return flags;
}

/// Its own front end writes "FILE(LINE): error: TEXT", and the preprocessor "FILE:LINE:COLUMN: fatal error: TEXT".
std::vector<Diagnostic> parse_errors(llvm::StringRef output, const std::string& path) {
  static const llvm::Regex located(R"(^(.+)(\(([0-9]+)\)|:([0-9]+):[0-9]+): [a-z ]*error[^:]*: (.*)$)");
  std::vector<Diagnostic> errors;
  for (const llvm::StringRef line : llvm::split(output, '\n')) {
    llvm::SmallVector<llvm::StringRef> parts;
    if (!located.match(line, &parts)) continue;
    Location location{parts[1].str()};
    (parts[3].empty() ? parts[4] : parts[3]).getAsInteger(10, location.line);
    errors.push_back({Severity::Error, location, parts[5].str()});
  }
  if (!errors.empty()) return errors;
  // The errors of ptxas, which nvcc runs to check its output, name a temporary file.
  const llvm::StringRef reason = output.contains(", line ") ? output.split(", line ").second.split(" : ").second
                                                            : output.rtrim().substr(output.rtrim().rfind('\n') + 1);
  return {{Severity::Error, {path}, reason.split('\n').first.str()}};
}

/// nvcc tells the private names of different files apart by a tag that it makes from the path, here a temporary one:
/// __nv_static_22__TAG__Z4fillPf. They are respelled as Clang spells them: _Z4fillPf__intern__HASH.
std::string with_stable_names(llvm::StringRef ptx, const std::string& path) {
  constexpr llvm::StringLiteral prefix = "__nv_static_";
  const std::string hash = llvm::formatv("{0:x-16}", llvm::xxh3_64bits(path));
  std::string text;
  for (std::size_t at = 0; (at = ptx.find(prefix)) != llvm::StringRef::npos;) {
    text += ptx.take_front(at);
    const llvm::StringRef whole = ptx.drop_front(at).take_while(
        [](char letter) { return llvm::isAlnum(letter) || letter == '_' || letter == '$'; });
    ptx = ptx.drop_front(at + whole.size());
    llvm::StringRef name = whole.drop_front(prefix.size());
    std::size_t length = 0;
    const bool is_marked = !name.consumeInteger(10, length) && length + 2 < name.size();
    text += is_marked ? concat(name.drop_front(length + 2).str(), "__intern__", hash) : whole.str();
  }
  text += ptx;
  // The tag is in the names of anonymous namespaces too, and there must keep its length.
  for (const llvm::StringRef opening : {"_GLOBAL__N__", "_INTERNAL_"}) {
    for (std::size_t at = 0; (at = text.find(opening, at)) != std::string::npos;) {
      at += opening.size();
      const std::size_t end = text.find("_source_cu_", at);
      if (end == at + 10) text.replace(at, 8, hash, 0, 8);
    }
  }
  return text;
}

/// nvcc makes each path absolute, and a module should not depend on where it was linked.
std::string with_relative_paths(llvm::StringRef ptx) {
  const std::string folder = concat('"', fs::current_path().string(), '/');
  return join(llvm::split(ptx, '\n'), "\n", [&](llvm::StringRef line) {
    const auto [head, rest] = line.split(folder);
    return line.ltrim().starts_with(".file") && !rest.empty() ? concat(head.str(), '"', rest.str()) : line.str();
  });
}

NvccOutput take_addresses(llvm::StringRef ptx) {
  static const llvm::Regex variable(concat("^\\.visible \\.global .* (", address_prefix, "[0-9]+) = (.*);$"));
  NvccOutput output;
  for (const llvm::StringRef line : llvm::split(ptx, '\n')) {
    if (llvm::SmallVector<llvm::StringRef> parts; line.starts_with(".visible .global") && variable.match(line, &parts))
      output.addresses[parts[1].str()] = parts[2];
    else
      output.ptx.append(line).push_back('\n');
  }
  return output;
}

} // namespace

bool has_nvcc(const Toolkit& toolkit) {
  std::error_code ignored;
  observe(Query::Kind, nvcc_of(toolkit));
  return fs::exists(nvcc_of(toolkit), ignored);
}

NvccOutput run_nvcc(const CudaSource& file, const std::string& epilogue, FrontendContext& context) {
  // nvcc does not report where it looked for a header without finding one, so its result cannot be cached.
  observe_unrepeatable();
  const auto& [path, text, options] = file;
  const TemporaryFolder folder;
  const fs::path source = folder.path() / "source.cu";
  const fs::path result = folder.path() / "source.ptx";
  write_file(source, concat(spell_line({path}), text, "\n\n", epilogue));
  write_file(folder.path() / "flags", write_response_file(path, options));

  std::vector<Diagnostic> errors;
  // Without a flag, Ferrule's standard is C++20 and nvcc's C++17. A file may need either.
  for (const std::string& standard : options.standard.empty()
                                         ? std::vector<std::string>{"c++17", "c++20"}
                                         : std::vector{std::min<std::string>(options.standard, "c++20")}) {
    std::vector<std::string> command = {nvcc_of(context.toolkit), source, "-o", result, "-std=" + standard,
                                        // Its own temporary files then go when the folder does.
                                        "--objdir-as-tempdir", "-Xcompiler", "@" + (folder.path() / "flags").string()};
    llvm::append_range(command, flags_for(options, context.architecture));
    const ProgramResult done = run_program(command);
    if (done.status != 0) {
      errors = parse_errors(done.output, path);
      continue;
    }
    for (const llvm::StringRef line : llvm::split(done.output, '\n'))
      if (llvm::StringRef header = line.ltrim('.'); line.starts_with(".") && header.consume_front(" "))
        context.dependencies.push_back(header.str());
    return take_addresses(with_stable_names(with_relative_paths(read_file(result)), path));
  }
  throw Error(std::move(errors));
}

} // namespace ferrule
