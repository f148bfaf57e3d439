// Looks for races, deadlocks and reads of unwritten memory that are certain, by simulating launches where a proof has
// failed, and puts them into words.
#pragma once

#include "linker/proof/explain/counterexample.hpp"
#include "linker/proof/trace.hpp"

namespace ferrule::proof {

class FaultSearch {
public:
  FaultSearch(ProofContext& context, const Trace& trace) : context_(context), trace_(trace) {}

  /// In the example's launch, and in the blocks of its threads.
  std::optional<Finding> try_launch(Counterexample& example, Property property);
  /// In launches that are small but for one thing: that their loops run often enough to go round a ring.
  std::optional<Finding> search(Property property);

private:
  using Faults = std::map<Property, Finding>;

  const Faults& faults_in(Counterexample& example);

  ProofContext& context_;
  const Trace& trace_;
  /// By the sizes and the blocks.
  std::map<std::vector<const Node*>, Faults> launches_;
  bool has_searched_ = false;
};

} // namespace ferrule::proof
