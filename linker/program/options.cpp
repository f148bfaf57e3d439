#include "linker/program/options.hpp"

#include <llvm/ADT/STLExtras.h>

namespace ferrule {

void LinkReport::add(const std::vector<Diagnostic>& more_warnings, const std::vector<std::string>& files) {
  const auto add_new = [](auto& list, const auto& items) {
    for (const auto& item : items)
      if (!llvm::is_contained(list, item)) list.push_back(item);
  };
  add_new(warnings, more_warnings);
  add_new(dependencies, files);
}

} // namespace ferrule
