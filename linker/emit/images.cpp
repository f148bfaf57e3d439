// Divides the kernels among images, and generates each image's PTX.
//
// A device loads an image as a whole, and ptxas compiles it as a whole. There is one for each unit whose PTX is kept as
// it came, one for all that is joined to relocatable cubins, one for each variant that shares no variable with another
// kernel, and one for the rest. So a launch loads only the variant that it uses, and a new variant leaves the cached
// code of the others valid. But ptxas takes far longer to start than to compile a small kernel. So a kernel gets at
// most 64 images: of 4,096 variants, each 64 in a row share one.
//
// Each image's IR is written as bitcode. That is its key in the cache, and on a miss it is read into an LLVMContext of
// its own, so that images are compiled in parallel.
#include "frontends/ir/target.hpp"
#include "frontends/ptx/frontend.hpp"
#include "linker/cache/cache.hpp"
#include "linker/cache/encoding.hpp"
#include "linker/emit/codegen.hpp"
#include "linker/emit/passes.hpp"
#include "linker/program/crash_recovery.hpp"
#include "linker/program/parallel.hpp"

#include <llvm/Transforms/Utils/Cloning.h>

namespace ferrule {
namespace {

constexpr std::size_t max_images_per_kernel = 64;
constexpr std::size_t bodies_past_limits_per_image = 8;

/// Whether it uses no variable that it could share with another kernel.
bool can_stand_alone(llvm::Function& kernel) { return llvm::none_of(reachable_from({&kernel}), is_shared_state); }

/// Puts the variants of each kernel into batches that share an image.
class VariantBatches {
public:
  VariantBatches(const Program& program, const Module& module) {
    for (const Function& function : module.functions)
      if (program.functions.at(function.bodies.front().entry).past_limits_of.empty()) ++counts_[function.name];
  }

  bool has_variants(const std::string& name) const { return counts_.at(name) > 1; }

  /// Returns the first variant of the batch that `variant` joins. Code for one chip cannot share with portable code.
  llvm::Function* add(const std::string& name, llvm::Function* variant, bool is_for_one_chip) {
    auto& [first, size] = open_batches_[{name, is_for_one_chip}];
    if (size++ % llvm::divideCeil(counts_.at(name), max_images_per_kernel) == 0) first = variant;
    return first;
  }

  /// Most programs never launch past the limits, so those bodies have batches apart, whichever kernel they are of.
  llvm::Function* add_past_limits(llvm::Function* body, bool is_for_one_chip) {
    auto& [first, size] = open_batches_[{"", is_for_one_chip}];
    if (size++ % bodies_past_limits_per_image == 0) first = body;
    return first;
  }

private:
  std::map<std::string, std::size_t> counts_;
  std::map<std::pair<std::string, bool>, std::pair<llvm::Function*, std::size_t>> open_batches_;
};

/// For each image that needs code generation, its kernels.
using ImageRoots = std::map<std::uint32_t, std::vector<llvm::GlobalValue*>>;

ImageRoots assign_images(Program& program, Module& module) {
  const FrontendContext& context = program.context;
  // By the unit, or the variant, that has it to itself.
  std::map<const void*, std::uint32_t> numbers;
  ImageRoots kernels;
  VariantBatches batches(program, module);
  Binaries& binaries = program.binaries;
  const GlobalSet joined = find_joined(program);
  for (Function& function : module.functions) {
    if (!function.is_kernel()) continue;
    Body& body = function.bodies.front();
    const Unit* unit = untouched_unit(program, body);
    const Unit* cubin = binaries.owners.lookup(body.entry);
    llvm::Function* kernel = unit == nullptr && cubin == nullptr ? program.ir->getFunction(body.entry) : nullptr;
    const void* owner = cubin != nullptr ? cubin : unit;
    const LinkedFunction& linked = program.functions.at(body.entry);
    const bool is_for_one_chip = linked.definition().unit->is_for_one_chip;
    if (kernel != nullptr && !linked.past_limits_of.empty() && can_stand_alone(*kernel))
      owner = batches.add_past_limits(kernel, is_for_one_chip);
    else if (kernel != nullptr && batches.has_variants(function.name) && can_stand_alone(*kernel))
      owner = batches.add(function.name, kernel, is_for_one_chip);
    if (joined.contains(kernel) || llvm::is_contained(binaries.relocatable, cubin)) owner = &binaries;
    const auto [number, is_new] = numbers.emplace(owner, module.images.size());
    body.image = number->second;
    if (owner == &binaries) binaries.image = body.image;
    if (kernel != nullptr) kernels[body.image].push_back(kernel);
    if (!is_new) continue;
    Image& image = module.images.emplace_back(context.architecture);
    if (is_for_one_chip) image.architecture.suffix = 'a';
    if (unit != nullptr && unit->ptx)
      image.ptx = retarget_ptx(without_notes(unit->ptx->text), context.toolkit.ptx_version, image.architecture);
  }
  if (binaries.image && !joined.empty()) kernels[*binaries.image].assign(joined.begin(), joined.end());
  return kernels;
}

/// A copy of these kernels, with all that they use.
std::unique_ptr<llvm::Module> extract(const llvm::Module& whole, const std::vector<llvm::GlobalValue*>& kernels) {
  const GlobalSet live = reachable_from(kernels);
  llvm::ValueToValueMapTy copies;
  auto part = llvm::CloneModule(whole, copies, [&](const llvm::GlobalValue* value) { return live.contains(value); });
  for (llvm::GlobalValue& value : llvm::make_early_inc_range(part->global_values()))
    if (value.isDeclaration() && value.use_empty()) value.eraseFromParent();
  return part;
}

/// The code generation of one image.
struct CodeTask {
  Image* image;
  std::string bitcode;
  Diagnostics errors;
};

void generate(CodeTask& task, const Program& program) {
  const Architecture architecture = task.image->architecture;
  const CacheEntry entry(program.context.options.cache,
                         encode("PTX", identify_tools(program.context.toolkit), architecture, task.bitcode));
  if (auto known = entry.read()) {
    task.image->ptx = std::move(*known);
    return;
  }
  llvm::LLVMContext context;
  forward_diagnostics(context, task.errors);
  const std::unique_ptr<llvm::Module> module = read_exact_bitcode(task.bitcode, "", context);
  context.setDiscardValueNames(true);
  task.image->ptx = generate_ptx(program, *module, architecture);
  if (task.errors.all().empty()) entry.write(task.image->ptx);
}

} // namespace

const Unit* untouched_unit(const Program& program, const Body& body) {
  const LinkedFunction& kernel = program.functions.at(body.entry);
  return program.is_untouched(kernel) ? kernel.definition().unit : nullptr;
}

void emit_images(Program& program, Module& module) {
  const ImageRoots roots = assign_images(program, module);
  const bool is_whole = roots.size() == 1 && program.binaries.owners.empty();
  std::vector<CodeTask> tasks;
  for (const auto& [number, kernels] : roots)
    tasks.push_back({&module.images[number], is_whole ? write_exact_bitcode(*program.ir)
                                                      : write_exact_bitcode(*extract(*program.ir, kernels))});
  parallel_for(tasks.size(), [&](std::size_t number) { generate(tasks[number], program); });
  for (const CodeTask& task : tasks) {
    for (const Diagnostic& error : task.errors.all()) program.diagnostics.add(error);
    program.diagnostics.throw_if_errors();
  }
}

} // namespace ferrule
