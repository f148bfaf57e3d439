// The symbolic executor.
#pragma once

#include "linker/proof/context.hpp"
#include "linker/proof/trace.hpp"

namespace ferrule::proof {

using Instructions = llvm::DenseSet<const llvm::Instruction*>;

struct Settings {
  /// These integers may have any value, however they are computed.
  Instructions opaque;
  /// Those to keep counts for. A first run finds them.
  std::vector<Channel> channels;
};

/// Runs the function for any thread of any launch. Throws Undecided.
Trace execute(ProofContext& context, const Settings& settings = {});

/// Runs it for the sizes and the thread that `known` gives, and for any data. What has a path condition of true there
/// is certain to happen.
Trace replay(ProofContext& context, Substitution& known);
/// The same for all `threads` of the block that `known` gives.
Trace replay_block(ProofContext& context, Substitution& known, ThreadTables& threads);

} // namespace ferrule::proof
