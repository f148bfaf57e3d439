// Debian's LLVM calls this, and nothing else that glibc gained in 2.36. With a copy of its own, an installation that
// has LLVM inside it also runs on Ubuntu 22.04.
#include <cstdint>
#include <sys/random.h>

extern "C" std::uint32_t arc4random() { // NOLINT(misc-use-internal-linkage): LLVM's archives refer to it
  std::uint32_t bits = 0;
  if (getentropy(&bits, sizeof bits) != 0) __builtin_trap();
  return bits;
}
