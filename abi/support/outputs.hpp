// Writing several files, all of them or none.
#pragma once

#include "abi/support/files.hpp"

#include <vector>

namespace ferrule {

struct Output {
  std::filesystem::path path;
  std::string_view bytes;
  Executable executable = Executable::No;
};

/// After a failure or an interrupt, each file holds what it held before. A pipe or a device keeps what it was sent.
void write_files(const std::vector<Output>& outputs);

} // namespace ferrule
