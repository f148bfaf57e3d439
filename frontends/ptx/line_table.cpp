#include "frontends/ptx/line_table.hpp"

#include "frontends/ir/lines.hpp"

#include <llvm/IR/Function.h>

namespace ferrule::ptx {

LineTable::LineTable(const Module& module, const Function& source, llvm::Function& target, llvm::DIBuilder& builder)
    : module_(module), builder_(builder) {
  std::string path = module.path;
  unsigned line = source.position.line;
  const auto first = [&]() -> const SourceLine* {
    if (!source.body) return nullptr;
    for (const Statement& statement : *source.body)
      if (const auto* found = std::get_if<SourceLine>(&statement);
          found != nullptr && module.files.contains(found->place[0]))
        return found;
    return nullptr;
  }();
  if (first != nullptr) {
    current_ = first->place;
    home_ = current_[0];
    path = module.files.at(current_[0]);
    line = current_[1];
  }
  subprogram_ = create_subprogram(builder, target, path, line);
}

// Code inlined from another file, such as a CUDA header, is shown at the user's line that it was inlined into.
void LineTable::advance(const SourceLine& line) {
  if (!module_.files.contains(line.place[0]) || line.place[1] == 0) return;
  current_ = line.place;
  if (line.inlined_at && line.place[0] != home_ && module_.files.contains((*line.inlined_at)[0])) {
    const auto outer = shown_.find(*line.inlined_at);
    current_ = outer == shown_.end() ? *line.inlined_at : outer->second;
  }
  shown_[line.place] = current_;
}

llvm::DebugLoc LineTable::locate(Position position) {
  llvm::LLVMContext& context = subprogram_->getContext();
  if (!home_) return llvm::DILocation::get(context, position.line, position.column, subprogram_);
  llvm::DIScope* scope = subprogram_;
  if (current_[0] != home_)
    scope = builder_.createLexicalBlockFile(subprogram_, builder_.createFile(module_.files.at(current_[0]), ""));
  return llvm::DILocation::get(context, current_[1], current_[2], scope);
}

} // namespace ferrule::ptx
