#include "linker/cache/module_cache.hpp"

#include "frontends/context/observations.hpp"
#include "linker/cache/cache.hpp"
#include "linker/cache/encoding.hpp"

namespace ferrule {

// The module's own file format would lose the locations of contracts.
FERRULE_MEMBERS(Verdict, status, reason, location)
FERRULE_MEMBERS(Verdicts, all)
FERRULE_MEMBERS(Body, architecture, contract, language, location, verdicts, entry, image, uses_dynamic_shared,
                overlaps_launches)
FERRULE_MEMBERS(Function, name, bodies)
FERRULE_MEMBERS(Image, architecture, ptx, cubin)
FERRULE_MEMBERS(Module, functions, images)

namespace {

std::string make_key(const LinkOptions& options, const Toolkit& toolkit, std::string_view compiled_inputs) {
  // All are named, so that a new option cannot be left out by mistake.
  const auto& [inputs, architectures, include_folders, definitions, strict, nvcc_flags, compile_commands, interpreters,
               uses_cache, guards, progress, print_after, prints_after_all, query_folder] = options;
  return encode("module", identify_tools(toolkit), identify_environment(), inputs, architectures, include_folders,
                definitions, strict, nvcc_flags, compile_commands, interpreters, guards, compiled_inputs);
}

std::optional<Module> find(const CacheEntry& entry, LinkReport& report) {
  const std::optional<std::string> stored = entry.read();
  if (!stored) return std::nullopt;
  Decoder decoder(*stored);
  if (!still_hold(decoder.read<Observations>())) return std::nullopt;
  const auto warnings = decoder.read<std::vector<Diagnostic>>();
  report.add(warnings, decoder.read<std::vector<std::string>>());
  return decoder.read<Module>();
}

} // namespace

Module find_or_link(const LinkOptions& options, const Toolkit& toolkit, std::string_view inputs, LinkReport& report,
                    llvm::function_ref<Module(LinkReport&)> link) {
  CacheEntry entry(cache_folder(), make_key(options, toolkit, inputs));
  if (auto module = find(entry, report)) return std::move(*module);
  entry.lock();
  if (auto module = find(entry, report)) return std::move(*module);
  const Recording recording(Recording::Scope::Process);
  observe(Query::Stamp, toolkit.libdevice());
  LinkReport own;
  Module module = link(own);
  if (const auto observations = recording.result())
    entry.write(encode(*observations, own.warnings, own.dependencies, module));
  report.add(own.warnings, own.dependencies);
  llvm::append_range(report.timings, own.timings);
  return module;
}

} // namespace ferrule
