#include "frontends/context/context.hpp"

namespace ferrule {

std::vector<Contract> FrontendContext::parse_embedded(std::string_view text, const Location& origin) {
  return parse_contracts(text, origin, structs);
}

bool is_cuda_file(const std::string& path) {
  return llvm::StringRef(path).ends_with_insensitive(".cu") || llvm::StringRef(path).ends_with_insensitive(".cuh");
}

} // namespace ferrule
