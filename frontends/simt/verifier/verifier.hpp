// The second lock on safe code: a verifier of the IR that Clang has made, by rules that know nothing of C++.
//
// The AST checker lists what C++ may say, and C++ is too large for such a list to be complete. Take
//
//     __attribute__((noreturn)) void die() { assert(false); }
//     float& at(Span<float> s, int i) { if (i >= s.size()) die(); return s[i]; }
//
// The attribute becomes a part of the function's type, where a checker that reads attributes does not look. But the IR
// has a function marked `noreturn`, and a store through a pointer that is null on one path. Either is enough to refuse
// it. IR has a few dozen kinds of instruction, so here a list of what is harmless can be complete.
//
// The verifier works in three steps, each before any pass could take advantage of what it looks for:
//
//   1. operations.cpp, on each function as it is emitted: only listed instructions, attributes and callees, none of
//      which has undefined behaviour, and zeros in each variable whenever its life begins.
//   2. indices.cpp, on each function once its scalars are in registers: each step through an array is bounded, by a
//      check or by the count of its loop. What that assumes of the array's address becomes an obligation.
//   3. accesses.cpp, on each entry once everything is inlined: each access lies inside an object, is aligned, and
//      writes only what may be written (targets.hpp), and its address was really computed (origins.hpp).
//
// The library is the one part that may compute with addresses, so steps 1 and 2 leave most of it alone. It is trusted
// for what it says through two markers: that a view's own test makes a `guard` right, and that the accesses behind
// `masked` stay inside the view. Step 3 does not ask whose instruction an access is.
//
// Lifetimes need no rule. No variable's memory is ever reused, since no lifetime marker is admitted, and no address
// outlasts its entry. A reference that dangles would still refer to the thread's own object of its type.
#pragma once

#include "abi/support/diagnostic.hpp"
#include "frontends/simt/dialect.hpp"

#include <llvm/IR/Instructions.h>
#include <llvm/IR/PassManager.h>

namespace ferrule::simt::verifier {

/// The function attribute of the library's code, and of the frontend's own. No source text can spell it.
constexpr llvm::StringLiteral library_attribute = "ferrule.library";
/// That of the library's functions that take an address or an extent on trust, and so are only for its own use.
constexpr llvm::StringLiteral raw_attribute = "ferrule.raw";
/// The metadata of a constant step by the user's code. It may move an address within an object, but not along a loop.
constexpr llvm::StringLiteral fixed_step_metadata = "ferrule.fixed";

inline bool is_librarys(const llvm::Function& function) { return function.hasFnAttribute(library_attribute); }

/// What the caller of an entry guarantees about one of its addresses.
struct Parameter {
  /// Of a reference. Nothing for a view, whose extents are values.
  std::optional<std::uint64_t> bytes;
  llvm::Align align;
  bool is_writable = false;
};

// Each of these throws an Error for the first thing that it cannot admit.

void check_operations(const llvm::Function& function);
void check_format(const llvm::CallInst& call);
/// Adds the obligations to the function, as calls of marker::spans.
void check_indices(llvm::Function& function, llvm::FunctionAnalysisManager& analyses);
/// `parameters` has an element for each of the entry's own.
void check_accesses(const llvm::Function& entry, llvm::ArrayRef<Parameter> parameters, const Dialect& dialect);

/// Takes out the markers that only the verifier reads.
void remove_annotations(llvm::Function& function);

[[noreturn]] void refuse(const Location& location, const std::string& cause);
[[noreturn]] void refuse(const llvm::Instruction& instruction, const std::string& cause);

} // namespace ferrule::simt::verifier
