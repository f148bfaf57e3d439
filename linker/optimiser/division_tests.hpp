// Takes the frontend's tests of divisors out again, where no proof rests on them.
#pragma once

#include <llvm/IR/Module.h>

namespace ferrule::optimiser {

/// Of a function whose divisors are proved to need none.
void drop_division_tests(llvm::Function& function);

/// Of a function without proofs: the optimiser sees the tests, and `drop_deferred_division_tests` then removes them.
void defer_division_tests(llvm::Function& function);
void drop_deferred_division_tests(llvm::Module& module);

} // namespace ferrule::optimiser
