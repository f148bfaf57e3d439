#include "bindings/runtime/fault_monitor.hpp"

#include "abi/fault.hpp"
#include "abi/text.hpp"

namespace ferrule {

FaultMonitor::FaultMonitor(Device& device, std::uint64_t record)
    : device_(device), record_(record), alarm_(device.create_alarm()) {
  clear();
}

void FaultMonitor::clear() {
  const FaultRecord empty{.alarm = alarm_->device_address()};
  device_.upload(record_, &empty, sizeof(empty));
  alarm_->clear();
}

std::string FaultMonitor::read_text(std::uint64_t& address) const {
  std::string text;
  for (char letter = 0; device_.download(&letter, address++, 1), letter != 0;) text += letter;
  return text;
}

void FaultMonitor::raise() {
  FaultRecord record;
  device_.download(&record, record_, sizeof(record));
  clear();
  const auto number = [&] { return static_cast<std::uint32_t>(std::stoul(read_text(record.site))); };
  const Location location{read_text(record.site), number(), number()};
  const std::string kernel = record.kernel != 0 ? "kernel " + quote(read_text(record.kernel)) : "a kernel";
  throw Error(location, concat(kernel, " faulted: ", describe_fault(record, read_text(record.site))));
}

} // namespace ferrule
