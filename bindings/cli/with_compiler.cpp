// `ferrule link`, `ferrule compile`, and the parts of the other commands that need the compiler.
#include "abi/files.hpp"
#include "abi/text.hpp"
#include "bindings/cli/commands.hpp"
#include "bindings/runtime/gpus.hpp"
#include "frontends/toolkit.hpp"
#include "linker/linker.hpp"

#include <algorithm>
#include <iomanip>
#include <iostream>
#include <set>

namespace ferrule::cli {
namespace {

constexpr Flag depfile_flag = {"--depfile", "FILE", "write the files that were read, as a Makefile rule"};

std::vector<Architecture> architectures(const CommandLine& line, bool add_present_gpus) {
  std::set<Architecture> chosen;
  for (const std::string& list : line.all("--arch")) {
    for (const std::string_view name : split(list, ',')) {
      const auto architecture = Architecture::parse(name);
      if (!architecture) line.fail(quote(name) + " is not an architecture such as sm_80 or sm_90a");
      chosen.insert(*architecture);
    }
  }
  if (!chosen.empty()) return {chosen.begin(), chosen.end()};
  return add_present_gpus ? default_architectures() : std::vector{baseline_architecture};
}

LinkOptions options_from(const CommandLine& line, bool for_several) {
  LinkOptions options{{}, architectures(line, for_several), line.all("-I"), line.all("-D"), line.has("--strict")};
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
  protect_inputs(line, *path, line.operands());
  if (const auto depfile = line.one("--depfile")) protect_inputs(line, *depfile, line.operands());
  return *path;
}

std::string escape_for_make(const std::string& path) {
  return join(path, "", [](char letter) {
    if (letter == '$') return std::string("$$");
    return letter == ' ' || letter == '#' ? std::string{'\\', letter} : std::string{letter};
  });
}

void print_warnings(const LinkReport& report) {
  for (const Diagnostic& warning : report.warnings) std::cerr << to_string(warning) << '\n';
}

void finish(const CommandLine& line, const std::string& output, std::string_view bytes, const LinkReport& report) {
  print_warnings(report);
  if (const auto depfile = line.one("--depfile"))
    write_file(*depfile,
               concat(escape_for_make(output), ": ", join(report.dependencies, " \\\n  ", escape_for_make), '\n'));
  write_file(output, bytes);
}

void summarise_trust(const Module& module, const std::string& output) {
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
              << join(properties, ", ", [](std::size_t property) { return property_names[property]; })
              << "; 'ferrule inspect " << output << "' says why\n";
}

void run_link(const CommandLine& line) {
  const LinkOptions options = options_from(line, true);
  const std::string output = output_path(line);
  LinkReport report;
  const Module module = link(options, report);
  if (std::ranges::none_of(module.functions, &Function::is_kernel))
    report.warnings.push_back({Severity::Warning, {}, "the inputs define no kernel"});
  finish(line, output, encode_module(module), report);
  summarise_trust(module, output);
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
  LinkReport report;
  const std::string bytes = compile(options, output.ends_with(".ptx") ? UnitFormat::Ptx : UnitFormat::Bitcode, report);
  finish(line, output, bytes, report);
}

std::vector<Flag> with_source_flags(std::vector<Flag> flags) {
  std::ranges::copy(source_flags(), std::back_inserter(flags));
  return flags;
}

} // namespace

std::vector<Flag> source_flags() {
  return {{"-I", "DIR", "search DIR for C++ headers"}, {"-D", "NAME[=VALUE]", "define a C++ macro"}};
}

std::vector<Command> compiler_commands() {
  return {
      {"link", "link inputs into a module", "INPUT... -o app.fer",
       "Links safe C++ (.simt.cpp), CUDA C++ (.cu), Triton and Numba (.py), PTX (.ptx) and LLVM IR (.bc, .ll) into "
       "one\n"
       "module, under the contracts in .contract files and beside the code. After an error, an earlier output is left\n"
       "as it was.",
       with_source_flags({{"-o", "FILE", "the module to write"},
                          {"--arch", "LIST", "such as sm_80,sm_90a; by default sm_80 and the GPUs present"},
                          {"--strict", "", "make every 'trusted' verdict an error"},
                          depfile_flag,
                          {"--timings", "", "print the time that each pass took"}}),
       run_link},
      {"compile", "compile one input to PTX or bitcode that carries its contracts",
       "INPUT [CONTRACT...] -o unit.bc|unit.ptx",
       "Compiles one input to a unit that links as its source does, with the same verdicts. What it imports stays\n"
       "undefined, and its device functions have C's calling convention.",
       with_source_flags({{"-o", "FILE", "the unit to write"}, {"--arch", "ARCH", "by default sm_80"}, depfile_flag}),
       run_compile},
  };
}

Inspected inspect_sources(const CommandLine& line, bool with_code) {
  const LinkOptions options = options_from(line, false);
  LinkReport report;
  Inspection inspection = inspect(options, report);
  if (with_code)
    inspection.module.images.push_back({options.architectures.front(), compile(options, UnitFormat::Ptx, report)});
  print_warnings(report);
  return {std::move(inspection.module), std::move(inspection.drafts)};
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
