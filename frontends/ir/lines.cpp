#include "frontends/ir/lines.hpp"

#include <llvm/IR/DebugInfo.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/Module.h>

namespace ferrule {
namespace {

bool is_library(llvm::StringRef file) {
  const auto mentions = [&](const char* folder) { return file.contains(folder); };
  return file == "libdevice" || file.starts_with("/usr/include/") || file.starts_with("/usr/local/include/") ||
         file.starts_with("/rustc/") || mentions("/rustlib/src/") ||
         (file.starts_with("/") && mentions("/include/") &&
          llvm::any_of(std::array{"/cuda", "/nvidia/", "/clang/", "/c++/"}, mentions));
}

const llvm::DILocation* users_own(const llvm::DILocation* place) {
  while (place->getInlinedAt() != nullptr && is_library(place->getFilename())) place = place->getInlinedAt();
  return place;
}

} // namespace

llvm::DICompileUnit* create_line_unit(llvm::DIBuilder& builder, llvm::Module& module, llvm::StringRef path) {
  module.setModuleFlag(llvm::Module::Warning, "Debug Info Version", std::uint32_t{llvm::DEBUG_METADATA_VERSION});
  return builder.createCompileUnit(llvm::DISourceLanguageName(llvm::dwarf::DW_LANG_C), builder.createFile(path, ""),
                                   "ferrule", true, "", 0, "", llvm::DICompileUnit::DebugDirectivesOnly);
}

llvm::DISubprogram* create_subprogram(llvm::DIBuilder& builder, llvm::Function& function, llvm::StringRef path,
                                      unsigned line) {
  llvm::DIFile* file = builder.createFile(path, "");
  function.setSubprogram(builder.createFunction(file, function.getName(), "", file, line,
                                                builder.createSubroutineType(builder.getOrCreateTypeArray({})), line,
                                                llvm::DINode::FlagZero, llvm::DISubprogram::SPFlagDefinition));
  return function.getSubprogram();
}

void keep_only_lines(llvm::Module& module, llvm::StringRef path) {
  llvm::stripNonLineTableDebugInfo(module);
  llvm::DebugInfoFinder finder;
  finder.processModule(module);
  if (llvm::NamedMDNode* units = module.getNamedMetadata("llvm.dbg.cu")) units->eraseFromParent();
  llvm::DIBuilder builder(module);
  llvm::DICompileUnit* unit = create_line_unit(builder, module, path);
  for (llvm::DISubprogram* subprogram : finder.subprograms()) {
    if (subprogram->isDefinition()) subprogram->replaceUnit(unit);
    // A path stays as the user gave it, without a leading "./".
    if (llvm::DIFile* file = subprogram->getFile(); file != nullptr && file->getDirectory() == ".")
      file->replaceOperandWith(1, nullptr);
  }

  for (llvm::Function& function : module) {
    if (function.isDeclaration()) function.setSubprogram(nullptr);
    if (function.isDeclaration() || function.getSubprogram() != nullptr) continue;
    llvm::DILocation* nowhere =
        llvm::DILocation::get(module.getContext(), 0, 0, create_subprogram(builder, function, path, 0));
    for (llvm::Instruction& instruction : llvm::instructions(function)) instruction.setDebugLoc(nowhere);
  }
  builder.finalize();
}

void hide_library_lines(llvm::Module& module) {
  for (llvm::Function& function : module)
    for (llvm::Instruction& instruction : llvm::instructions(function))
      if (instruction.getDebugLoc()) instruction.setDebugLoc(users_own(instruction.getDebugLoc()));
}

Location location_of(const llvm::Function& function) {
  const llvm::DISubprogram* subprogram = function.getSubprogram();
  if (subprogram == nullptr) return {function.getParent()->getModuleIdentifier()};
  return {subprogram->getFilename().str(), subprogram->getLine()};
}

Location location_of(const llvm::Instruction& instruction) {
  const llvm::DILocation* place = instruction.getDebugLoc();
  if (place == nullptr) return location_of(*instruction.getFunction());
  place = users_own(place);
  return {place->getFilename().str(), place->getLine(), place->getColumn()};
}

} // namespace ferrule
