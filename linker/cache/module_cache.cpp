#include "linker/cache/module_cache.hpp"

#include "abi/support/installation.hpp"
#include "abi/support/text.hpp"

namespace ferrule {
namespace {

using Texts = std::vector<std::string>;

/// What Clang, ptxas and the loader of nvJitLink read. Keying on all variables would part the ranks of one job.
constexpr std::array variables = {"CPATH",         "C_INCLUDE_PATH",    "CPLUS_INCLUDE_PATH",
                                  "COMPILER_PATH", "SOURCE_DATE_EPOCH", "LD_LIBRARY_PATH"};

/// Each text follows its length, so lists can nest, and can hold any bytes.
std::string pack(const Texts& texts) {
  return join(texts, "", [](const std::string& text) { return std::to_string(text.size()) + ':' + text; });
}

template <class Range, class Spell> std::string pack(const Range& items, Spell spell) {
  Texts texts;
  llvm::append_range(texts, llvm::map_range(items, spell));
  return pack(texts);
}

Texts unpack(llvm::StringRef bytes) {
  Texts texts;
  for (std::size_t size = 0; !bytes.consumeInteger(10, size); bytes = bytes.substr(1 + size))
    texts.emplace_back(bytes.substr(1, size));
  return texts;
}

std::string pack_note(const Note& note) {
  return pack({note.location.file, concat(note.location.line), concat(note.location.column), note.text});
}

Note unpack_note(const std::string& bytes) {
  const Texts parts = unpack(bytes);
  const auto number = [&](std::size_t index) { return static_cast<std::uint32_t>(std::stoul(parts.at(index))); };
  return {{parts.at(0), number(1), number(2)}, parts.at(3)};
}

std::string pack_warning(const Diagnostic& warning) {
  return pack({pack_note({warning.location, warning.headline}), pack(warning.notes, pack_note)});
}

Diagnostic unpack_warning(const std::string& bytes) {
  const Texts parts = unpack(bytes);
  const Note heading = unpack_note(parts.at(0));
  Diagnostic warning{Severity::Warning, heading.location, heading.text};
  for (const std::string& note : unpack(parts.at(1))) warning.notes.push_back(unpack_note(note));
  return warning;
}

std::string pack_observation(const Observations::value_type& observation) {
  const auto& [question, answer] = observation;
  return pack({std::string(1, static_cast<char>(question.first)), question.second, answer});
}

Observations unpack_observations(const std::string& bytes) {
  Observations observations;
  for (const std::string& observation : unpack(bytes)) {
    const Texts parts = unpack(observation);
    observations[{static_cast<Query>(parts.at(0).at(0)), parts.at(1)}] = parts.at(2);
  }
  return observations;
}

std::string make_key(const LinkOptions& options, const Toolkit& toolkit, const Texts& python_output) {
  // All are named, so that a new option cannot be left out by mistake.
  const auto& [inputs, architectures, include_folders, definitions, strict, nvcc_flags, compile_commands, uses_cache,
               guards, progress, print_after, prints_after_all, query_folder] = options;
  const auto identify_input = [](const std::string& path) {
    return pack({path, ask_file_system(Query::RealPath, path).value_or(""),
                 ask_file_system(Query::Contents, path).value_or("")});
  };
  const auto read_variable = [](const char* name) {
    const char* value = std::getenv(name);
    return std::string(value != nullptr ? value : "");
  };
  return pack({"module", identify_tools(toolkit), installation_prefix(), pack(variables, read_variable),
               identify_input("."), pack(inputs, identify_input), pack(python_output),
               pack(architectures, [](Architecture each) { return to_string(each); }), pack(include_folders),
               pack(definitions), pack(nvcc_flags), compile_commands, concat(strict, guards)});
}

std::optional<Module> find(const CacheEntry& entry, LinkReport& report) {
  const Texts parts = unpack(entry.read().value_or(""));
  if (parts.empty() || !still_hold(unpack_observations(parts.at(0)))) return std::nullopt;
  std::vector<Diagnostic> warnings;
  for (const std::string& warning : unpack(parts.at(1))) warnings.push_back(unpack_warning(warning));
  report.add(warnings, unpack(parts.at(2)));
  return decode_module(parts.at(3), "the cached module");
}

} // namespace

Module find_or_link(const LinkOptions& options, const Toolkit& toolkit, const Texts& python_output,
                    const Recording& recording, LinkReport& report, llvm::function_ref<Module()> link) {
  CacheEntry entry(cache_folder(), make_key(options, toolkit, python_output));
  if (auto module = find(entry, report)) return std::move(*module);
  entry.lock();
  if (auto module = find(entry, report)) return std::move(*module);
  Module module = link();
  if (const auto observations = recording.result())
    entry.write(pack({pack(*observations, pack_observation), pack(report.warnings, pack_warning),
                      pack(report.dependencies), encode_loadable(module)}));
  return module;
}

} // namespace ferrule
