// The module's code: one image for everything that was linked, and one for each unit that stays as it came.
#include "abi/files.hpp"
#include "abi/text.hpp"
#include "frontends/ptx/frontend.hpp"
#include "frontends/ptx/tokens.hpp"
#include "frontends/unit_notes.hpp"
#include "linker/codegen.hpp"
#include "linker/passes.hpp"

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
    if (head.contains("warning") || head.contains("info") || message.contains("aborted due to errors")) continue;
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

} // namespace

void emit_images(Program& program, Module& module) {
  const FrontendContext& context = program.context;
  std::map<const Unit*, std::uint32_t> numbers;
  for (Function& function : module.functions) {
    if (!function.is_kernel()) continue;
    Body& body = function.bodies.front();
    const Unit* unit = untouched_unit(program, body);
    const auto [number, is_new] = numbers.emplace(unit, module.images.size());
    body.image = number->second;
    if (!is_new) continue;
    module.images.push_back({context.architecture, unit != nullptr && unit->ptx
                                                       ? retarget_ptx(without_notes(unit->ptx->text),
                                                                      context.toolkit.ptx_version, context.architecture)
                                                       : generate_ptx(program)});
  }
}

void assemble_images(Program& program, Module& module) {
  const TemporaryFolder folder;
  for (const Function& function : module.functions) {
    if (!function.is_kernel()) continue;
    const Body& body = function.bodies.front();
    Image& image = module.images[body.image];
    if (!image.cubin.empty()) continue;
    write_file(folder.path() / "image.ptx", image.ptx);
    const ProgramResult result =
        run_program({program.context.toolkit.ptxas(), "-arch", to_string(image.architecture), "-lineinfo",
                     folder.path() / "image.ptx", "-o", folder.path() / "image.cubin"});
    if (result.status == 0) {
      image.cubin = read_file(folder.path() / "image.cubin");
      continue;
    }
    std::vector<Diagnostic> complaints = parse_complaints(result.output, image, untouched_unit(program, body));
    if (complaints.empty())
      throw EnvironmentError(concat("ptxas failed with status ", result.status), {{{}, result.output}});
    complaints.back().notes = note_newer_inputs(program);
    throw Error(std::move(complaints));
  }
}

} // namespace ferrule
