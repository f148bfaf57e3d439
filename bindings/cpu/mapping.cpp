#include "bindings/cpu/mapping.hpp"

#include "abi/support/diagnostic.hpp"
#include "abi/support/text.hpp"
#include "abi/type.hpp"

#include <sys/mman.h>
#include <unistd.h>

namespace ferrule::cpu {
namespace {

const auto page = static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));

} // namespace

Mapping::Mapping(std::uint64_t size, std::uint64_t count)
    : stride_(align_up(size, page) + page), total_(stride_ * count + page),
      start_(static_cast<std::byte*>(mmap(nullptr, total_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))) {
  bool usable = start_ != MAP_FAILED;
  for (std::uint64_t index = 0; usable && index < count; ++index)
    usable = mprotect(part(index), stride_ - page, PROT_READ | PROT_WRITE) == 0;
  if (usable) return;
  if (start_ != MAP_FAILED) munmap(start_, total_);
  throw EnvironmentError(concat("cannot allocate ", size * count, " bytes on the CPU device"));
}

Mapping::~Mapping() { munmap(start_, total_); }

std::byte* Mapping::part(std::uint64_t index) const { return start_ + page + index * stride_; }

std::byte* Mapping::end_of(std::uint64_t index) const { return start_ + (index + 1) * stride_; }

} // namespace ferrule::cpu
