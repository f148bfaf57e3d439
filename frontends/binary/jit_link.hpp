// NVIDIA's nvJitLink, from the toolkit. It passes prototypes that differ, so no check is left to it.
#pragma once

#include "abi/architecture.hpp"
#include "frontends/context/toolkit.hpp"

namespace ferrule::binary {

struct JitInput {
  /// The values of nvJitLinkInputType.
  enum class Kind : std::uint8_t { Cubin = 1, LtoIr = 3, Fatbin = 4 };

  Kind kind;
  std::string name;
  std::string_view bytes;
};

/// Relocatable cubins as one that the driver can load.
std::string link_cubins(const Toolkit& toolkit, Architecture architecture, const std::vector<JitInput>& cubins);

/// LTO-IR as PTX that still exports and imports what it did.
std::string ptx_of_lto_ir(const Toolkit& toolkit, Architecture architecture, const JitInput& input);

} // namespace ferrule::binary
