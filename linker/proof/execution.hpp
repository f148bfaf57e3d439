// What the parts of the executor share: the thread as it is at the current instruction, and the trace so far.
#pragma once

#include "linker/proof/evaluator.hpp"

namespace ferrule::proof {

struct Execution {
  Execution(ProofContext& context, Substitution& known, Mode mode, std::vector<Channel> channels)
      : context(context), terms(context.terms), known(known), mode(mode), values(context, known, mode) {
    trace.channels = std::move(channels);
  }

  ProofContext& context;
  Terms& terms;
  Substitution& known;
  const Mode mode;
  Evaluator values;
  Trace trace;

  Term path_condition;
  /// Of the current instruction.
  Time time;
  std::shared_ptr<const SyncState> state;
  /// How many loops are being probed. A probe records nothing, and its path conditions start at true.
  int probes = 0;

  /// Whether the thread may have waited for other things than the rest of its block, and so see other contents of
  /// memory. A probe cannot tell whether a count that its loop carries differs between threads.
  bool has_own_past() const {
    return llvm::any_of(state->waits(), [&](Term count) {
      return count.depends_on(on::thread | (is_recording() ? 0 : on::iteration));
    });
  }
  bool is_replay() const { return mode != Mode::Proof; }
  bool is_recording() const { return probes == 0; }
  Moment now() { return {time, state, ++steps_}; }
  /// To the next part of an instruction. There is room for this many before the next instruction.
  static constexpr unsigned parts_of_instruction = 8;
  void advance() { time.back() = time.back() + 1; }
  Point here() { return {path_condition, now()}; }

  void use(Term value, ValueUse::Kind kind) {
    const Sources followed = on::memory | on::unwritten | (mode == Mode::BlockReplay ? on::unmodelled : 0);
    if (is_recording() && value.depends_on(followed)) trace.uses.push_back({value, path_condition, kind});
  }

private:
  std::uint32_t steps_ = 0;
};

} // namespace ferrule::proof
