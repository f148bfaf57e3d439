// The part of a kernel's draft contract that its file's host code can tell: the `from`, and the launch.
#pragma once

#include "frontends/ir/unit.hpp"

namespace clang {
class ASTContext;
class FunctionDecl;
} // namespace clang

namespace ferrule {

/// Gives each kernel its Symbol::draft. Of a kernel's launches, the one that needs the fewest added parameters counts.
void draft_kernels(const clang::ASTContext& context, const std::map<const clang::FunctionDecl*, std::string>& kernels,
                   std::map<std::string, Symbol>& symbols);

} // namespace ferrule
