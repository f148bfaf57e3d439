// The contract parser's fuzz target. Its input is a .contract file, in any encoding.
#include "abi/support/files.hpp"
#include "abi/tests/fuzzing.hpp"
#include "abi/tests/round_trips.hpp"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace ferrule;
  fuzzing::check_contract_text(normalize_text(std::string(fuzzing::as_text(data, size))));
  return 0;
}
