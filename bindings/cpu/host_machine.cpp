#include "bindings/cpu/host_machine.hpp"

#include "bindings/cpu/checker/checker.hpp"
#include "frontends/ptx/models.hpp"

#include <chrono>

namespace ferrule::cpu {
namespace {

using llvm::Value;

std::uint64_t enter_pure(const PureFunction* function, std::uint64_t a, std::uint64_t b, std::uint64_t c,
                         std::uint64_t d) {
  return (*function)({a, b, c, d});
}

std::uint64_t enter_thread(const ThreadFunction* function, ThreadState* thread, std::uint64_t a, std::uint64_t b,
                           std::uint64_t c, std::uint64_t d) {
  return (*function)(*thread, {a, b, c, d});
}

template <class Pointer> Value* host_pointer(llvm::IRBuilder<>& ir, Pointer pointer) {
  return ir.CreateIntToPtr(ir.getInt64(reinterpret_cast<std::uintptr_t>(pointer)), ir.getPtrTy());
}

llvm::CallInst* emit_call(llvm::IRBuilder<>& ir, Value* target, llvm::SmallVector<Value*, 6> arguments,
                          llvm::ArrayRef<Value*> operands) {
  for (std::size_t index = 0; index < Operands().size(); ++index) {
    Value* operand = index < operands.size() ? operands[index] : ir.getInt64(0);
    arguments.push_back(operand->getType()->isPointerTy()
                            ? ir.CreatePtrToInt(ir.CreateAddrSpaceCast(operand, ir.getPtrTy()), ir.getInt64Ty())
                            : ir.CreateZExt(operand, ir.getInt64Ty()));
  }
  const auto types = llvm::to_vector(llvm::map_range(arguments, [](Value* argument) { return argument->getType(); }));
  llvm::CallInst* call = ir.CreateCall(llvm::FunctionType::get(ir.getInt64Ty(), types, false), target, arguments);
  call->setDoesNotThrow();
  return call;
}

constexpr auto dimension_registers = std::to_array<std::pair<std::string_view, std::size_t>>({
    {"tid", offsetof(ThreadState, tid)},
    {"ntid", offsetof(ThreadState, ntid)},
    {"ctaid", offsetof(ThreadState, ctaid)},
    {"nctaid", offsetof(ThreadState, nctaid)},
});

using Dimensions = std::array<std::uint32_t, 3>;

std::uint64_t linear(const Dimensions& place, const Dimensions& sizes) {
  return place[0] + sizes[0] * (place[1] + sizes[1] * place[2]);
}

/// Without the clause, each block is a cluster.
Dimensions cluster_of(const ThreadState& thread) {
  const Dimensions& sizes = thread.block->shape().cluster;
  return sizes[0] != 0 ? sizes : Dimensions{1, 1, 1};
}

/// Each from a block's coordinate, the grid's size and the cluster's, on one axis.
constexpr auto cluster_registers =
    std::to_array<std::pair<std::string_view, std::uint32_t (*)(std::uint32_t, std::uint32_t, std::uint32_t)>>({
        {"clusterid", [](auto block, auto, auto size) { return block / size; }},
        {"nclusterid", [](auto, auto grid, auto size) { return grid / size; }},
        {"cluster_ctaid", [](auto block, auto, auto size) { return block % size; }},
        {"cluster_nctaid", [](auto, auto, auto size) { return size; }},
    });

std::uint64_t cluster_rank(const ThreadState& thread) {
  const Dimensions sizes = cluster_of(thread);
  return linear({thread.ctaid[0] % sizes[0], thread.ctaid[1] % sizes[1], thread.ctaid[2] % sizes[2]}, sizes);
}

std::uint64_t cluster_blocks(const ThreadState& thread) {
  const Dimensions sizes = cluster_of(thread);
  return std::uint64_t{sizes[0]} * sizes[1] * sizes[2];
}

std::uint64_t lane_bit(const ThreadState& thread) { return std::uint64_t{1} << thread.index % warp_size; }
std::uint64_t nanoseconds(const ThreadState& /*thread*/) {
  return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
}

constexpr auto other_registers = std::to_array<std::pair<std::string_view, std::uint64_t (*)(const ThreadState&)>>({
    {"laneid", [](const ThreadState& thread) -> std::uint64_t { return thread.index % warp_size; }},
    {"warpid", [](const ThreadState& thread) -> std::uint64_t { return linear(thread.tid, thread.ntid) / warp_size; }},
    {"nwarpid", [](const ThreadState&) -> std::uint64_t { return max_block_threads / warp_size; }},
    {"smid", [](const ThreadState&) -> std::uint64_t { return 0; }},
    {"nsmid", [](const ThreadState&) -> std::uint64_t { return 1; }},
    {"lanemask_eq", lane_bit},
    {"lanemask_lt", [](const ThreadState& thread) { return lane_bit(thread) - 1; }},
    {"lanemask_le", [](const ThreadState& thread) { return 2 * lane_bit(thread) - 1; }},
    {"lanemask_ge", [](const ThreadState& thread) { return ~(lane_bit(thread) - 1); }},
    {"lanemask_gt", [](const ThreadState& thread) { return ~(2 * lane_bit(thread) - 1); }},
    {"dynamic_smem_size", [](const ThreadState& thread) -> std::uint64_t { return thread.dynamic_shared; }},
    {"cluster_ctarank", cluster_rank},
    {"cluster_nctarank", cluster_blocks},
    {"clock", nanoseconds},
    {"clock64", nanoseconds},
    {"globaltimer", nanoseconds},
});

const HostModel* find_model(std::string_view name) {
  for (const auto table : {bulk_models(), float_models(), integer_models(), matrix_models(), mbarrier_models(),
                           memory_models(), thread_models(), wgmma_models(), wmma_models()})
    if (const auto found = std::ranges::find(table, name, &HostModel::name); found != table.end()) return &*found;
  return nullptr;
}

} // namespace

Value* thread_member(llvm::IRBuilder<>& ir, std::size_t offset) {
  return ir.CreateConstInBoundsGEP1_64(ir.getInt8Ty(), ir.GetInsertBlock()->getParent()->getArg(0), offset);
}

Location current_location(const llvm::IRBuilder<>& ir) {
  const llvm::DebugLoc place = ir.getCurrentDebugLocation();
  return place ? Location{place->getFilename().str(), place->getLine(), place->getColumn()} : Location{};
}

bool HostMachine::lift(ptx::Site& site) {
  const OpcodeInfo& info = site.info();
  // LLVM's operations change the sign of an f64 NaN, and a GPU's do not. Only the host has to widen addresses.
  const std::string& opcode = site.instruction().opcode;
  const bool has_own_model = opcode == "neg.f64" || opcode == "abs.f64" || opcode == "cvta.param.u64";
  if (!has_own_model && info.operation == Operation::Compute && ptx::emit_model(site)) return true;
  const HostModel* model = find_model(info.name);
  return model != nullptr && (model->modifiers == "*" || site.has_only(model->modifiers)) && model->lift(site, *this);
}

Value* HostMachine::read_special_register(ptx::Site& site, std::string_view name) {
  llvm::IRBuilder<>& ir = site.ir();
  const auto [stem, axis] = llvm::StringRef(name).split('.');
  const std::size_t place = axis.size() == 1 ? std::string_view("xyz").find(axis[0]) : std::string_view::npos;
  for (const auto& [known, offset] : dimension_registers)
    if (known == std::string_view(stem) && place != std::string_view::npos)
      return ir.CreateLoad(ir.getInt32Ty(), thread_member(ir, offset + sizeof(std::uint32_t) * place));
  for (const auto& [known, derive] : cluster_registers) {
    if (known != std::string_view(stem) || place == std::string_view::npos) continue;
    const auto read = [derive = derive, place](ThreadState& thread, const Operands&) {
      return derive(thread.ctaid[place], thread.nctaid[place], cluster_of(thread)[place]);
    };
    return ir.CreateTrunc(call(ir, read), ir.getInt32Ty());
  }
  for (const auto& [known, read] : other_registers) {
    if (known != name) continue;
    Value* value = call(ir, [read = read](ThreadState& thread, const Operands&) { return read(thread); });
    return name == "clock64" || name == "globaltimer" ? value : ir.CreateTrunc(value, ir.getInt32Ty());
  }
  return nullptr;
}

Value* HostMachine::call_pure(llvm::IRBuilder<>& ir, PureFunction function, llvm::ArrayRef<Value*> operands) {
  llvm::CallInst* result = emit_call(ir, host_pointer(ir, &enter_pure),
                                     {host_pointer(ir, &pure_functions_.emplace_back(std::move(function)))}, operands);
  result->setDoesNotAccessMemory();
  result->addFnAttr(llvm::Attribute::WillReturn);
  return result;
}

Value* HostMachine::call(llvm::IRBuilder<>& ir, ThreadFunction function, llvm::ArrayRef<Value*> operands) {
  return emit_call(ir, host_pointer(ir, &enter_thread),
                   {host_pointer(ir, &thread_functions_.emplace_back(std::move(function))), thread_member(ir, 0)},
                   operands);
}

Value* HostMachine::call_waiting(llvm::IRBuilder<>& ir, ThreadFunction function, llvm::ArrayRef<Value*> operands) {
  ir.GetInsertBlock()->getParent()->addFnAttr(waits_attribute);
  return call(ir, std::move(function), operands);
}

bool HostMachine::is_host_call(const llvm::CallInst& call) {
  llvm::IRBuilder<> ir(call.getContext());
  const Value* target = call.getCalledOperand();
  return target == host_pointer(ir, &enter_pure) || target == host_pointer(ir, &enter_thread);
}

Value* HostMachine::check_access(llvm::IRBuilder<>& ir, AccessSite site, Value* address, Value* bytes,
                                 Value* variable) {
  if (!is_checked) return address;
  site.location = current_location(ir);
  const auto check = [site = std::move(site)](ThreadState& thread, const Operands& in) {
    return thread.block->checker()->before(thread, site, in[0], in[1], in[2]);
  };
  Value* checked = call(ir, check, {address, bytes, variable != nullptr ? variable : ir.getInt64(0)});
  return ir.CreateAddrSpaceCast(ir.CreateIntToPtr(checked, ir.getPtrTy()), address->getType());
}

WaitPoint& HostMachine::add_wait_point(ptx::Site& site) {
  return wait_points_.emplace_back(WaitPoint{site.instruction().opcode, current_location(site.ir())});
}

WaitPoint& HostMachine::add_warp_barrier(ptx::Site& site) {
  WaitPoint& point = add_wait_point(site);
  point.result = [](const Meeting&, unsigned) { return 0; };
  point.orders_lanes = true;
  return point;
}

} // namespace ferrule::cpu
