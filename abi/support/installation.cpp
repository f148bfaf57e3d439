#include "abi/support/installation.hpp"

namespace ferrule {

std::filesystem::path installation_prefix() {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path().parent_path();
}

} // namespace ferrule
