// `ferrule link`, `compile` and `build`, and the parts of the other commands that need the compiler.
#include "abi/support/installation.hpp"
#include "abi/support/outputs.hpp"
#include "abi/support/text.hpp"
#include "bindings/cli/commands.hpp"
#include "bindings/cli/progress.hpp"
#include "bindings/embed/cpp_names.hpp"
#include "bindings/embed/header.hpp"
#include "bindings/embed/object.hpp"
#include "bindings/embed/program.hpp"
#include "bindings/embed/tvm_ffi_library.hpp"
#include "bindings/runtime/gpus.hpp"
#include "frontends/context/toolkit.hpp"
#include "frontends/cuda/options.hpp"
#include "linker/linker.hpp"

#include <algorithm>
#include <iomanip>
#include <iostream>
#include <set>

namespace ferrule::cli {
namespace {

constexpr Flag depfile_flag = {"--depfile", "FILE", "write the files that were read, as a Makefile rule"};
constexpr Flag architectures_flag = {"--arch", "LIST", "such as sm_80,sm_90a; by default sm_80 and the GPUs present"};
constexpr Flag strict_flag = {"--strict", "", "make every 'trusted' verdict an error"};
constexpr Flag guard_flag = {"--guard", "", "defend each access that is not proved; this is the default"};
constexpr Flag no_guard_flag = {"--no-guard", "", "leave such accesses of foreign code unchecked, and 'trusted'"};
constexpr Flag name_flag = {"--name", "NAME", "the header's namespace; by default the name of its file"};
/// The main output is replaced last, so that a build tool which sees it new finds the others new too.
constexpr std::array output_flags = {"--depfile", "--header", "--object", "--tvm-ffi", "-o"};

/// A GPU that is newer than the toolkit has no code of its own: its driver compiles the baseline's PTX.
std::vector<Architecture> architectures_of_this_machine() {
  std::vector<Architecture> chosen = default_architectures();
  if (chosen.back() == baseline_architecture) return chosen;
  const std::set<Architecture> known = Toolkit::find().architectures();
  std::erase_if(chosen, [&](Architecture gpu) { return gpu > baseline_architecture && !known.contains(gpu); });
  return chosen;
}

std::vector<Architecture> architectures(const CommandLine& line, bool add_present_gpus) {
  std::set<Architecture> chosen;
  CudaOptions nvcc;
  nvcc.read(line.foreign_flags());
  std::vector<std::string> lists = line.all("--arch");
  for (const std::string& name : nvcc.architectures) {
    if (name != "native")
      lists.push_back(name);
    else if (add_present_gpus)
      std::ranges::copy(default_architectures(), std::inserter(chosen, chosen.end()));
  }
  for (const std::string& list : lists) {
    for (const std::string_view name : split(list, ',')) {
      const auto architecture = Architecture::parse(name);
      if (!architecture) line.fail(quote(name) + " is not an architecture such as sm_80 or sm_90a");
      chosen.insert(*architecture);
    }
  }
  if (!chosen.empty()) return {chosen.begin(), chosen.end()};
  return add_present_gpus ? architectures_of_this_machine() : std::vector{baseline_architecture};
}

LinkOptions options_from(const CommandLine& line, bool for_several) {
  LinkOptions options{{}, architectures(line, for_several), line.all("-I"), line.all("-D"), line.has("--strict")};
  options.nvcc_flags = line.foreign_flags();
  if (line.has("--use_fast_math")) options.nvcc_flags.emplace_back("--use_fast_math");
  options.compile_commands = line.one("--compile-commands").value_or("");
  for (const std::string& choice : line.all("--python")) {
    const std::string input = choice.substr(0, choice.rfind('='));
    if (input == choice || std::ranges::count(line.operands(), input) == 0)
      throw EnvironmentError("--python takes INPUT=PROGRAM, for one of the inputs, but is given " + quote(choice));
    options.interpreters[input] = choice.substr(input.size() + 1);
  }
  if (const auto standard = line.one("--std")) options.nvcc_flags.push_back("--std=" + *standard);
  // They are also parsed here, so that a wrong value is refused even if no input is CUDA C++.
  CudaOptions().read(options.nvcc_flags);
  options.uses_cache = !line.has("--no-cache");
  if (line.has("--guard") && line.has("--no-guard")) line.fail("--guard and --no-guard exclude each other");
  options.guards = !line.has("--no-guard");
  for (const std::string& list : line.all("--print-after"))
    for (const std::string_view pass : split(list, ',')) options.print_after.emplace_back(pass);
  options.prints_after_all = line.has("--print-after-all");
  options.query_folder = line.one("--dump-queries").value_or("");
  if (line.has("--dump-queries") && options.query_folder.empty()) line.fail("--dump-queries needs a folder");
  if (line.operands().empty()) line.fail("no input is given");
  if (!for_several && options.architectures.size() != 1) line.fail("this command takes one architecture");
  // Overlapping patterns in a shell name a file twice.
  for (const std::string& input : line.operands())
    if (std::ranges::find(options.inputs, input) == options.inputs.end()) options.inputs.push_back(input);
  return options;
}

std::string output_path(const CommandLine& line) {
  const auto path = line.one("-o");
  if (!path || path->empty()) line.fail("no output is given: add -o FILE");
  std::set<std::filesystem::path> outputs;
  for (const char* flag : output_flags) {
    const auto output = line.one(flag);
    if (!output) continue;
    protect_inputs(line, *output, line.operands());
    std::error_code ignored;
    if (!outputs.insert(std::filesystem::weakly_canonical(std::filesystem::absolute(*output, ignored), ignored))
             .second &&
        !std::filesystem::is_other(*output, ignored))
      line.fail(quote(*output) + " is given for two outputs");
  }
  return *path;
}

/// By default, what the first of the outputs is called before its ending.
std::string embedding_name(const CommandLine& line) {
  if (const auto name = line.one("--name")) {
    if (cpp_identifier(*name) != *name) line.fail(quote(*name) + " cannot be the name of a C++ namespace");
    return *name;
  }
  const std::string file =
      std::filesystem::path(line.one("--header").value_or(line.one("--object").value_or(""))).filename();
  return file.substr(0, file.find('.'));
}

/// One word of a rule, whatever it holds. Unescaped, a ';' would start a recipe.
std::string escape_for_make(const std::string& path) {
  if (path.find_first_of("\n\r") != std::string::npos)
    throw EnvironmentError(concat("a Makefile rule cannot name ", quote(path), ", which has a line break in it"));
  std::string text;
  std::size_t backslashes = 0;
  for (const char letter : path) {
    // Make halves the backslashes before a character that it looks for, and it looks for ';' twice.
    if (std::string_view(" \t#:|").find(letter) != std::string_view::npos) text.append(backslashes + 1, '\\');
    if (letter == ';') text.append(3 * backslashes + 3, '\\');
    text.append(letter == '$' ? 2 : 1, letter);
    backslashes = letter == '\\' ? backslashes + 1 : 0;
  }
  if (backslashes != 0)
    throw EnvironmentError(concat("a Makefile rule cannot name ", quote(path), ", which ends in a backslash"));
  return text;
}

std::string make_rule(const std::string& target, std::vector<std::string> files) {
  // Make takes a '=' in the first two words for an assignment, and has no escape for it.
  if (std::ranges::any_of(files, [](const std::string& file) { return file.find('=') != std::string::npos; }))
    files.insert(files.begin(), 2, installation_prefix() / "bin/ferrule");
  return concat(escape_for_make(target), ": ", join(files, " \\\n  ", escape_for_make), '\n');
}

void print_warnings(const CommandLine& line, const LinkReport& report) {
  for (const Diagnostic& warning : report.warnings)
    std::cerr << spell_diagnostic(warning, line.has("--json-diagnostics"));
}

/// Writes what each of the flags that is given has in `contents`, and the depfile: all of them or none.
void write_outputs(const CommandLine& line, std::map<std::string_view, std::string> contents, const LinkReport& report,
                   Executable executable = Executable::No) {
  if (line.has("--depfile")) contents["--depfile"] = make_rule(*line.one("-o"), report.dependencies);
  std::vector<Output> outputs;
  for (const std::string_view flag : output_flags) {
    const auto path = line.one(flag);
    if (!path) continue;
    // A header that a source includes is an input too.
    protect_inputs(line, *path, report.dependencies);
    outputs.push_back({*path, contents.at(flag), flag == "-o" ? executable : Executable::No});
  }
  write_files(outputs);
}

void summarise_trust(const Module& module, const std::string& advice) {
  std::size_t functions = 0;
  std::set<std::size_t> properties;
  for (const Function& function : module.functions) {
    bool is_trusted = false;
    for (const Body& body : function.bodies) {
      for (std::size_t property = 0; property < property_names.size(); ++property) {
        if (body.verdicts.all[property].status != Status::Trusted) continue;
        properties.insert(property);
        is_trusted = true;
      }
    }
    functions += is_trusted ? 1 : 0;
  }
  if (functions != 0)
    std::cerr << "note: " << functions << " of " << plural(module.functions.size(), "function")
              << " trusted, not proved, for "
              << join(properties, ", ", [](std::size_t property) { return property_names[property]; }) << "; " << advice
              << " says why\n";
}

Module link_with_progress(LinkOptions options, LinkReport& report) {
  ProgressLine line;
  if (!options.dumps()) options.progress = [&](const std::string& step) { line.show(step); };
  return link(options, report);
}

void run_link(const CommandLine& line) {
  const LinkOptions options = options_from(line, true);
  const std::string output = output_path(line);
  const std::string name = embedding_name(line);
  LinkReport report;
  const Module module = link_with_progress(options, report);
  if (std::ranges::none_of(module.functions, &Function::is_kernel))
    report.warnings.push_back({Severity::Warning, {}, "the inputs define no kernel"});
  const std::string bytes = encode_loadable(module);
  const std::string library = line.has("--tvm-ffi") ? build_tvm_ffi_library(module, bytes, report) : "";
  print_warnings(line, report);
  const Embedding embedding = name_embedding(name, bytes);
  const Kernels kernels = line.has("--object") ? Kernels::Embedded : Kernels::Loaded;
  write_outputs(line,
                {{"-o", bytes},
                 {"--tvm-ffi", library},
                 {"--object", line.has("--object") ? write_object(bytes, embedding) : ""},
                 {"--header", line.has("--header") ? write_header(module, embedding, kernels) : ""}},
                report);
  if (!line.has("--json-diagnostics")) summarise_trust(module, concat("'ferrule inspect ", output, "'"));
  if (line.has("--timings"))
    for (const auto& [pass, time] : report.timings)
      std::cerr << std::fixed << std::setprecision(1) << std::setw(9) << 1e3 * time.count() << " ms  " << pass << '\n';
}

void run_compile(const CommandLine& line) {
  const LinkOptions options = options_from(line, false);
  const std::string output = output_path(line);
  if (!output.ends_with(".ptx") && !output.ends_with(".bc")) line.fail("the output's name must end in .ptx or .bc");
  if (std::ranges::count_if(options.inputs, [](const std::string& input) { return !input.ends_with(".contract"); }) !=
      1)
    line.fail("'compile' takes one input, and any number of .contract files");
  const std::string name = embedding_name(line);
  LinkReport report;
  const CompiledUnit unit = compile(options, output.ends_with(".ptx") ? UnitFormat::Ptx : UnitFormat::Bitcode, report);
  print_warnings(line, report);
  const std::string header =
      line.has("--header") ? write_header(unit.contents, name_embedding(name, unit.bytes), Kernels::LeftOut) : "";
  write_outputs(line, {{"-o", unit.bytes}, {"--header", header}}, report);
}

void run_build(const CommandLine& line) {
  LinkOptions options = options_from(line, true);
  output_path(line);
  std::vector<std::string> for_host;
  for (const std::string& input : options.inputs)
    if (is_host_input(input)) for_host.push_back(input.starts_with('-') ? "./" + input : input);
  std::erase_if(options.inputs, is_host_input);
  if (options.inputs.empty()) line.fail("no input holds kernels: a safe source's name ends in .simt.cpp");
  LinkReport report{.dependencies = for_host};
  for (const std::string flag : {"-L", "-l"})
    for (const std::string& value : line.all(flag)) for_host.push_back(flag + value);
  const Module module = link_with_progress(options, report);
  const std::string program = build_program(options, module, for_host, report);
  print_warnings(line, report);
  write_outputs(line, {{"-o", program}}, report, Executable::Yes);
  if (!line.has("--json-diagnostics")) summarise_trust(module, "--strict");
}

std::vector<Flag> with_source_flags(std::vector<Flag> flags) {
  std::ranges::copy(source_flags(), std::back_inserter(flags));
  return flags;
}

} // namespace

std::vector<Flag> source_flags() {
  return {{"-I", "DIR", "search DIR for C++ headers"},
          {"-D", "NAME[=VALUE]", "define a C++ macro"},
          {"--std", "c++NN", "the standard of CUDA C++ inputs; by default c++20"},
          {"--compile-commands", "PATH", "take a .cu file's flags from here, not from the nearest one; or 'none'"},
          {"--python", "INPUT=PROGRAM", "compile this Python input under an interpreter of its own"},
          {"--use_fast_math", "", "as in nvcc. So are -U, -include, -isystem, -ftz, -maxrregcount and its other flags"},
          {"--no-cache", "", "neither read nor write the cache"},
          {"--json-diagnostics", "", "write each error and warning as one line of JSON"},
          {"--print-after", "PASS,...", "print the IR to stderr after these passes; a wrong name lists them all"},
          {"--print-after-all", "", "print the IR to stderr after every pass"},
          {"--dump-queries", "DIR", "write each of the solver's queries to a file in DIR"}};
}

std::size_t measure_source_flag(std::span<const std::string> words) { return measure_nvcc_flag(words); }

std::vector<Command> compiler_commands() {
  return {
      check_command(),
      {"link", "link inputs into a module", "INPUT... -o app.fer",
       "Links safe C++ (.tile.cpp, .simt.cpp), CUDA C++ (.cu), Triton and Numba (.py), PTX (.ptx), LLVM IR (.bc, .ll)\n"
       "and binaries (.cubin, .fatbin, .ltoir) into one module, under the contracts in .contract files and beside the\n"
       "code. After an error, an earlier output is left as it was.",
       with_source_flags({{"-o", "FILE", "the module to write"},
                          architectures_flag,
                          strict_flag,
                          guard_flag,
                          no_guard_flag,
                          {"--header", "FILE", "write a C++ header with a typed function for each kernel"},
                          {"--object", "FILE", "write an object file that embeds the module in a program"},
                          {"--tvm-ffi", "FILE", "write a shared library that exports the kernels to tvm-ffi"},
                          name_flag,
                          depfile_flag,
                          {"--timings", "", "print the time that each pass took"}}),
       run_link, measure_source_flag},
      {"compile", "compile one input to PTX or bitcode that carries its contracts",
       "INPUT [CONTRACT...] -o unit.bc|unit.ptx",
       "Compiles one input to a unit that links as its source does, with the same verdicts. What it imports stays\n"
       "undefined, and its device functions have C's calling convention.",
       with_source_flags({{"-o", "FILE", "the unit to write"},
                          {"--arch", "ARCH", "by default sm_80"},
                          {"--header", "FILE", "write a CUDA C++ header that declares its device functions"},
                          name_flag,
                          depfile_flag}),
       run_compile, measure_source_flag},
      {"build", "make an executable of host code and safe kernels in one source", "app.simt.cpp [INPUT...] -o app",
       "Links the inputs as 'link' does, and embeds the module in a program made of the host code in the .simt.cpp\n"
       "files. The host's compiler ($CXX, or c++) links it, and is given the .cpp, .o, .a and .so inputs.",
       with_source_flags({{"-o", "FILE", "the executable to write"},
                          architectures_flag,
                          strict_flag,
                          guard_flag,
                          no_guard_flag,
                          {"-l", "NAME", "link a library of the host's"},
                          {"-L", "DIR", "search DIR for libraries"},
                          depfile_flag}),
       run_build, measure_source_flag},
      conform_command(),
  };
}

Inspected inspect_sources(const CommandLine& line, bool with_code) {
  const LinkOptions options = options_from(line, false);
  LinkReport report;
  const bool is_for_people = !with_code && !line.has("--json");
  Inspection inspection =
      inspect(options, is_for_people ? std::optional(line.one("--kernel").value_or("")) : std::nullopt, report);
  if (with_code)
    inspection.module.images.push_back(
        {options.architectures.front(), compile(options, UnitFormat::Ptx, report).bytes});
  print_warnings(line, report);
  return {std::move(inspection.module), std::move(inspection.drafts), std::move(inspection.remarks)};
}

std::vector<Finding> examine_compiler() {
  std::vector<Finding> findings = {{"compiler", "LLVM and Clang " + llvm_version()}};
  const auto examine = [&](const std::string& subject, bool is_needed, const auto& describe) {
    try {
      findings.push_back({subject, describe()});
    } catch (const Error& error) {
      const Diagnostic& problem = error.diagnostics().front();
      findings.push_back(
          {subject,
           "missing: " + problem.headline + join(problem.notes, "", [](const Note& note) { return "; " + note.text; }),
           is_needed});
    }
  };
  examine("solver", true, [] {
    const ProgramResult result = run_program({installation_prefix() / "lib/ferrule/z3", "--version"});
    if (result.status != 0) throw Error("this installation's Z3 does not run");
    return result.output.substr(0, result.output.find(" -"));
  });
  examine("toolkit", true, [] {
    const Toolkit toolkit = Toolkit::find();
    return concat("CUDA ", toolkit.release, ", PTX ", spell_ptx_version(toolkit.ptx_version), ", in ",
                  toolkit.root.string());
  });
  examine("python", false, [] { return find_python().string(); });
  for (const std::string package : {"triton", "numba-cuda"}) {
    examine(package, false, [&] {
      const ProgramResult result = run_program(
          {find_python(), "-c", "import sys, importlib.metadata as m; print(m.version(sys.argv[1]), end='')", package});
      if (result.status != 0) throw Error(concat("'pip install ", package, "' lets .py inputs use it"));
      return result.output;
    });
  }
  return findings;
}

} // namespace ferrule::cli
