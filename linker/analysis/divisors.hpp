// Lets the prover see the test of each divisor, even where inlining folds it or leaves its quotient unused.
#pragma once

#include <llvm/IR/Module.h>

namespace ferrule {

/// For as long as it lives, each such test in the module has a marker that nothing removes.
class DivisorMarkers {
public:
  explicit DivisorMarkers(llvm::Module& module);
  ~DivisorMarkers();
  DivisorMarkers(const DivisorMarkers&) = delete;
  DivisorMarkers& operator=(const DivisorMarkers&) = delete;

private:
  llvm::Module& module_;
};

/// Its first operand is true if the divisor needs the test.
bool is_divisor_marker(const llvm::Instruction& instruction);

} // namespace ferrule
