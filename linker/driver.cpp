// The linker as a list of passes. Each architecture is a link of its own, since sources may differ by it.
#include "abi/support/text.hpp"
#include "frontends/cuda/nvcc.hpp"
#include "frontends/frontend.hpp"
#include "frontends/python/frontend.hpp"
#include "linker/cache/cache.hpp"
#include "linker/cache/module_cache.hpp"
#include "linker/check.hpp"
#include "linker/emit/codegen.hpp"
#include "linker/emit/local_memory.hpp"
#include "linker/emit/passes.hpp"
#include "linker/linker.hpp"
#include "linker/optimiser/failure_queries.hpp"
#include "linker/optimiser/passes.hpp"
#include "linker/program/crash_recovery.hpp"
#include "linker/resolve/passes.hpp"

#include <future>

namespace ferrule {
namespace {

/// What all architectures share.
struct Job {
  explicit Job(const LinkOptions& options)
      : options(options), sources{options.include_folders, options.definitions,
                                  options.uses_cache && !options.dumps() ? cache_folder() : "", options.nvcc_flags,
                                  options.compile_commands},
        cache_limit(sources.cache), contracts(read_contract_files(options.inputs)), toolkit(Toolkit::find()) {
    if (std::error_code problem;
        !options.query_folder.empty() && !create_directories(options.query_folder, problem) && problem)
      throw EnvironmentError(concat("cannot create ", quote(options.query_folder.string()), ": ", problem.message()));
    // Every toolkit has this one, so the usual link need not ask.
    if (options.architectures == std::vector{baseline_architecture}) return;
    const std::set<Architecture> known = toolkit.architectures();
    for (const Architecture architecture : options.architectures)
      if (!known.contains(architecture))
        throw EnvironmentError(
            concat(quote(to_string(architecture)), " is not an architecture that the ptxas of CUDA ", toolkit.release,
                   " can assemble"),
            {{{}, "it has " + join(known, ", ", [](Architecture each) { return to_string(each); })}});
  }

  const LinkOptions& options;
  SourceOptions sources;
  CacheLimit cache_limit;
  ContractFiles contracts;
  Toolkit toolkit;
};

class Link {
public:
  Link(const Job& job, Architecture architecture, LinkMode mode, bool prefers_nvcc = false)
      : job_(job), sources_(job.sources),
        context_{*llvm_, architecture, job.toolkit, sources_, job.contracts, diagnostics_},
        program_(new Program(job.options, context_, mode)) {
    sources_.prefers_nvcc = prefers_nvcc;
    forward_diagnostics(*llvm_, diagnostics_);
  }

  /// Reads the Python inputs ahead of the others, and returns what they produced. Nothing if one was refused.
  std::optional<std::string> run_python() {
    std::string transcript;
    bool is_whole = true;
    for (const std::string& path : llvm::make_filter_range(job_.options.inputs, is_python_input)) {
      if (is_contract_file(path)) continue;
      PythonOutput output;
      run("read " + path, [&](Program& /*program*/) {
        context_.structs = job_.contracts.structs;
        diagnostics_.attempt([&] { output = read_python(path, context_); });
      });
      is_whole &= !output.transcript.empty();
      transcript += concat(path, '\n', output.transcript);
      read_ahead_[path] = std::move(output.units);
    }
    return is_whole ? std::optional(transcript) : std::nullopt;
  }

  /// Ends with one merged module whose functions have their verdicts.
  void check() {
    read_inputs();
    run("reclaim fault reports", reclaim_fault_reports);
    run("add libdevice", add_libdevice);
    run("resolve symbols", resolve_symbols);
    run("attach contracts", attach_contracts);
    run("drop unnamed kernels", drop_unnamed_kernels);
    run("apply options", apply_options);
    run("admit binaries", admit_binaries);
    run("fit safe calls", fit_safe_calls);
    run("mark safe code", mark_safe_code);
    run("check references", check_references);
    run("match signatures", match_signatures);
    run("check variants", check_variants);
    run("check launch shapes", check_launch_shapes);
    diagnostics_.throw_if_errors();

    // From here on each function has one definition and one logical signature, on which all of its views agree.
    run("check binary layouts", check_binary_layouts);
    run("choose untouched units", choose_untouched_units);
    run("adapt calls", adapt_calls);
    run("merge units", merge_units);
    run("settle stubs", settle_stubs);
    diagnostics_.throw_if_errors();

    // No pass has yet taken advantage of undefined behaviour: this is the code as it was written.
    run("check ownership", check_ownership);
    run("trust binaries", trust_binaries);
    diagnostics_.throw_if_errors();
    if (job_.options.strict) run("refuse trusted", refuse_trusted);
    diagnostics_.throw_if_errors();
  }

  /// Clang may take a file of which LLVM or ptxas can then make nothing, such as one with assembly that only nvcc
  /// understands. Then the link is made again, through nvcc. If that fails too, the first errors stand.
  Module link() {
    try {
      return make_module();
    } catch (const Error&) {
      if (!blames_compiler_ || !has_nvcc(job_.toolkit) || llvm::none_of(job_.options.inputs, is_cuda_file)) throw;
      Link second(job_, context_.architecture, LinkMode::Module, true);
      std::optional<Module> module;
      Diagnostics().attempt([&] { module = second.make_module(); });
      if (!module) throw;
      diagnostics_ = second.diagnostics_;
      llvm::append_range(context_.dependencies, second.context_.dependencies);
      timings_ = second.timings_;
      return std::move(*module);
    }
  }

  Module make_module() {
    check();
    run("drop inseparable bodies", drop_inseparable_bodies);
    Module module = describe_functions(*program_);
    // From here on the optimiser is told what the checks have established, and nothing else.
    run("settle assumptions", settle_assumptions);
    run("promise launch shapes", promise_launch_shapes);
    run("promise ownership", promise_ownership);
    run("detach binaries", detach_binaries);
    run("prepare failure queries", [](Program& program) { prepare_failure_queries(*program.ir); });
    run("optimise", optimise);
    credit_removed_checks(*program_, module);
    run("check shared memory", [&](Program& program) { check_shared_memory(program, module); });
    run("narrow indices", narrow_indices);
    run("steer local atomics", steer_local_atomics);
    run("keep idle loops", keep_idle_loops);
    run("expand fault reports", expand_fault_reports);
    blames_compiler_ = true;
    run("emit PTX", [&](Program& program) { emit_images(program, module); });
    run("assemble", [&](Program& program) { assemble_images(program, module); });
    blames_compiler_ = false;
    run("link binaries", [&](Program& program) { link_binaries(program, module); });
    run("check local memory", [&](Program&) { check_local_memory(module); });
    return module;
  }

  CompiledUnit compile(UnitFormat format) {
    check();
    for (const Unit& unit : program_->units)
      if (unit.machine_code)
        throw Error(Location{unit.path}, "this is machine code, which has no PTX or bitcode; link it as it is");
    run("drop inseparable bodies", drop_inseparable_bodies);
    CompiledUnit unit{.contents = describe_functions(*program_)};
    run("write unit", [&](Program& program) {
      unit.bytes = format == UnitFormat::Ptx ? write_ptx_unit(program) : write_bitcode_unit(program);
    });
    return unit;
  }

  Inspection inspect() {
    check();
    Inspection inspection{describe_functions(*program_)};
    llvm::append_range(inspection.drafts, llvm::make_second_range(context_.drafts));
    inspection.remarks = context_.remarks;
    return inspection;
  }

  const std::vector<std::string>& dependencies() const { return context_.dependencies; }

  void add_to(LinkReport& report) const {
    std::vector<std::string> files = job_.options.inputs;
    std::erase_if(files, [](const std::string& input) { return input.starts_with(python_module_prefix); });
    report.add(diagnostics_.all(), files);
    report.add({}, context_.dependencies);
    report.timings.resize(timings_.size());
    for (auto&& [total, own] : llvm::zip(report.timings, timings_)) total = {own.first, total.second + own.second};
  }

private:
  void run(const std::string& name, llvm::function_ref<void(Program&)> pass) {
    const auto start = std::chrono::steady_clock::now();
    if (job_.options.progress) job_.options.progress(concat(to_string(context_.architecture), ": ", quote(name)));
    if (const auto failure = run_with_crash_recovery([&] { pass(*program_); })) {
      blames_compiler_ = true;
      const std::vector<Note> notes = note_newer_inputs(*program_);
      // Their state is unknown, and destroying them could crash again.
      std::ignore = program_.release();
      for (auto& [path, units] : read_ahead_)
        for (Unit& unit : units) std::ignore = unit.ir.release();
      std::ignore = llvm_.release();
      throw Error(concat("LLVM could not ", name, " for ", to_string(context_.architecture), ": ", *failure), notes);
    }
    timings_.emplace_back(name, std::chrono::steady_clock::now() - start);
  }

  void read_inputs() {
    for (const std::string& path : job_.options.inputs) {
      if (is_contract_file(path)) continue;
      if (const auto done = read_ahead_.extract(path)) {
        std::ranges::move(done.mapped(), std::back_inserter(program_->units));
        continue;
      }
      run("read " + path, [&](Program& program) {
        diagnostics_.attempt([&] { std::ranges::move(read_input(path, context_), std::back_inserter(program.units)); });
      });
    }
    diagnostics_.throw_if_errors();
  }

  const Job& job_;
  SourceOptions sources_;
  /// Whether a failure now would be that of LLVM or ptxas, and not of a check.
  bool blames_compiler_ = false;
  Diagnostics diagnostics_;
  std::unique_ptr<llvm::LLVMContext> llvm_ = std::make_unique<llvm::LLVMContext>();
  FrontendContext context_;
  std::unique_ptr<Program> program_;
  std::map<std::string, std::vector<Unit>> read_ahead_;
  decltype(LinkReport::timings) timings_;
};

/// Adds the bodies and images of one architecture, in which each variant is a function of its own.
void append(Module& whole, Module part) {
  std::map<std::string, std::size_t> positions;
  for (const auto& [position, function] : llvm::enumerate(whole.functions)) positions[function.name] = position;
  for (Function& function : part.functions) {
    if (function.is_kernel()) function.bodies.front().image += whole.images.size();
    const auto [position, is_new] = positions.emplace(function.name, whole.functions.size());
    if (is_new) whole.functions.push_back({function.name});
    whole.functions[position->second].bodies.push_back(std::move(function.bodies.front()));
  }
  std::ranges::move(part.images, std::back_inserter(whole.images));
}

std::deque<Link> start_links(const Job& job) {
  std::deque<Link> links;
  for (const Architecture architecture : job.options.architectures)
    links.emplace_back(job, architecture, LinkMode::Module);
  return links;
}

/// Runs a step of each link on a thread of its own.
template <class Result> std::vector<Result> run_each(std::deque<Link>& links, Result (Link::*step)()) {
  std::vector<std::future<Result>> started;
  started.reserve(links.size());
  for (Link& link : links) started.push_back(std::async(std::launch::async, step, &link));
  std::vector<Result> results;
  Diagnostics errors;
  for (std::future<Result>& result : started) errors.attempt([&] { results.push_back(result.get()); });
  errors.throw_if_errors();
  return results;
}

Module finish_links(std::deque<Link>& links, LinkReport& report) {
  Module module;
  for (Module& part : run_each(links, &Link::link)) append(module, std::move(part));
  for (const Link& done : links) done.add_to(report);
  return module;
}

} // namespace

Module link(const LinkOptions& options, LinkReport& report) {
  const Job job(options);
  std::deque<Link> links = start_links(job);
  return finish_links(links, report);
}

Module link_with_cache(const LinkOptions& options, LinkReport& report) {
  const Recording recording;
  for (const std::string& input : options.inputs) observe(Query::Contents, input);
  const Job job(options);
  observe(Query::Stamp, job.toolkit.libdevice());
  std::deque<Link> links = start_links(job);
  const auto finish = [&] { return finish_links(links, report); };
  std::vector<std::string> python_output;
  for (const std::optional<std::string>& output : run_each(links, &Link::run_python)) {
    // The other inputs may have errors to report too.
    if (!output) return finish();
    python_output.push_back(*output);
  }
  Module module = find_or_link(options, job.toolkit, python_output, recording, report, finish);
  // The same code may have come from other imports than the last time.
  for (const Link& link : links) report.add({}, link.dependencies());
  return module;
}

CompiledUnit compile(const LinkOptions& options, UnitFormat format, LinkReport& report) {
  const Job job(options);
  Link partial(job, options.architectures.front(), LinkMode::Partial);
  CompiledUnit unit = partial.compile(format);
  append(unit.contents, std::exchange(unit.contents, {}));
  partial.add_to(report);
  return unit;
}

Inspection inspect(const LinkOptions& options, LinkReport& report) {
  const Job job(options);
  Link partial(job, options.architectures.front(), LinkMode::Partial);
  Inspection inspection = partial.inspect();
  append(inspection.module, std::exchange(inspection.module, {}));
  partial.add_to(report);
  return inspection;
}

} // namespace ferrule
