// The options that Triton has really compiled a body with, where they may differ from what its contract asked for.
#pragma once

#include "abi/contract.hpp"

namespace ferrule {

constexpr std::array<std::string_view, 2> tuning_options = {"num_ctas", "num_stages"};

/// Gives one of `tuning_options` its value. With `num_ctas` each program is a cluster of blocks, so a grid that counted
/// programs is made to count blocks. A contract that has a `cluster` clause counts blocks already.
void record_tuning(Contract& contract, std::string_view option, Integer value);

} // namespace ferrule
