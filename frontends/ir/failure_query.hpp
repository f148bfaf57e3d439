// How a loop of safe code hears of a check that has failed in a function of another input. Only the linker sees both.
#pragma once

#include <llvm/ADT/StringRef.h>

namespace ferrule {

/// i32 (): whether this thread has reported a fault. Zero is always an admissible answer.
constexpr llvm::StringLiteral failure_query = "__ferrule_has_failed";

} // namespace ferrule
