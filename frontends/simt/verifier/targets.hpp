// A points-to analysis of one entry with everything inlined: for each address, the objects that it may point into, and
// how much of each it may reach. It follows addresses through structs in registers and through the thread's own
// variables, field by field, and ignores the order of instructions. An address that is null or forged has no target.
//
//   %a = alloca [4 x float]                      the window of %a: 0 bytes before, 16 after
//   %p = getelementptr i8, %a, 12                12 bytes before, 4 after: a float may be accessed, a double not
//   %q = getelementptr float, %view, %i          Unchecked
//   %r = guard(%q, %is_valid, 4)                 a window of 4 bytes
#pragma once

#include "frontends/simt/verifier/verifier.hpp"

#include <set>

namespace ferrule::simt::verifier {

struct Target {
  enum class Reach : std::uint8_t {
    /// `before` bytes below the address, and `after` bytes from it on.
    Window,
    /// The address is a view's, and may reach nothing until it has passed through a guard or a mask.
    Unchecked,
    /// Any access is allowed: the second step has bounded the index, or the library has masked the access.
    Trusted,
    /// Nothing: the address keeps moving in a loop, and no check says how far.
    Lost,
  };

  /// A variable, a constant, a parameter, or the marker that gave out shared memory.
  const llvm::Value* object = nullptr;
  Reach reach = Reach::Window;
  std::int64_t before = 0;
  std::int64_t after = 0;
  /// Whether the window is the whole object, so that `before` is the address's place in it.
  bool is_exact = false;
  bool is_writable = false;
  /// In bytes, of the start of the window, or else of the address.
  std::uint64_t align = 1;

  std::uint64_t alignment() const { return llvm::MinAlign(align, static_cast<std::uint64_t>(before)); }
  auto operator<=>(const Target&) const = default;
};
using TargetSet = std::set<Target>;

class Targets {
public:
  Targets(const llvm::Function& entry, llvm::ArrayRef<Parameter> parameters, const Dialect& dialect);

  TargetSet of(const llvm::Value* address) const;

private:
  /// The addresses in a value or a variable, by their offset in it.
  using Contents = std::map<std::int64_t, TargetSet>;

  Contents contents_of(const llvm::Value* value) const;
  Contents contents_of_constant(const llvm::Constant& constant) const;
  Contents evaluate(const llvm::Instruction& instruction) const;
  TargetSet evaluate_call(const llvm::CallInst& call) const;
  TargetSet evaluate_step(const llvm::GEPOperator& step) const;
  Contents read(const llvm::Value* address, std::int64_t bytes) const;
  bool write(const llvm::Value* address, const Contents& contents);

  const llvm::DataLayout& layout_;
  const Dialect& dialect_;
  llvm::DenseMap<const llvm::Value*, Contents> values_;
  llvm::DenseMap<const llvm::Value*, Contents> variables_;
};

/// The offset of the part that an extractvalue or an insertvalue names.
std::int64_t offset_of_part(llvm::Type* aggregate, llvm::ArrayRef<unsigned> indices, const llvm::DataLayout& layout);

} // namespace ferrule::simt::verifier
