// The arguments of a launch, as `ferrule run` and `ferrule tune` take them: words of the form NAME=VALUE.
#pragma once

#include "bindings/cli/command_line.hpp"
#include "bindings/cli/npy.hpp"
#include "bindings/runtime/loaded_module.hpp"

#include <set>

namespace ferrule::cli {

/// The options --grid, --block and --shared.
std::vector<Flag> launch_shape_flags();
LaunchOptions read_launch_shape(const CommandLine& line);

/// Owns the arrays, which are on the device.
class NamedArguments {
public:
  NamedArguments(const CommandLine& line, Device& device, const LoadedKernel& kernel);

  /// The slot that a word names, and the text after its `=`.
  std::pair<std::size_t, std::string> split_assignment(const std::string& word) const;
  /// The value is a number, a struct, `none` or a .npy file.
  void read(const std::string& word);
  /// Without bytes, the array is zeros.
  void upload(std::size_t slot, HostArray array);
  /// Makes the `write` arrays that are not given. An `optional` one is left out, unless it is `wanted`.
  void allocate_outputs(const std::set<std::size_t>& wanted = {});

  bool has_array(std::size_t slot) const { return buffers_.contains(slot); }
  HostArray download(std::size_t slot) const;

  /// A body whose types suit the arguments so far.
  const LaunchPlan& plan() const;
  const std::vector<Parameter>& parameters() const { return plan().contract.parameters; }
  const std::string& name_of(std::size_t slot) const { return names_[slot]; }
  std::span<const Argument> arguments() const { return arguments_; }
  /// Those that have been read.
  const std::vector<std::string>& files() const { return files_; }

private:
  void keep_value(std::size_t slot, HostArray value);

  const CommandLine& line_;
  Device& device_;
  std::vector<const LaunchPlan*> bodies_;
  std::vector<std::string> files_;
  // By slot:
  std::vector<std::string> names_;
  std::vector<Argument> arguments_;
  /// What the arguments refer to.
  std::map<std::size_t, HostArray> values_;
  std::map<std::size_t, DeviceMemory> buffers_;
};

} // namespace ferrule::cli
