// The host's side of a safe source, whose launches go to a linked module.
#pragma once

#include "abi/module.hpp"
#include "frontends/context/context.hpp"

namespace ferrule::simt {

/// `module` must have been linked from this source, among others.
std::unique_ptr<llvm::Module> read_host_side(const std::string& path, const Module& module, FrontendContext& context);

/// Once all sources are in one IR module. A source that launches nothing lacks what its stubs call.
void drop_unused_stubs(llvm::Module& host);

} // namespace ferrule::simt
