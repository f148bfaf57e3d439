// The sizes of a matrix product, as an opcode gives them.
#pragma once

#include <llvm/ADT/StringRef.h>

#include <optional>

namespace ferrule {

/// An m by k matrix times a k by n one.
struct MatrixShape {
  unsigned m = 0;
  unsigned n = 0;
  unsigned k = 0;

  /// Of a modifier such as "m16n8k16".
  static std::optional<MatrixShape> named(llvm::StringRef modifier) {
    MatrixShape shape;
    const auto take = [&](llvm::StringRef letter, unsigned& size) {
      return modifier.consume_front(letter) && !modifier.consumeInteger(10, size);
    };
    return take("m", shape.m) && take("n", shape.n) && take("k", shape.k) && modifier.empty() ? std::optional(shape)
                                                                                              : std::nullopt;
  }
};

} // namespace ferrule
