// __shared__ variables of classes that have constructors.
#pragma once

#include "abi/support/diagnostic.hpp"

#include <clang/AST/ASTConsumer.h>
#include <clang/Frontend/CompilerInvocation.h>

namespace ferrule {

/// Whether this is Clang's error about such a variable.
bool is_about_shared_object(const Diagnostic& diagnostic);

/// Makes Clang accept them. The restorer must then see each declaration before code is generated for it.
void disguise_shared_objects(clang::CompilerInvocation& invocation);
std::unique_ptr<clang::ASTConsumer> create_shared_object_restorer();

} // namespace ferrule
