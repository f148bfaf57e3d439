// In libFuzzer's place in an ordinary build: runs a fuzz target once on each file that is named.
#include "abi/support/files.hpp"
#include "abi/tests/fuzzing.hpp"

#include <iostream>
#include <span>

int main(int count, char** words) {
  for (const char* path : std::span(words + 1, words + count)) {
    try {
      const std::string bytes = ferrule::read_file(path);
      LLVMFuzzerTestOneInput(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
    } catch (const std::exception& error) {
      std::cerr << path << ": " << error.what() << '\n';
      return 1;
    }
  }
  return count > 1 ? 0 : 2;
}
