// Checks one launch's arguments against a kernel's contract.
#pragma once

#include "bindings/runtime/arguments.hpp"
#include "bindings/runtime/device.hpp"

namespace ferrule {

/// What the caller gives where the contract has no clause.
struct LaunchOptions {
  std::optional<Integer> grid;
  std::optional<Integer> block;
  std::optional<Integer> shared;
};

/// Every refusal names the kernel, the argument, what was needed and what was given.
class Binding final : public Environment {
public:
  /// `arguments` has one entry for each parameter, and may go on with the contract's bound names. This derives the
  /// sizes that the given arrays imply. The arguments must outlive it.
  Binding(const Body& body, std::span<const Argument> arguments, const DeviceProperties& device);

  /// The shape that an array which was not given must have.
  std::vector<std::int64_t> required_shape(std::size_t parameter) const;

  /// Checks everything, and computes the launch's shape.
  LaunchShape check(const LaunchOptions& options) const;

  /// The bytes of a physical parameter. For Scratch: its size for one block, as a u64.
  std::string physical_value(const RecipeStep& step) const;

  std::optional<Integer> value(std::size_t slot) const override { return values_[slot]; }
  std::optional<Integer> extent(std::size_t slot, std::size_t axis) const override;
  std::optional<Integer> stride(std::size_t slot, std::size_t axis) const override;
  std::optional<Integer> sm_count() const override { return device_.sm_count; }

private:
  void accept_array(std::size_t slot, const ArrayArgument& given);
  void derive_sizes();
  void check_layout(const Parameter& parameter, const ArraySpec& spec, const ArrayArgument& array) const;
  void check_overlap() const;
  std::array<std::uint32_t, 3> launch_sizes(std::string_view clause, const std::vector<Expression>& sizes,
                                            std::optional<Integer> given, Integer lowest,
                                            const std::array<Integer, 3>& highest) const;
  std::string encode(std::size_t slot) const;
  Integer require(const Expression& expression) const;
  /// " (n = 3, from 'x')"
  std::string explain(const Expression& expression) const;
  [[noreturn]] void refuse(const std::string& cause, const Parameter* parameter = nullptr) const;

  const Body& body_;
  const Contract& contract_;
  std::span<const Argument> arguments_;
  const DeviceProperties& device_;
  // By slot:
  std::vector<std::optional<Integer>> values_;
  /// The array that a value was derived from.
  std::vector<const Parameter*> sources_;
  std::vector<std::optional<ArrayArgument>> arrays_;
};

} // namespace ferrule
