// A second thread, made by renaming the variables of the first. Races and divergence are questions about the two.
#pragma once

#include "linker/proof/context.hpp"
#include "linker/proof/trace.hpp"

namespace ferrule::proof {

/// A thread's indices.
struct Thread {
  Triple index;
  Triple block;
};

/// Another thread, in any iteration of any loop, or in the same ones.
class OtherThread : public Thread {
public:
  enum class Where : std::uint8_t { SameStep, SameBlock, Anywhere };
  OtherThread(ProofContext& context, const Trace& trace, Where where);

  /// The term as this thread has it.
  Term operator()(Term term) { return renaming_(term); }

  Substitution& renaming() { return renaming_; }

  Term exists;
  /// It is the first thread, perhaps at another time.
  Term is_same;
  /// It exists, and is not the first.
  Term is_other;
  Term in_same_block;
  Term in_same_warp;

private:
  Substitution renaming_;
};

} // namespace ferrule::proof
