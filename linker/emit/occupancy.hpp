// Fits one more block on a multiprocessor, where a few registers stand in the way.
#pragma once

#include "abi/architecture.hpp"

#include <llvm/ADT/STLFunctionalExtras.h>

#include <map>

namespace ferrule {

/// What a contract fixes of a kernel's launch.
struct BlockNeeds {
  std::uint32_t threads = 0;
  std::uint64_t dynamic_shared = 0;
  /// A guard has put checks into it.
  bool has_checks = false;
};

/// `report` is what `ptxas -v` said of `ptx`, and `kernels` are those that may be changed. `assemble` runs it again,
/// and returns its report, or nothing if it fails. Returns whether the last cubin that it made is the better one.
bool raise_occupancy(const std::string& ptx, const std::string& report,
                     const std::map<std::string, BlockNeeds>& kernels, Architecture architecture,
                     llvm::function_ref<std::optional<std::string>(const std::string& ptx)> assemble);

} // namespace ferrule
