// An LLVMContext serves one thread. So each input is compiled in a context of its own, and reaches the link as bitcode.
// It takes that path whether it was just compiled or found in the cache, and inputs are loaded in the order of the
// command line. That is why the module does not depend on the cache, or on which thread finished first.
//
// Like ccache's direct mode, the cache works in two steps. The key has what is known before the frontend runs: the
// tools, the flags, and the input's path and contents. The rest is known only afterwards, so the entry lists it, and is
// used only if all of it is unchanged:
//
//   - each query to the file system and its answer (observations.hpp): headers, places where a header was looked for
//     in vain, compilation databases, Python modules;
//   - the contracts of the input's own functions, since a frontend compiles one variant for each.
//
// For example, take `ferrule link a.cu b.py app.contract`. After an edit of a header, a.cu has the same key, but an
// observation fails, so it is compiled again and its entry is replaced. After an edit of a `const` in the contract of
// one of b.py's kernels, only b.py is compiled again. After `touch a.cu`, nothing is.
#include "linker/inputs.hpp"

#include "abi/support/text.hpp"
#include "frontends/context/observations.hpp"
#include "linker/cache/cache.hpp"
#include "linker/cache/encoding.hpp"
#include "linker/program/crash_recovery.hpp"
#include "linker/program/parallel.hpp"

#include <llvm/ADT/ScopeExit.h>

#include <iostream>

namespace ferrule {

FERRULE_MEMBERS(CompiledInput, units, diagnostics, dependencies, drafts, remarks, function_names, served)

namespace {

std::vector<const Contract*> contracts_of(const std::set<std::string>& function_names, const ContractFiles& files) {
  std::vector<const Contract*> found;
  for (const Contract& contract : files.contracts)
    if (function_names.contains(contract.function_name())) found.push_back(&contract);
  return found;
}

std::string encode_contracts_of(const CompiledInput& input, const ContractFiles& files) {
  Encoder encoder;
  for (const Contract* contract : contracts_of(input.function_names, files)) encoder.write(*contract);
  return std::move(encoder.bytes);
}

/// See ContractUse::Outline.
std::string encode_outline(const ContractFiles& files) {
  std::set<std::string> entries;
  for (const Contract& contract : files.contracts)
    entries.insert(encode(contract.kind, contract.name, contract.source,
                          contract.source.empty() ? Location{} : contract.location));
  return encode(entries);
}

std::string make_key(const InputTask& task, const InputSettings& settings) {
  // All are named, so that a new option cannot be left out by mistake.
  const auto& [include_folders, definitions, cache, nvcc_flags, compile_commands, prefers_nvcc, wants_drafts,
               interpreters] = settings.sources;
  const std::string flags = is_python_input(task.path) ? identify_python(task.path, settings.sources)
                                                       : encode(include_folders, definitions, nvcc_flags,
                                                                compile_commands, prefers_nvcc, wants_drafts);
  const bool uses_outline = find_frontend(task.path).contract_use == ContractUse::Outline;
  return encode("input", identify_tools(settings.toolkit), identify_environment(), flags, task.architecture, task.path,
                ask_file_system(Query::RealPath, "."), ask_file_system(Query::RealPath, task.path),
                ask_file_system(Query::Contents, task.path), settings.contracts.structs,
                uses_outline ? encode_outline(settings.contracts) : "");
}

bool take_from_cache(InputTask& task, const CacheEntry& entry, const ContractFiles& contracts) {
  const std::optional<std::string> stored = entry.read();
  if (!stored) return false;
  Decoder decoder(*stored);
  if (!still_hold(decoder.read<Observations>())) return false;
  auto compiled = decoder.read<CompiledInput>();
  if (decoder.read<std::string_view>() != encode_contracts_of(compiled, contracts)) return false;
  task.compiled = std::move(compiled);
  task.printed = decoder.read<std::string>();
  return task.was_cached = true;
}

void run_frontend(InputTask& task, const InputSettings& settings) {
  Diagnostics diagnostics;
  auto llvm = std::make_unique<llvm::LLVMContext>();
  forward_diagnostics(*llvm, diagnostics);
  FrontendContext context{*llvm,      task.architecture, settings.toolkit, settings.sources, settings.contracts,
                          diagnostics};
  context.structs = settings.contracts.structs;
  PythonLog log;
  const llvm::scope_exit keep_output([&] { task.printed = std::move(log.printed); });
  CompiledInput compiled;
  const auto crash = run_with_crash_recovery([&] {
    diagnostics.attempt([&] { compiled.units = encode(find_frontend(task.path).read(task.path, context, log)); });
  });
  if (crash) {
    // Its state is unknown, and destroying it could crash again.
    std::ignore = llvm.release();
    task.has_crashed = true;
    diagnostics.error(concat("LLVM could not read ", task.path, " for ", to_string(task.architecture), ": ", *crash));
  }
  compiled.diagnostics = diagnostics.all();
  if (llvm::is_contained(llvm::map_range(compiled.diagnostics, std::mem_fn(&Diagnostic::severity)), Severity::Error))
    compiled.units.clear();
  compiled.dependencies = std::move(context.dependencies);
  compiled.drafts = std::move(context.drafts);
  compiled.remarks = std::move(context.remarks);
  compiled.function_names = std::move(log.function_names);
  for (const Contract* contract : context.served) compiled.function_names.insert(contract->function_name());
  for (const auto& [position, contract] : llvm::enumerate(contracts_of(compiled.function_names, settings.contracts)))
    if (context.served.contains(contract)) compiled.served.push_back(position);
  task.compiled = std::move(compiled);
}

void compile_input(InputTask& task, const InputSettings& settings) {
  if (settings.sources.cache.empty()) return run_frontend(task, settings);
  const Recording recording(Recording::Scope::Thread);
  // The key has these too. Observing them first catches an edit between the making of the key and the compilation.
  observe(Query::Contents, task.path);
  observe(Query::RealPath, task.path);
  CacheEntry entry(settings.sources.cache, make_key(task, settings));
  if (take_from_cache(task, entry, settings.contracts)) return;
  // Many Python inputs cannot be cached, and processes would then wait for each other to no purpose.
  if (!is_python_input(task.path)) {
    entry.lock();
    if (take_from_cache(task, entry, settings.contracts)) return;
  }
  run_frontend(task, settings);
  if (const auto observations = recording.result(); observations && !task.compiled.units.empty())
    entry.write(
        encode(*observations, task.compiled, encode_contracts_of(task.compiled, settings.contracts), task.printed));
}

} // namespace

void compile_inputs(llvm::MutableArrayRef<InputTask> tasks, const InputSettings& settings) {
  const llvm::scope_exit print_in_order([&] {
    for (const InputTask& task : tasks) std::cerr << task.printed;
  });
  const auto run = [&](InputTask& task) {
    const auto start = std::chrono::steady_clock::now();
    if (const auto& progress = settings.options.progress)
      progress(concat(to_string(task.architecture), ": ", quote("read " + task.path)));
    compile_input(task, settings);
    task.time = std::chrono::steady_clock::now() - start;
  };
  std::vector<InputTask*> queue;
  for (InputTask& task : tasks) {
    if (find_frontend(task.path).forks)
      run(task);
    else
      queue.push_back(&task);
  }
  // The slowest start first, so that the cores run out of work at about the same time.
  std::ranges::sort(queue, {}, [](const InputTask* task) {
    return std::tuple(!is_python_input(task->path), !is_cuda_file(task->path), task);
  });
  parallel_for(queue.size(), [&](std::size_t number) { run(*queue[number]); });
}

void load_input(const CompiledInput& input, Program& program) {
  FrontendContext& context = program.context;
  for (const Diagnostic& diagnostic : input.diagnostics) program.diagnostics.add(diagnostic);
  if (input.units.empty()) return;
  for (Unit& unit : Decoder(input.units, &context.llvm).read<std::vector<Unit>>())
    program.units.push_back(std::move(unit));
  llvm::append_range(context.dependencies, input.dependencies);
  llvm::append_range(context.remarks, input.remarks);
  for (const auto& [name, draft] : input.drafts) context.drafts[name] = draft;
  if (input.served.empty()) return;
  const std::vector<const Contract*> contracts = contracts_of(input.function_names, context.contract_files);
  for (const std::size_t position : input.served) context.served.insert(contracts.at(position));
}

std::string identify_inputs(llvm::ArrayRef<InputTask> tasks, const ContractFiles& contracts) {
  Encoder encoder;
  encoder.write(contracts);
  for (const InputTask& task : tasks) encoder.write(task.compiled);
  return std::move(encoder.bytes);
}

} // namespace ferrule
