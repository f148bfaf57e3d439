#include "linker/cache/module_cache.hpp"

#include "frontends/context/observations.hpp"
#include "linker/cache/cache.hpp"
#include "linker/cache/encoding.hpp"

namespace ferrule {
namespace {

std::string make_key(const LinkOptions& options, const Toolkit& toolkit, std::string_view compiled_inputs) {
  // All are named, so that a new option cannot be left out by mistake.
  const auto& [inputs, architectures, include_folders, definitions, strict, nvcc_flags, compile_commands, uses_cache,
               guards, progress, print_after, prints_after_all, query_folder] = options;
  return encode("module", identify_tools(toolkit), identify_environment(), inputs, architectures, include_folders,
                definitions, strict, nvcc_flags, compile_commands, guards, compiled_inputs);
}

std::optional<Module> find(const CacheEntry& entry, LinkReport& report) {
  const std::optional<std::string> stored = entry.read();
  if (!stored) return std::nullopt;
  Decoder decoder(*stored);
  if (!still_hold(decoder.read<Observations>())) return std::nullopt;
  const auto warnings = decoder.read<std::vector<Diagnostic>>();
  report.add(warnings, decoder.read<std::vector<std::string>>());
  return decode_module(decoder.read<std::string_view>(), "the cached module");
}

} // namespace

Module find_or_link(const LinkOptions& options, const Toolkit& toolkit, std::string_view inputs, LinkReport& report,
                    llvm::function_ref<Module()> link) {
  CacheEntry entry(cache_folder(), make_key(options, toolkit, inputs));
  if (auto module = find(entry, report)) return std::move(*module);
  entry.lock();
  if (auto module = find(entry, report)) return std::move(*module);
  const Recording recording(Recording::Scope::Process);
  observe(Query::Stamp, toolkit.libdevice());
  Module module = link();
  if (const auto observations = recording.result())
    entry.write(encode(*observations, report.warnings, report.dependencies, encode_loadable(module)));
  return module;
}

} // namespace ferrule
