// Runs ptxas on each image, in parallel, or takes its cubin from the cache.
#include "abi/fault.hpp"
#include "abi/support/files.hpp"
#include "abi/support/text.hpp"
#include "frontends/binary/cubin.hpp"
#include "frontends/ir/references.hpp"
#include "frontends/ptx/frontend.hpp"
#include "frontends/ptx/tokens.hpp"
#include "linker/cache/cache.hpp"
#include "linker/emit/codegen.hpp"
#include "linker/emit/occupancy.hpp"
#include "linker/emit/passes.hpp"
#include "linker/emit/ptx_version.hpp"
#include "linker/program/parallel.hpp"

namespace ferrule {
namespace {

/// The source line that a line of PTX came from, by the `.loc` before it.
Location source_of(llvm::StringRef ptx, std::uint32_t wanted) {
  std::map<std::uint32_t, std::string> files;
  std::array<std::uint32_t, 3> place{};
  std::uint32_t number = 0;
  for (llvm::StringRef line : llvm::split(ptx, '\n')) {
    line = line.ltrim();
    if (++number <= wanted && line.consume_front(".loc") && line.ltrim() != line) {
      for (std::uint32_t& part : place) (line = line.ltrim()).consumeInteger(10, part);
    } else if (std::uint32_t file = 0; line.consume_front(".file") && !line.ltrim().consumeInteger(10, file)) {
      files[file] = ptx::unescape(line.slice(line.find('"'), line.rfind('"') + 1));
    }
  }
  return {files[place[0]], place[1], place[2]};
}

/// ptxas writes: ptxas FILE, line 12; error   : MESSAGE
std::vector<Diagnostic> parse_complaints(llvm::StringRef output, const Image& image, const Unit* unit) {
  std::vector<Diagnostic> complaints;
  for (const llvm::StringRef line : llvm::split(output.trim(), '\n')) {
    const auto [head, message] = line.split(" : ");
    if (head.contains("bytes stack frame") || head.contains("warning") || head.contains("info") ||
        message.contains("aborted due to errors"))
      continue;
    Location location{unit != nullptr ? unit->path : ""};
    if (std::uint32_t number = 0; !head.split(", line ").second.split(';').first.getAsInteger(10, number)) {
      const bool is_the_input = unit != nullptr && llvm::StringRef(unit->path).ends_with_insensitive(".ptx");
      location = is_the_input ? Location{unit->path, number} : source_of(image.ptx, number);
    }
    complaints.push_back({Severity::Error, location,
                          concat("ptxas refuses the code for ", to_string(image.architecture), ": ",
                                 (message.empty() ? line : message).trim().str())});
  }
  return complaints;
}

/// ptxas puts each source file's mtime into the cubin, unless it is told one.
std::string with_fixed_times(llvm::StringRef ptx) {
  std::string text;
  for (const llvm::StringRef line : llvm::split(ptx, '\n')) {
    const bool lacks_time = line.ltrim().starts_with(".file") && line.rtrim().ends_with("\"");
    text.append(lacks_time ? line.rtrim() : line).append(lacks_time ? ", 1, 1\n" : "\n");
  }
  return text;
}

/// Not counting a body past its limits, which few launches need.
bool has_checks(const Program& program, llvm::Function& kernel) {
  const LinkedFunction& linked = program.functions.at(kernel.getName().str());
  return linked.is_guarded && linked.past_limits_of.empty() &&
         reachable_from({&kernel}).contains(program.ir->getNamedGlobal(fault_variable));
}

/// The kernels of an image whose registers Ferrule may limit: those that it has compiled from foreign or tile code, and
/// whose authors have set no limit.
std::map<std::string, BlockNeeds> find_budgetable(const Program& program, const Image& image,
                                                  const std::vector<const Body*>& bodies) {
  std::map<std::string, BlockNeeds> kernels;
  // Warps that hand registers to each other count on the number that the block starts with.
  if (llvm::StringRef(image.ptx).contains("setmaxnreg")) return kernels;
  for (const Body& body : llvm::make_pointee_range(bodies)) {
    if (untouched_unit(program, body) != nullptr) continue;
    llvm::Function* kernel = program.ir->getFunction(body.entry);
    const auto block = constant_shape(body.contract.block);
    const auto shared = body.contract.shared ? evaluate(*body.contract.shared) : 0;
    if (kernel != nullptr && block && !kernel->hasFnAttribute("nvvm.maxnreg") &&
        body.contract.find_option("min_blocks") == nullptr &&
        program.functions.at(body.entry).definition().symbol->safety.value_or(Safety{.is_tile = true}).is_tile)
      kernels[body.entry] = {static_cast<std::uint32_t>(thread_count(*block)),
                             static_cast<std::uint64_t>(shared.value_or(0)), has_checks(program, *kernel)};
  }
  return kernels;
}

/// Gives the image its cubin, and its PTX the lowest version. Returns what ptxas said, if it failed.
std::optional<ProgramResult> assemble(Image& image, const FrontendContext& context, bool is_relocatable,
                                      const std::map<std::string, BlockNeeds>& budgetable) {
  if (image.ptx.empty()) return std::nullopt;
  const std::filesystem::path ptxas = context.toolkit.ptxas();
  const auto spell_needs = [](const auto& kernel) {
    return concat(kernel.first, ' ', kernel.second.threads, ' ', kernel.second.dynamic_shared, ' ',
                  kernel.second.has_checks);
  };
  const CacheEntry entry(context.options.cache,
                         concat("cubin\n", identify_tools(context.toolkit), to_string(image.architecture), ' ',
                                is_relocatable, '\n', join(budgetable, " ", spell_needs), '\n', image.ptx));
  // An entry is the version in one byte, and then the cubin.
  if (const auto known = entry.read(); known && !known->empty()) {
    image.ptx = retarget_ptx(image.ptx, static_cast<unsigned char>(known->front()), image.architecture);
    image.cubin = known->substr(1);
    return std::nullopt;
  }
  const TemporaryFolder folder;
  std::vector<std::string> command = {ptxas,
                                      "-arch",
                                      to_string(image.architecture),
                                      "-lineinfo",
                                      folder.path() / "image.ptx",
                                      "-o",
                                      folder.path() / "image.cubin"};
  if (is_relocatable) command.emplace_back("--compile-only");
  if (!budgetable.empty()) command.emplace_back("--verbose");
  const auto run_ptxas = [&](const std::string& ptx) {
    write_file(folder.path() / "image.ptx", with_fixed_times(ptx));
    return run_program(command);
  };
  const int newest = context.toolkit.ptx_version;
  int version = std::min(first_ptx_version(image.architecture), newest);
  ProgramResult result;
  while (true) {
    image.ptx = retarget_ptx(image.ptx, version, image.architecture);
    result = run_ptxas(image.ptx);
    if (result.status == 0 || version == newest) break;
    version = std::min(next_ptx_version(result.output, version).value_or(newest), newest);
  }
  if (result.status != 0 && result.output.find("Internal error: writing file") == std::string::npos) return result;
  // On a full disk it may also write the start of a cubin, and report success.
  if (result.status == 0) image.cubin = read_file(folder.path() / "image.cubin");
  const auto assemble_again = [&](const std::string& ptx) {
    const ProgramResult again = run_ptxas(ptx);
    return again.status == 0 ? std::optional(again.output) : std::nullopt;
  };
  if (!is_relocatable && raise_occupancy(image.ptx, result.output, budgetable, image.architecture, assemble_again))
    image.cubin = read_file(folder.path() / "image.cubin");
  if (binary::missing_bytes(image.cubin) != 0)
    throw EnvironmentError("ptxas wrote only a part of its output; is the disk of the temporary folder full?");
  entry.write(static_cast<char>(version) + image.cubin);
  return std::nullopt;
}

} // namespace

void assemble_images(Program& program, Module& module) {
  std::vector<std::vector<const Body*>> kernels(module.images.size());
  for (const Function& function : module.functions)
    if (function.is_kernel()) kernels[function.bodies.front().image].push_back(&function.bodies.front());
  // The largest start first, so that the cores run out of work at about the same time.
  auto order = llvm::to_vector(llvm::seq(module.images.size()));
  std::ranges::sort(order, std::greater(), [&](std::size_t number) { return module.images[number].ptx.size(); });
  std::vector<std::optional<ProgramResult>> failures(order.size());
  parallel_for(order.size(), [&](std::size_t position) {
    const std::size_t number = order[position];
    Image& image = module.images[number];
    failures[number] = assemble(image, program.context, number == program.binaries.image,
                                find_budgetable(program, image, kernels[number]));
  });

  for (const auto& [failure, image, bodies] : llvm::zip(failures, module.images, kernels)) {
    if (!failure) continue;
    std::vector<Diagnostic> complaints =
        parse_complaints(failure->output, image, untouched_unit(program, *bodies.back()));
    if (complaints.empty())
      throw EnvironmentError(concat("ptxas failed with status ", failure->status), {{{}, failure->output}});
    complaints.back().notes = note_newer_inputs(program);
    throw Error(std::move(complaints));
  }
}

} // namespace ferrule
