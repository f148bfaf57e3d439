#include "abi/fault.hpp"

#include "abi/support/text.hpp"

namespace ferrule {

std::string describe_fault(const FaultRecord& record, const std::string& detail) {
  switch (static_cast<FaultKind>(record.kind)) {
  case FaultKind::Index: return concat("index ", record.first, " is out of bounds for extent ", record.second);
  case FaultKind::Range:
    return concat("a range that takes in index ", record.first, " is out of bounds for extent ", record.second);
  case FaultKind::Assertion: return concat("the assertion ", quote(detail), " failed");
  case FaultKind::Requirement: return concat("the requirement ", quote(detail), " is not met");
  case FaultKind::Division: return "an integer was divided by zero";
  case FaultKind::NoResult: return "a function ended without returning a value";
  case FaultKind::Argument:
    return record.first == record.second ? detail
                                         : concat(detail, ": needed ", record.first, ", given ", record.second);
  case FaultKind::Overlap: return detail;
  case FaultKind::Panic: return "Rust code panicked: " + detail;
  case FaultKind::Element:
    return concat("index ", record.first, " is out of bounds for extent ", record.second, " of ", detail);
  case FaultKind::StridedElement:
    return concat("an access misses the elements of ", detail, ": index ", record.first,
                  " is out of bounds for extent ", record.second);
  case FaultKind::Alignment: return concat("an access to ", detail, " is not aligned to ", record.first, " bytes");
  case FaultKind::Overflow:
    return concat("an index into ", detail, " has overflowed, and come round into the array again");
  }
  return concat("fault ", record.kind);
}

} // namespace ferrule
