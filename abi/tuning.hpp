// Tuning files: which variant of a kernel was the fastest at which sizes. docs/tuning.md describes them.
#pragma once

#include "abi/module.hpp"

namespace ferrule {

/// One line, such as `gemm m=128 n=4096: BLOCK = 64`.
struct TunedChoice {
  using Sizes = std::map<std::string, Integer>;

  std::string kernel;
  Sizes sizes;
  /// As describe_variant() has it.
  std::string variant;
  Location location;
};

bool is_tuning_file(std::string_view path);
/// Nothing for a line that is blank or a comment.
std::optional<TunedChoice> parse_tuned_choice(std::string_view line, const Location& location);
std::vector<TunedChoice> parse_tuning(std::string_view text, const std::string& path);
std::string to_string(const TunedChoice& choice);

/// Whether two choices are for the same launches of `kernel`: the same sizes, and the same element types.
bool compete(const Function& kernel, const TunedChoice& first, const TunedChoice& second);

/// Gives the chosen bodies `prefer` clauses. Throws if a choice names a kernel, a variant or a size that is not there.
void apply_tuning(Module& module, std::span<const TunedChoice> choices);

} // namespace ferrule
