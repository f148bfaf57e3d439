#include "frontends/ir/synchronisation.hpp"

#include "frontends/ir/assembly.hpp"

#include <llvm/ADT/StringExtras.h>
#include <llvm/IR/Constants.h>

namespace ferrule {
namespace {

using Kind = Synchronisation::Kind;

/// Lifted PTX and intrinsics have the same words in their names, and their operands in the same order.
class Decoder {
public:
  explicit Decoder(const llvm::CallBase& call)
      : call_(call), assembly_(Assembly::of(call)), name_(assembly_ ? assembly_->opcode() : nvvm_name(call)) {}

  std::optional<Synchronisation> run(const Effects& effects) {
    const Synchronisation found = decode(effects);
    return is_plain_ ? std::optional(found) : std::nullopt;
  }

private:
  bool has(llvm::StringRef word) const { return llvm::is_contained(llvm::split(name_, '.'), word); }
  std::size_t operand_count() const { return assembly_ ? assembly_->operands().size() : call_.arg_size(); }

  llvm::Value* operand(std::size_t index) {
    llvm::Value* value = nullptr;
    if (index < operand_count()) value = assembly_ ? assembly_->value_of(index) : call_.getArgOperand(index);
    is_plain_ &= value != nullptr;
    return value;
  }

  Synchronisation decode(const Effects& effects) {
    switch (effects.operation) {
    case Operation::WarpBarrier: return {Kind::WarpBarrier};
    case Operation::Barrier: return decode_barrier();
    case Operation::Fence:
    case Operation::WarpgroupFence: return decode_fence();
    case Operation::Mbarrier: return decode_mbarrier(effects.accesses.front().address);
    default: break;
    }
    if (!uses_mbarrier(effects)) return {};
    return {.kind = Kind::Deliver, .barrier = effects.accesses.back().address};
  }

  Synchronisation decode_barrier() {
    // A reduction has its predicate last, and in PTX its result first.
    const std::size_t first = assembly_ && has("red") ? 1 : 0;
    const bool has_count = operand_count() - first > (has("red") ? 2 : 1);
    return {.kind = Kind::Barrier,
            .barrier = operand(first),
            .count = has_count ? operand(first + 1) : nullptr,
            .waits = !has("arrive")};
  }

  Synchronisation decode_fence() {
    if (name_.starts_with("fence.proxy.async")) return {has("global") ? Kind::None : Kind::ProxyFence};
    Synchronisation result;
    if (has("bulk")) result.queue = Queue::BulkCopies;
    if (has("wgmma")) result.queue = Queue::Products;
    if (name_.contains(".commit")) result.kind = Kind::Commit;
    if (!name_.contains(".wait")) return result;
    result.kind = Kind::WaitForGroups;
    result.commits_first = name_.ends_with("all");
    result.awaits_reads_only = has("read");
    if (result.commits_first) return result;
    const auto* pending = llvm::dyn_cast_or_null<llvm::ConstantInt>(operand(0));
    is_plain_ &= pending != nullptr;
    if (pending != nullptr) result.pending = pending->getLimitedValue(UINT16_MAX);
    return result;
  }

  Synchronisation decode_mbarrier(llvm::Value* address) {
    Synchronisation result{Kind::Poll, address};
    if (name_.starts_with("cp.async")) {
      result.kind = Kind::AttachCopies;
      result.arrives = has("noinc");
    } else if (has("init")) {
      result.kind = Kind::Initialise;
      result.count = operand(1);
    } else if (has("inval")) {
      result.kind = Kind::Invalidate;
    } else if (has("arrive")) {
      result.kind = Kind::Arrive;
      if (operand_count() > 2) (has("expect_tx") ? result.bytes : result.count) = operand(2);
    } else if (has("expect_tx")) {
      result.kind = Kind::Expect;
      result.bytes = operand(1);
    } else {
      (has("parity") ? result.parity : result.token) = operand(2);
    }
    return result;
  }

  const llvm::CallBase& call_;
  std::optional<Assembly> assembly_;
  llvm::StringRef name_;
  bool is_plain_ = true;
};

} // namespace

std::optional<Synchronisation> synchronisation_of(const llvm::Instruction& instruction, const Effects& effects) {
  const auto* call = llvm::dyn_cast<llvm::CallBase>(&instruction);
  return call != nullptr ? Decoder(*call).run(effects) : Synchronisation();
}

} // namespace ferrule
