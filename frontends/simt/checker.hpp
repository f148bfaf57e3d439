// Admits the code that a kernel or an exported function reaches, after templates are instantiated.
#pragma once

#include "frontends/simt/lifetimes.hpp"

#include <llvm/ADT/SetVector.h>

namespace ferrule::simt {

class Checker {
public:
  explicit Checker(const Library& library) : library_(library), lifetimes_(library) {}

  /// Reports what is refused. Returns the first unsafe block that the function reaches, if there is one.
  clang::SourceLocation check(const clang::FunctionDecl& function);

  bool has_checked(const clang::FunctionDecl& function) const { return results_.contains(function.getCanonicalDecl()); }
  /// Whether safe code calls it, and no code here defines it.
  bool imports(const clang::FunctionDecl& function) const { return imports_.contains(function.getCanonicalDecl()); }

  /// Wraps each index into a built-in array in detail::subscript(), by which the lowering finds it, and rewrites the
  /// statements of the user's functions (rewriting.hpp).
  void mark_code();

private:
  class Walker;
  struct Use {
    const clang::FunctionDecl* function;
    clang::SourceLocation location;
  };

  clang::SourceLocation enter(const clang::FunctionDecl& function, clang::SourceLocation location);
  void refuse(clang::SourceLocation location, const std::string& message);

  const Library& library_;
  Lifetimes lifetimes_;
  /// The functions being checked, outermost first.
  std::vector<Use> path_;
  llvm::DenseMap<const clang::FunctionDecl*, clang::SourceLocation> results_;
  llvm::DenseSet<const clang::FunctionDecl*> imports_;
  llvm::SetVector<const clang::ArraySubscriptExpr*> subscripts_;
  std::vector<const clang::FunctionDecl*> users_functions_;
  llvm::DenseSet<const void*> admitted_types_;
  /// One mistake tends to break several rules, so a line gets one error.
  llvm::DenseSet<std::pair<clang::FileID, unsigned>> refused_lines_;
};

} // namespace ferrule::simt
