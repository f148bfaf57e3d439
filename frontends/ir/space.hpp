// PTX's state spaces.
#pragma once

#include <cstdint>

namespace ferrule {

/// Those that LLVM's NVPTX target has carry its number for them.
enum class Space : std::uint8_t { Generic = 0, Global = 1, Shared = 3, Const = 4, Local = 5, Param, Register };

} // namespace ferrule
