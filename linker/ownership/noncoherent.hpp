// `ld.global.nc`, `__ldg` and `!invariant.load` promise that nothing writes the memory while the kernel runs.
#pragma once

#include "linker/ownership/subject.hpp"

namespace ferrule::ownership {

class NoncoherentLoads {
public:
  /// Numbers the module's non-coherent loads. Their copies then tell which load they came from.
  explicit NoncoherentLoads(llvm::Module& module);

  /// Makes plain loads of those that the subject may also write to. Returns whether it has any.
  bool withdraw_false(Subject& subject);

private:
  std::vector<llvm::WeakVH> loads_;
};

} // namespace ferrule::ownership
