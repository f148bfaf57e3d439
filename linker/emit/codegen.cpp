#include "linker/emit/codegen.hpp"

#include "abi/support/text.hpp"
#include "frontends/ir/lines.hpp"
#include "frontends/ir/target.hpp"
#include "frontends/ptx/frontend.hpp"
#include "frontends/ptx/tokens.hpp"
#include "linker/emit/wgmma_operands.hpp"
#include "linker/emit/wgmma_waits.hpp"
#include "linker/optimiser/wrapping_indices.hpp"
#include "linker/program/proxy_fences.hpp"

#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/Target/TargetMachine.h>

namespace ferrule {

std::string generate_ptx(const Program& program, llvm::Module& module, Architecture architecture) {
  const FrontendContext& context = program.context;
  const auto machine = create_target_machine(architecture, context.toolkit.ptx_version);
  hide_library_lines(module);
  add_proxy_fences(module);
  copy_lasting_wgmma_operands(module);
  if (program.mode == LinkMode::Module) defer_wgmma_waits(module);
  llvm::SmallString<0> text;
  llvm::raw_svector_ostream stream(text);
  llvm::legacy::PassManager passes;
  const llvm::TargetLibraryInfoImpl library(module.getTargetTriple());
  passes.add(new llvm::TargetLibraryInfoWrapperPass(library));
  if (machine->addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::AssemblyFile))
    throw EnvironmentError("this LLVM cannot emit PTX");
  const WrappingIndices wrapping(module, program.mode == LinkMode::Module);
  passes.run(module);
  // Inline assembly may be newer than any PTX that LLVM knows.
  return retarget_ptx(ptx::with_quotes_in_octal(std::string(text)), context.toolkit.ptx_version, architecture);
}

std::vector<Note> note_newer_inputs(const Program& program) {
  const FrontendContext& context = program.context;
  std::vector<Note> notes;
  const auto add = [&](Note note) {
    if (!llvm::is_contained(notes, note)) notes.push_back(std::move(note));
  };
  for (const Unit& unit : program.units) {
    const bool runs =
        !unit.architecture || (unit.architecture->suffix == 0 ? unit.architecture->ptx_runs_on(context.architecture)
                                                              : unit.architecture == context.architecture);
    if (!runs && !unit.is_for_one_chip)
      add({{unit.path},
           concat("this input was made for ", to_string(*unit.architecture), ", and the target is ",
                  to_string(context.architecture))});
    if (unit.ptx && unit.ptx->version > context.toolkit.ptx_version)
      add({{unit.path},
           concat("this input is PTX ", spell_ptx_version(unit.ptx->version), ", and the assembler of CUDA ",
                  context.toolkit.release, " knows PTX ", spell_ptx_version(context.toolkit.ptx_version))});
  }
  return notes;
}

} // namespace ferrule
