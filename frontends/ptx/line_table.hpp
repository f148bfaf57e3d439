// Turns a function's `.loc` directives into LLVM debug locations. Without any, the PTX file's own lines serve.
#pragma once

#include "frontends/ptx/syntax.hpp"

#include <llvm/IR/DIBuilder.h>

namespace ferrule::ptx {

class LineTable {
public:
  /// Gives `target` a subprogram.
  LineTable(const Module& module, const Function& source, llvm::Function& target, llvm::DIBuilder& builder);

  void advance(const SourceLine& line);
  llvm::DebugLoc locate(Position position);

private:
  using Place = SourceLine::Place;

  const Module& module_;
  llvm::DIBuilder& builder_;
  llvm::DISubprogram* subprogram_;
  /// The file of the function's first `.loc`.
  std::optional<std::uint32_t> home_;
  Place current_{};
  /// For a line that was inlined: the line that stands for it.
  std::map<Place, Place> shown_;
};

} // namespace ferrule::ptx
