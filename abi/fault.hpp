// How a check that fails in a kernel reaches the host. A trap would end the CUDA context, so the thread records the
// first fault in a variable of its image, skips what it was about to do, and goes on. docs/abi.md specifies the record.
#pragma once

#include "abi/support/diagnostic.hpp"

#include <string_view>

namespace ferrule {

/// Compiled code holds these by value.
enum class FaultKind : std::uint8_t {
  Index = 0,
  Range = 1,
  Assertion = 2,
  Requirement = 3,
  Division = 4,
  NoResult = 5,
  /// A call whose arguments do not meet the callee's contract.
  Argument = 6,
  Overlap = 7,
  Panic = 8,
  // Of an access of foreign code. The detail names the array.
  Element = 9,
  StridedElement = 10,
  Alignment = 11,
  Overflow = 12,
};

/// void (i32 kind, i64 site, i64 first, i64 second)
constexpr std::string_view fault_function = "__ferrule_fault";
constexpr std::string_view fault_variable = "__ferrule_fault_record";

struct FaultRecord {
  /// The address of a word in host memory, which the thread sets. Without one, it traps.
  std::uint64_t alarm = 0;
  std::uint64_t is_taken = 0;
  std::uint64_t kind = 0;
  /// The address of four strings, each ending in a zero: file, line, column and detail.
  std::uint64_t site = 0;
  std::int64_t first = 0;
  std::int64_t second = 0;
  /// The address of its name, or zero.
  std::uint64_t kernel = 0;
};

/// A kernel has run, and a check in it failed or the device stopped it.
class KernelFault : public Error {
public:
  using Error::Error;
};

/// "index 7 is out of bounds for extent 5"
std::string describe_fault(const FaultRecord& record, const std::string& detail);

} // namespace ferrule
