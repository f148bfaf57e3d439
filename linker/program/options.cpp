#include "linker/program/options.hpp"

#include <llvm/ADT/ArrayRef.h>
#include <llvm/ADT/STLExtras.h>

namespace ferrule {

void LinkReport::add(const std::vector<Diagnostic>& more_warnings, const std::vector<std::string>& files) {
  const std::size_t known = warnings.size();
  for (const Diagnostic& warning : more_warnings) {
    // Another architecture may find other numbers for the same fault: one place, and one advice.
    const auto says_the_same = [&](const Diagnostic& earlier) {
      return earlier == warning ||
             (earlier.notes.size() > 2 && warning.notes.size() > 2 && earlier.notes.back() == warning.notes.back() &&
              earlier.notes.front().location == warning.notes.front().location);
    };
    if (llvm::none_of(llvm::ArrayRef(warnings).take_front(known), says_the_same)) warnings.push_back(warning);
  }
  for (const std::string& file : files)
    if (!llvm::is_contained(dependencies, file)) dependencies.push_back(file);
}

} // namespace ferrule
