// Watches one image's record of failed checks.
#pragma once

#include "bindings/runtime/device.hpp"

namespace ferrule {

class FaultMonitor {
public:
  /// `record` is the address of the image's variable. The device must outlive this.
  FaultMonitor(Device& device, std::uint64_t record);

  /// Throws the fault that a kernel has recorded, if one has, and clears it. Until then it costs one load.
  void raise_pending() {
    if (alarm_->is_set()) raise();
  }

private:
  [[noreturn]] void raise();
  void clear();
  /// Leaves `address` behind the text's zero.
  std::string read_text(std::uint64_t& address) const;

  Device& device_;
  std::uint64_t record_;
  std::unique_ptr<Alarm> alarm_;
};

} // namespace ferrule
