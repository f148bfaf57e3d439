// The module's code: an image for each unit that stays as it came, one for each variant that can stand alone, one for
// all that is joined to relocatable cubins, and one for the rest.
#include "abi/support/files.hpp"
#include "abi/support/text.hpp"
#include "frontends/binary/cubin.hpp"
#include "frontends/context/unit_notes.hpp"
#include "frontends/ir/target.hpp"
#include "frontends/ptx/frontend.hpp"
#include "frontends/ptx/tokens.hpp"
#include "linker/cache/cache.hpp"
#include "linker/emit/codegen.hpp"
#include "linker/emit/occupancy.hpp"
#include "linker/emit/passes.hpp"
#include "linker/emit/ptx_version.hpp"

#include <llvm/Support/Threading.h>
#include <llvm/Transforms/Utils/Cloning.h>

#include <future>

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

const LinkedFunction& linked(const Program& program, const Body& body) {
  return program.functions.find(body.entry)->second;
}

/// Null for a kernel of the linked image.
const Unit* untouched_unit(const Program& program, const Body& body) {
  const Unit* unit = linked(program, body).definition().unit;
  return llvm::is_contained(program.untouched, unit) ? unit : nullptr;
}

bool is_variant(const Module& module, const Function& function) {
  return std::ranges::count(module.functions, function.name, &Function::name) > 1;
}

/// Whether it uses no variable that it could share with another kernel.
bool can_stand_alone(llvm::Function& kernel) { return llvm::none_of(reachable_from({&kernel}), is_shared_state); }

std::string generate_part(Program& program, const std::vector<llvm::GlobalValue*>& kernels, Architecture architecture) {
  const GlobalSet live = reachable_from(kernels);
  llvm::ValueToValueMapTy copies;
  const auto part =
      llvm::CloneModule(*program.ir, copies, [&](const llvm::GlobalValue* value) { return live.contains(value); });
  for (llvm::GlobalValue& value : llvm::make_early_inc_range(part->global_values()))
    if (value.isDeclaration() && value.use_empty()) value.eraseFromParent();
  return generate_ptx(program, *part, architecture);
}

/// ptxas puts each source file's time of change into the cubin, unless it is told one.
std::string with_fixed_times(llvm::StringRef ptx) {
  std::string text;
  for (const llvm::StringRef line : llvm::split(ptx, '\n')) {
    const bool lacks_time = line.ltrim().starts_with(".file") && line.rtrim().ends_with("\"");
    text.append(lacks_time ? line.rtrim() : line).append(lacks_time ? ", 1, 1\n" : "\n");
  }
  return text;
}

/// The kernels of an image whose registers Ferrule may budget: those that it has compiled from foreign code, and whose
/// authors have set no limit.
std::map<std::string, BlockNeeds> find_budgetable(const Program& program, const Module& module, std::size_t image) {
  std::map<std::string, BlockNeeds> kernels;
  // Warps that hand registers to each other count on the number that the block starts with.
  if (llvm::StringRef(module.images[image].ptx).contains("setmaxnreg")) return kernels;
  for (const Function& function : module.functions) {
    const Body& body = function.bodies.front();
    if (!function.is_kernel() || body.image != image || untouched_unit(program, body) != nullptr) continue;
    const llvm::Function* kernel = program.ir->getFunction(body.entry);
    const auto block = constant_shape(body.contract.block);
    const auto shared = body.contract.shared ? evaluate(*body.contract.shared) : 0;
    if (kernel != nullptr && block && !kernel->hasFnAttribute("nvvm.maxnreg") &&
        body.contract.find_option("min_blocks") == nullptr && !linked(program, body).definition().symbol->safety)
      kernels[body.entry] = {static_cast<std::uint32_t>(thread_count(*block)),
                             static_cast<std::uint64_t>(shared.value_or(0))};
  }
  return kernels;
}

/// Gives the image its cubin, and its PTX the lowest version. Returns what ptxas said, if it failed.
/// The result is cached if there are `tools` to key it on.
std::optional<ProgramResult> assemble(Image& image, const FrontendContext& context, const std::string& tools,
                                      bool is_relocatable, const std::map<std::string, BlockNeeds>& budgetable) {
  if (image.ptx.empty()) return std::nullopt;
  const std::filesystem::path ptxas = context.toolkit.ptxas();
  const auto spell_needs = [](const auto& kernel) {
    return concat(kernel.first, ' ', kernel.second.threads, ' ', kernel.second.dynamic_shared);
  };
  const CacheEntry entry(
      !tools.empty() && !is_relocatable ? context.options.cache : "",
      concat(tools, to_string(image.architecture), '\n', join(budgetable, " ", spell_needs), '\n', image.ptx));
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

void emit_images(Program& program, Module& module) {
  const FrontendContext& context = program.context;
  // By the unit, or the variant, that has it to itself.
  std::map<const void*, std::uint32_t> numbers;
  std::map<std::uint32_t, std::vector<llvm::GlobalValue*>> kernels;
  Binaries& binaries = program.binaries;
  const GlobalSet joined = find_joined(program);
  for (Function& function : module.functions) {
    if (!function.is_kernel()) continue;
    Body& body = function.bodies.front();
    const Unit* unit = untouched_unit(program, body);
    const Unit* cubin = binaries.owners.lookup(body.entry);
    llvm::Function* kernel = unit == nullptr && cubin == nullptr ? program.ir->getFunction(body.entry) : nullptr;
    const void* owner = cubin != nullptr ? cubin : unit;
    if (kernel != nullptr && is_variant(module, function) && can_stand_alone(*kernel)) owner = kernel;
    if (joined.contains(kernel) || llvm::is_contained(binaries.relocatable, cubin)) owner = &binaries;
    const auto [number, is_new] = numbers.emplace(owner, module.images.size());
    body.image = number->second;
    if (owner == &binaries) binaries.image = body.image;
    if (kernel != nullptr) kernels[body.image].push_back(kernel);
    if (!is_new) continue;
    Image& image = module.images.emplace_back(context.architecture);
    if (linked(program, body).definition().unit->is_for_one_chip) image.architecture.suffix = 'a';
    if (unit != nullptr && unit->ptx)
      image.ptx = retarget_ptx(without_notes(unit->ptx->text), context.toolkit.ptx_version, image.architecture);
  }
  if (binaries.image && !joined.empty()) kernels[*binaries.image].assign(joined.begin(), joined.end());
  const bool is_whole = kernels.size() == 1 && binaries.owners.empty();
  for (const auto& [number, own] : kernels) {
    Image& image = module.images[number];
    image.ptx = is_whole ? generate_ptx(program, *program.ir, image.architecture)
                         : generate_part(program, own, image.architecture);
  }
}

void assemble_images(Program& program, Module& module) {
  std::vector<const Function*> users(module.images.size());
  for (const Function& function : module.functions)
    if (function.is_kernel()) users[function.bodies.front().image] = &function;
  std::vector<std::optional<ProgramResult>> failures(users.size());
  const auto is_cached = [&](const Function* user) { return is_variant(module, *user); };
  const std::string tools = llvm::any_of(users, is_cached) ? identify_tools(program.context.toolkit) : "";
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t number = 0; (number = next++) < users.size();)
      failures[number] = assemble(module.images[number], program.context, is_cached(users[number]) ? tools : "",
                                  number == program.binaries.image, find_budgetable(program, module, number));
  };
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min<std::size_t>(users.size(), llvm::hardware_concurrency().compute_thread_count()))
    helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();

  for (const auto& [failure, image, user] : llvm::zip(failures, module.images, users)) {
    if (!failure) continue;
    std::vector<Diagnostic> complaints =
        parse_complaints(failure->output, image, untouched_unit(program, user->bodies.front()));
    if (complaints.empty())
      throw EnvironmentError(concat("ptxas failed with status ", failure->status), {{{}, failure->output}});
    complaints.back().notes = note_newer_inputs(program);
    throw Error(std::move(complaints));
  }
}

} // namespace ferrule
