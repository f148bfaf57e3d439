// Lets neighbouring checks share one call of the fault reporter.
#pragma once

#include <llvm/IR/Instructions.h>

namespace ferrule {

/// Returns the reports that the function has afterwards.
std::vector<llvm::CallInst*> merge_fault_reports(llvm::Function& function);

} // namespace ferrule
