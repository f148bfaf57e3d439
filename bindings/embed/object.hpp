// Object files for the host.
#pragma once

#include "bindings/embed/embedding.hpp"

namespace llvm {
class Module;
}

namespace ferrule {

Embedding name_embedding(std::string_view name, std::string_view module);

/// It holds the module's bytes, under both of the embedding's symbols.
std::string write_object(std::string_view module, const Embedding& embedding);

/// Defines `symbol` as the module's bytes, and `symbol`_size.
void embed(llvm::Module& host, std::string_view module, const std::string& symbol);

/// Optimised and position-independent.
std::string compile_for_host(llvm::Module& host);

} // namespace ferrule
