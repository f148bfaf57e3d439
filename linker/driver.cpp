// Runs a link: compiles the inputs (inputs.cpp), and then takes each architecture through the passes (pipeline.cpp).
// Each architecture is a link of its own, since sources may differ by it.
#include "abi/support/files.hpp"
#include "abi/support/text.hpp"
#include "abi/tuning.hpp"
#include "frontends/context/observations.hpp"
#include "frontends/cuda/nvcc.hpp"
#include "linker/cache/cache.hpp"
#include "linker/cache/module_cache.hpp"
#include "linker/check.hpp"
#include "linker/drafts.hpp"
#include "linker/emit/codegen.hpp"
#include "linker/emit/passes.hpp"
#include "linker/inputs.hpp"
#include "linker/linker.hpp"
#include "linker/pipeline.hpp"
#include "linker/program/crash_recovery.hpp"
#include "linker/program/ir_dumps.hpp"
#include "linker/program/parallel.hpp"
#include "linker/resolve/passes.hpp"
#include "linker/verdicts.hpp"

namespace ferrule {
namespace {

using Timings = decltype(LinkReport::timings);

/// Adds to the entries of the same name, which come from other architectures.
void add_timings(LinkReport& report, const Timings& timings) {
  for (const auto& [name, time] : timings) {
    const auto known = std::ranges::find(report.timings, name, &Timings::value_type::first);
    (known != report.timings.end() ? *known : report.timings.emplace_back(name, 0)).second += time;
  }
}

/// What all architectures share.
class Job {
public:
  Job(const LinkOptions& options, LinkReport& report, bool wants_drafts = false)
      : options(options), sources{options.include_folders, options.definitions,
                                  options.uses_cache && !options.dumps() ? cache_folder() : "", options.nvcc_flags,
                                  options.compile_commands},
        cache_limit(sources.cache), contracts(read_contract_files(options.inputs)), toolkit(Toolkit::find()) {
    sources.wants_drafts = wants_drafts;
    sources.interpreters = options.interpreters;
    for (const std::string& path : options.inputs)
      if (is_tuning_file(path)) llvm::append_range(tuning, parse_tuning(read_text_file(path), path));
    check_architectures();
    check_pass_names(options);
    create_query_folder();
    // The first call lists the loaded libraries, so it must come before a frontend loads another.
    identify_tools(toolkit);
    for (const Architecture architecture : options.architectures)
      for (const std::string& path : options.inputs)
        if (!is_contract_file(path) && !is_tuning_file(path)) inputs.push_back({path, architecture});
    compile_inputs(inputs, {options, sources, contracts, toolkit});
    for (const InputTask& input : inputs)
      add_timings(report, {{concat("read ", input.path, input.was_cached ? " (cached)" : ""), input.time}});
  }

  llvm::ArrayRef<InputTask> inputs_for(Architecture architecture) const {
    const auto is_for_it = [&](const InputTask& input) { return input.architecture == architecture; };
    return llvm::ArrayRef(inputs).drop_until(is_for_it).take_while(is_for_it);
  }

  const LinkOptions& options;
  SourceOptions sources;
  CacheLimit cache_limit;
  ContractFiles contracts;
  std::vector<TunedChoice> tuning;
  Toolkit toolkit;
  /// By architecture, and then in the order of the command line.
  std::vector<InputTask> inputs;

private:
  void check_architectures() const {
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

  void create_query_folder() const {
    std::error_code problem;
    if (!options.query_folder.empty()) create_directories(options.query_folder, problem);
    if (problem)
      throw EnvironmentError(concat("cannot create ", quote(options.query_folder.string()), ": ", problem.message()));
  }
};

/// One architecture's way through the passes.
class Link {
public:
  Link(const Job& job, Architecture architecture, LinkMode mode)
      : Link(job, architecture, mode, job.options, job.contracts) {}
  Link(const Job& job, Architecture architecture, LinkMode mode, const LinkOptions& options,
       const ContractFiles& contracts)
      : job_(job), inputs_(job.inputs_for(architecture)),
        context_{*llvm_, architecture, job.toolkit, job.sources, contracts, diagnostics_},
        program_(new Program(options, context_, mode)) {
    forward_diagnostics(*llvm_, diagnostics_);
  }

  /// Clang may accept a file that LLVM or ptxas then cannot compile, such as one with assembly that only nvcc
  /// understands. Then the link is made again, through nvcc. If that fails too, the first errors are reported.
  Module link() {
    try {
      return make_module();
    } catch (const Error&) {
      if (!blames_compiler_ || !has_nvcc(job_.toolkit) || llvm::none_of(job_.options.inputs, is_cuda_file)) throw;
      std::optional<Module> module = link_through_nvcc();
      if (!module) throw;
      return std::move(*module);
    }
  }

  CompiledUnit compile(UnitFormat format) {
    check();
    for (const Unit& unit : program_->units)
      if (unit.machine_code)
        throw Error(Location{unit.path}, "this is machine code, which has no PTX or bitcode; link it as it is");
    run({"drop inseparable bodies", drop_inseparable_bodies});
    CompiledUnit unit{.contents = describe_functions(*program_)};
    run({"write unit", [&](Program& program) {
           unit.bytes = format == UnitFormat::Ptx ? write_ptx_unit(program) : write_bitcode_unit(program);
         }});
    return unit;
  }

  Inspection inspect() {
    check();
    Inspection inspection{describe_functions(*program_)};
    llvm::append_range(inspection.drafts, llvm::make_second_range(context_.drafts));
    inspection.remarks = context_.remarks;
    return inspection;
  }

  bool needs_drafts() {
    load();
    return ferrule::needs_drafts(*program_);
  }

  /// As TrialLink describes it.
  void try_out(llvm::function_ref<void(Program&)> once_loaded, llvm::function_ref<void(Program&)> once_merged) {
    load();
    once_loaded(*program_);
    for (const Phase& phase : pipeline().merging) run_phase(phase);
    run({"draft contracts", [&](Program& program) { once_merged(program); }});
  }

  void add_to(LinkReport& report) const {
    std::vector<std::string> files = job_.options.inputs;
    std::erase_if(files, [](const std::string& input) { return input.starts_with(python_module_prefix); });
    report.add(diagnostics_.all(), files);
    report.add({}, context_.dependencies);
    add_timings(report, timings_);
  }

private:
  void load() {
    blames_compiler_ = llvm::any_of(inputs_, std::mem_fn(&InputTask::has_crashed));
    run_phase({{loading_step, [&](Program& program) {
                  for (const InputTask& input : inputs_) load_input(input.compiled, program);
                }}});
  }

  void check() {
    load();
    for (const Phase& phase : llvm::concat<const Phase>(pipeline().merging, pipeline().checking)) run_phase(phase);
  }

  Module make_module() {
    check();
    run_phase(pipeline().optimisation);
    blames_compiler_ = true;
    run_phase(pipeline().code_generation);
    blames_compiler_ = false;
    run_phase(pipeline().finishing);
    return std::move(module_);
  }

  std::optional<Module> link_through_nvcc() {
    SourceOptions sources = job_.sources;
    sources.prefers_nvcc = true;
    std::vector<InputTask> inputs = inputs_;
    Link second(job_, context_.architecture, LinkMode::Module);
    second.inputs_ = inputs;
    std::optional<Module> module;
    Diagnostics().attempt([&] {
      for (InputTask& input : inputs)
        if (is_cuda_file(input.path)) {
          input = {input.path, input.architecture};
          compile_inputs(input, {job_.options, sources, job_.contracts, job_.toolkit});
        }
      module = second.make_module();
    });
    if (!module) return std::nullopt;
    diagnostics_ = second.diagnostics_;
    llvm::append_range(context_.dependencies, second.context_.dependencies);
    timings_ = second.timings_;
    return module;
  }

  void run_phase(const Phase& phase) {
    for (const Pass& pass : phase) run(pass);
    diagnostics_.throw_if_errors();
  }

  void run(const Pass& pass) {
    const auto start = std::chrono::steady_clock::now();
    const std::string architecture = to_string(context_.architecture);
    if (job_.options.progress) job_.options.progress(concat(architecture, ": ", quote(pass.name)));
    const auto crash = run_with_crash_recovery([&] {
      pass.run(*program_, module_);
      dump_ir_after(pass.name, *program_);
    });
    if (crash) {
      blames_compiler_ = true;
      const std::vector<Note> notes = note_newer_inputs(*program_);
      // Their state is unknown, and destroying them could crash again.
      std::ignore = program_.release();
      std::ignore = llvm_.release();
      throw Error(concat("LLVM could not ", pass.name, " for ", architecture, ": ", *crash), notes);
    }
    timings_.emplace_back(pass.name, std::chrono::steady_clock::now() - start);
  }

  const Job& job_;
  llvm::ArrayRef<InputTask> inputs_;
  /// Whether a failure now would be that of LLVM or ptxas, and not of a check.
  bool blames_compiler_ = false;
  Diagnostics diagnostics_;
  std::unique_ptr<llvm::LLVMContext> llvm_ = std::make_unique<llvm::LLVMContext>();
  FrontendContext context_;
  std::unique_ptr<Program> program_;
  Module module_;
  Timings timings_;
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

Module link_architectures(const Job& job, LinkReport& report) {
  std::deque<Link> links;
  for (const Architecture architecture : job.options.architectures)
    links.emplace_back(job, architecture, LinkMode::Module);
  std::vector<Module> parts(links.size());
  std::vector<Diagnostics> failures(links.size());
  const auto link_one = [&](std::size_t number) {
    failures[number].attempt([&] { parts[number] = links[number].link(); });
  };
  // The dumps of one architecture stay together.
  if (dumps_ir(job.options))
    llvm::for_each(llvm::seq(links.size()), link_one);
  else
    parallel_for(links.size(), link_one);

  Diagnostics errors;
  for (const Diagnostics& failure : failures) errors.attempt([&] { failure.throw_if_errors(); });
  errors.throw_if_errors();
  Module module;
  for (Module& part : parts) append(module, std::move(part));
  for (const Link& done : links) done.add_to(report);
  return module;
}

} // namespace

Module link(const LinkOptions& options, LinkReport& report) {
  const Job job(options, report);
  const auto link_all = [&](LinkReport& into) { return link_architectures(job, into); };
  Module module =
      job.sources.cache.empty()
          ? link_all(report)
          : find_or_link(options, job.toolkit, identify_inputs(job.inputs, job.contracts), report, link_all);
  apply_tuning(module, job.tuning);
  return module;
}

CompiledUnit compile(LinkOptions options, UnitFormat format, LinkReport& report) {
  // That is left to the link, which knows the callees.
  options.guards = false;
  const Job job(options, report);
  Link partial(job, options.architectures.front(), LinkMode::Partial);
  CompiledUnit unit = partial.compile(format);
  append(unit.contents, std::exchange(unit.contents, {}));
  partial.add_to(report);
  return unit;
}

Inspection inspect(const LinkOptions& options, const std::optional<std::string>& drafted, LinkReport& report) {
  const Job job(options, report, drafted.has_value());
  const Architecture architecture = options.architectures.front();
  const auto try_out = [&](llvm::ArrayRef<Contract> drafts, auto once_loaded, auto once_merged) {
    LinkOptions own = options;
    own.guards &= !drafts.empty();
    ContractFiles contracts = job.contracts;
    llvm::append_range(contracts.contracts, drafts);
    Link trial(job, architecture, LinkMode::Partial, own, contracts);
    trial.try_out(once_loaded, once_merged);
    if (drafts.empty()) trial.add_to(report);
  };
  Inspection inspection;
  if (drafted && Link(job, architecture, LinkMode::Partial).needs_drafts()) {
    inspection = draft_contracts(try_out, *drafted);
  } else if (drafted && !drafted->empty()) {
    throw Error("--kernel chooses among the kernels of CUDA C++ inputs that have no contracts, and there are none");
  } else {
    Link partial(job, architecture, LinkMode::Partial);
    inspection = partial.inspect();
    partial.add_to(report);
  }
  append(inspection.module, std::exchange(inspection.module, {}));
  apply_tuning(inspection.module, job.tuning);
  return inspection;
}

} // namespace ferrule
