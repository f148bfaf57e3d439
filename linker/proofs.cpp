#include "linker/proofs.hpp"

#include "abi/support/files.hpp"
#include "abi/support/text.hpp"
#include "frontends/context/observations.hpp"
#include "linker/cache/cache.hpp"
#include "linker/program/parallel.hpp"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/xxhash.h>

namespace ferrule {
namespace {

using proof::ProofResult;
using proof::ProofTask;

/// "saxpy.sm_80.smt2". A symbol that is no fit name for a file is shortened, and told apart by its hash.
std::string query_file_name(const std::string& symbol, Architecture architecture) {
  constexpr std::size_t max_length = 100;
  std::string stem = symbol.substr(0, max_length);
  std::ranges::replace_if(stem, [](char letter) { return !llvm::isAlnum(letter); }, '_');
  if (stem != symbol) stem += '.' + llvm::utohexstr(llvm::xxh3_64bits(symbol), /*LowerCase=*/true);
  return concat(stem, '.', to_string(architecture), ".smt2");
}

ProofResult run_prover(const Program& program, const ProofTask& task) {
  const LinkOptions& options = program.options;
  const Architecture architecture = program.context.architecture;
  if (options.progress)
    options.progress(
        concat(to_string(architecture), ": proving ", quote(task.interfaces.find(task.symbol)->contract.name)));
  std::string queries;
  ProofResult result = proof::prove(task, options.query_folder.empty() ? nullptr : &queries);
  if (!queries.empty()) write_file(options.query_folder / query_file_name(task.symbol, architecture), queries);
  return result;
}

ProofResult find_or_prove(const Program& program, const ProofTask& task) {
  const FrontendContext& context = program.context;
  if (context.options.cache.empty()) return run_prover(program, task);
  const CacheEntry entry(context.options.cache,
                         concat("proof\n", identify_tools(context.toolkit), '\n', task.fingerprint()));
  if (const auto stored = entry.read())
    if (auto result = ProofResult::decode(*stored)) return std::move(*result);
  ProofResult result = run_prover(program, task);
  if (result.is_repeatable)
    entry.write(result.encode());
  else
    observe_unrepeatable();
  return result;
}

} // namespace

std::vector<ProofResult> prove_all(const Program& program, llvm::ArrayRef<ProofTask> tasks) {
  std::vector<ProofResult> results(tasks.size());
  parallel_for(tasks.size(), [&](std::size_t index) { results[index] = find_or_prove(program, tasks[index]); });
  return results;
}

} // namespace ferrule
