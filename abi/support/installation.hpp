// Where Ferrule's own parts are.
#pragma once

#include <filesystem>

namespace ferrule {

/// The folder that holds bin/ and lib/: a build tree or an installation, found from the running binary.
std::filesystem::path installation_prefix();

} // namespace ferrule
