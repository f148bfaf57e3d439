// What tells one safe frontend from the other. They share the checker, the interfaces and most of the lowering.
#pragma once

#include "frontends/simt/boundary.hpp"

#include <llvm/IR/IRBuilder.h>

namespace ferrule::simt {

/// The convergence scope of an instruction: the threads that execute it together, from the fewest to the most.
enum class Group : std::uint8_t {
  Thread,
  Warp,
  Block,
  /// Some threads may synchronise there, but which is not known, so no vote can be added for them.
  Unknown,
};

/// The verifier's view of a marker that belongs to one dialect. No such call touches memory itself.
struct MarkerInfo {
  /// Whether the program may write through the address that the marker returns, if it returns one.
  bool gives_writable_memory;
};

class Dialect {
public:
  Dialect(const char* language = language::simt, const char* header = "ferrule/simt.hpp", bool is_tile = false)
      : language(language), header(header), is_tile(is_tile) {}
  virtual ~Dialect() = default;

  /// Unrolls the library's loops, and folds what is constant.
  using Simplify = llvm::function_ref<void(llvm::Function&)>;

  /// Called on each function as Clang has made it.
  virtual void expand(llvm::Function& /*function*/) const {}
  /// Called once its calls are inlined and its checks are branches. Returns it, or what has taken its place.
  virtual llvm::Function& complete(llvm::Function& function, Boundary* /*boundary*/, Simplify /*simplify*/) const {
    return function;
  }

  /// Nothing unless the call is to a marker that this dialect adds to those of lowering.hpp.
  virtual std::optional<MarkerInfo> marker_info(const llvm::CallInst& /*call*/) const { return std::nullopt; }

  virtual Group group_of(const llvm::Instruction& instruction) const;
  struct Vote {
    /// Its last argument is this thread's predicate.
    llvm::CallInst* ballot;
    llvm::Value* result;
  };
  /// Whether `holds` is true in all threads of a warp or of a block.
  virtual Vote emit_vote(llvm::IRBuilder<>& ir, llvm::Value* holds, Group group) const;

  const char* language;
  const char* header;
  bool is_tile;
};

} // namespace ferrule::simt
