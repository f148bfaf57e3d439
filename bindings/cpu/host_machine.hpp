// The CPU's models for the PTX instructions that stay assembly on a GPU. Most are calls to closures in this process.
#pragma once

#include "bindings/cpu/block.hpp"
#include "bindings/cpu/checker/access_site.hpp"
#include "frontends/ptx/site.hpp"

namespace ferrule::cpu {

using PureFunction = std::function<std::uint64_t(const Operands&)>;
using ThreadFunction = std::function<std::uint64_t(ThreadState&, const Operands&)>;

/// A function that has this attribute may wait for other threads, so its kernel needs fibers.
constexpr llvm::StringLiteral waits_attribute = "ferrule.waits";

/// Compiled code refers to what this owns, so it must outlive that code.
class HostMachine : public ptx::Machine {
public:
  explicit HostMachine(bool is_checked) : is_checked(is_checked) {}

  const bool is_checked;

  bool lift(ptx::Site& site) override;
  llvm::Value* read_special_register(ptx::Site& site, std::string_view name) override;

  // Each takes up to four integers, zero-extended, and gives an i64.
  llvm::Value* call_pure(llvm::IRBuilder<>& ir, PureFunction function, llvm::ArrayRef<llvm::Value*> operands);
  llvm::Value* call(llvm::IRBuilder<>& ir, ThreadFunction function, llvm::ArrayRef<llvm::Value*> operands = {});
  llvm::Value* call_waiting(llvm::IRBuilder<>& ir, ThreadFunction function, llvm::ArrayRef<llvm::Value*> operands = {});

  /// Whether one of those three made the call.
  static bool is_host_call(const llvm::CallInst& call);

  /// The address to use: `address` itself, unless launches are checked.
  llvm::Value* check_access(llvm::IRBuilder<>& ir, AccessSite site, llvm::Value* address, llvm::Value* bytes,
                            llvm::Value* variable = nullptr);

  WaitPoint& add_wait_point(ptx::Site& site);
  /// One at which lanes meet as at `__syncwarp`.
  WaitPoint& add_warp_barrier(ptx::Site& site);

private:
  std::deque<PureFunction> pure_functions_;
  std::deque<ThreadFunction> thread_functions_;
  std::deque<WaitPoint> wait_points_;
};

/// The address of the ThreadState member at `offset`, in the function that `ir` is building.
llvm::Value* thread_member(llvm::IRBuilder<>& ir, std::size_t offset);

/// Where the instruction that `ir` is building came from.
Location current_location(const llvm::IRBuilder<>& ir);

struct HostModel {
  /// As in the instruction table.
  std::string_view name;
  bool (*lift)(ptx::Site&, HostMachine&);
  /// As in the instruction table. "*" admits all.
  std::string_view modifiers;
};
std::span<const HostModel> bulk_models();
std::span<const HostModel> float_models();
std::span<const HostModel> integer_models();
std::span<const HostModel> matrix_models();
std::span<const HostModel> mbarrier_models();
std::span<const HostModel> memory_models();
std::span<const HostModel> thread_models();
std::span<const HostModel> wgmma_models();
std::span<const HostModel> wmma_models();

/// The mbarrier at `address`, which it is a fault not to have initialised.
Mbarrier& find_mbarrier(ThreadState& thread, const WaitPoint& point, std::uint64_t address);

/// The low `bits` of `value`, as a signed number if `is_signed`.
inline std::int64_t extend(std::uint64_t value, unsigned bits, bool is_signed) {
  return is_signed ? llvm::SignExtend64(value, bits)
                   : static_cast<std::int64_t>(value & llvm::maskTrailingOnes<std::uint64_t>(bits));
}

} // namespace ferrule::cpu
