// Answers a loop that asks whether a callee's check has failed (frontends/ir/failure_query.hpp). The answer is a
// variable of the caller, which each report sets once the callees are inlined.
#pragma once

#include <llvm/IR/Module.h>

namespace ferrule {

/// Before the optimiser, which must then inline whatever can report into the functions that ask.
void prepare_failure_queries(llvm::Module& module);
/// After it, while the reports are still calls.
void answer_failure_queries(llvm::Module& module);

/// A compiled unit leaves the question open. For other linkers it carries a weak answer, which Ferrule takes out again.
void define_default_answer(llvm::Module& module);
void remove_default_answer(llvm::Module& module);

} // namespace ferrule
