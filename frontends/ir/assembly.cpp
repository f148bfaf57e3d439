#include "frontends/ir/assembly.hpp"

#include "frontends/ir/data_type.hpp"

#include <llvm/ADT/StringExtras.h>
#include <llvm/IR/Constants.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicInst.h>

namespace ferrule {
namespace {

// An attribute, because it survives inlining and bitcode.
constexpr llvm::StringLiteral opcode_attribute = "ferrule.ptx";
constexpr llvm::StringLiteral opcodes_attribute = "ferrule.ptx.opcodes";
constexpr llvm::StringLiteral conditional_attribute = "ferrule.ptx.conditional";

bool has_modifier(llvm::StringRef opcode, llvm::StringRef modifier) {
  return llvm::is_contained(llvm::split(opcode, '.'), modifier);
}

llvm::SmallVector<llvm::StringRef> opcodes_in(const llvm::CallBase& call) {
  llvm::SmallVector<llvm::StringRef> opcodes;
  llvm::SplitString(call.getAttributes().getFnAttr(opcodes_attribute).getValueAsString(), opcodes);
  return opcodes;
}

/// No model has another block's shared memory, a signal that orders nothing, or a layout other than dense tiles.
bool is_modelled_form(Operation operation, llvm::StringRef opcode) {
  const auto has_any = [&](std::initializer_list<llvm::StringRef> starts) {
    return llvm::any_of(starts, [&](llvm::StringRef start) { return opcode.contains(start); });
  };
  switch (operation) {
  // A copy names the cluster's shared memory even where it goes to its own block.
  case Operation::BulkCopy:
  case Operation::TensorCopy:
    return opcode.contains(".global") && opcode.contains(".shared") &&
           !has_any({".multicast", ".cta_group", ".im2col", ".tile::", ".cp_mask"});
  case Operation::Mbarrier:
    return !has_any({".shared::cluster"}) && (opcode.starts_with("mbarrier.expect_tx") || !has_any({".relaxed"}));
  case Operation::WarpgroupMatrix: return !has_any({".sp.", ".b1"});
  default: return !has_any({".shared::cluster"});
  }
}

} // namespace

Operation operation_as_assembly(llvm::StringRef opcode) {
  if (opcode.starts_with('%')) return Operation::ReadRegister;
  const Operation operation = find_opcode(opcode).operation;
  // LLVM would not see where control goes.
  const bool is_control = llvm::is_contained({Operation::Control, Operation::Exit, Operation::Trap}, operation);
  return is_control || !is_modelled_form(operation, opcode) ? Operation::Unmodelled : operation;
}

bool copies_into_shared(llvm::StringRef opcode) { return opcode.find(".shared") < opcode.find(".global"); }

llvm::StringRef opcode_of(const llvm::Value& value) {
  const auto* call = llvm::dyn_cast<llvm::CallInst>(&value);
  if (call == nullptr || !call->isInlineAsm()) return "";
  return call->getAttributes().getFnAttr(opcode_attribute).getValueAsString();
}

llvm::StringRef nvvm_name(const llvm::Value& value) {
  const auto* call = llvm::dyn_cast<llvm::IntrinsicInst>(&value);
  llvm::StringRef name = call != nullptr ? call->getCalledFunction()->getName() : "";
  return name.consume_front("llvm.nvvm.") ? name : "";
}

std::optional<Assembly> Assembly::of(const llvm::Value& value) {
  const llvm::StringRef opcode = opcode_of(value);
  if (opcode.empty()) return std::nullopt;
  return Assembly(llvm::cast<llvm::CallInst>(value), opcode);
}

void Assembly::mark(llvm::CallInst& call, llvm::StringRef opcode) {
  call.addFnAttr(llvm::Attribute::get(call.getContext(), opcode_attribute, opcode));
}

void Assembly::drop_modifier(llvm::CallInst& call, llvm::StringRef modifier) {
  const llvm::StringRef opcode = opcode_of(call);
  llvm::SmallVector<llvm::StringRef> parts(llvm::split(opcode, '.'));
  llvm::erase(parts, modifier);
  const std::string shorter = llvm::join(parts, ".");
  const auto& old = llvm::cast<llvm::InlineAsm>(*call.getCalledOperand());
  call.setCalledOperand(llvm::InlineAsm::get(old.getFunctionType(),
                                             shorter + old.getAsmString().drop_front(opcode.size()).str(),
                                             old.getConstraintString(), old.hasSideEffects()));
  mark(call, shorter);
}

bool Assembly::has(llvm::StringRef modifier) const { return has_modifier(opcode_, modifier); }

llvm::SmallVector<llvm::StringRef, 6> Assembly::operands() const {
  const llvm::StringRef text = llvm::cast<llvm::InlineAsm>(call_->getCalledOperand())->getAsmString();
  const llvm::StringRef list = text.split(' ').second.rtrim(';');
  llvm::SmallVector<llvm::StringRef, 6> found;
  std::size_t start = 0;
  int depth = 0;
  for (const auto& [place, letter] : llvm::enumerate(list)) {
    depth += static_cast<int>(llvm::StringRef("{[(").contains(letter)) -
             static_cast<int>(llvm::StringRef("}])").contains(letter));
    if (letter == ',' && depth == 0) found.push_back(list.slice(std::exchange(start, place + 1), place).ltrim());
  }
  if (!list.empty()) found.push_back(list.drop_front(start).ltrim());
  return found;
}

llvm::Value* Assembly::value_of(std::size_t operand) const {
  const auto all = operands();
  return operand < all.size() ? value_spelled(all[operand]) : nullptr;
}

llvm::SmallVector<llvm::Value*, 5> Assembly::coordinates() const {
  const llvm::StringRef map = operands()[copies_into_shared(opcode_) ? 1 : 0];
  llvm::SmallVector<llvm::Value*, 5> values;
  for (const llvm::StringRef text : llvm::split(map.split('{').second.split('}').first, ", "))
    values.push_back(value_spelled(text));
  return values;
}

llvm::Value* Assembly::value_spelled(llvm::StringRef text) const {
  const bool is_argument = text.consume_front("$");
  std::int64_t number = 0;
  if (text.getAsInteger(10, number)) return nullptr;
  if (!is_argument)
    return llvm::ConstantInt::get(llvm::Type::getInt32Ty(call_->getContext()), static_cast<std::uint32_t>(number));
  // The results are numbered first.
  const llvm::Type* type = call_->getType();
  const std::int64_t results = type->isStructTy() ? type->getStructNumElements() : (type->isVoidTy() ? 0 : 1);
  return number >= results ? call_->getArgOperand(number - results) : nullptr;
}

llvm::SmallVector<Assembly::Address, 2> Assembly::addresses() const {
  llvm::SmallVector<Address, 2> found;
  if (operation() == Operation::Unmodelled) return found;
  const auto is_address = [](Role role) { return role != Role::Source && role != Role::Result; };
  const auto is_pointer = [](const llvm::Value* argument) { return argument->getType()->isPointerTy(); };
  for (const auto& [role, pointer] : llvm::zip(llvm::make_filter_range(find_opcode(opcode_).roles, is_address),
                                               llvm::make_filter_range(call_->args(), is_pointer)))
    found.push_back({pointer, role});
  return found;
}

std::uint64_t Assembly::bytes_accessed() const {
  if (operation() == Operation::Mbarrier) return sizeof(std::uint64_t);
  if (operation() == Operation::AsyncCopy || operation() == Operation::BulkCopy) {
    const auto* size = llvm::dyn_cast_or_null<llvm::ConstantInt>(value_of(2));
    return size != nullptr ? size->getZExtValue() : 0;
  }
  // Each lane gives the address of one row.
  if (operation() == Operation::Matrix) return 16;
  const unsigned elements = has("v2") ? 2 : has("v4") ? 4 : has("v8") ? 8 : 1;
  for (const llvm::StringRef modifier : llvm::split(opcode_, '.'))
    if (const auto type = DataType::named(modifier)) return type->bits / 8 * elements;
  return 0;
}

void mark_unlifted(llvm::CallInst& call, llvm::ArrayRef<std::string> opcodes, bool is_conditional) {
  call.addFnAttr(llvm::Attribute::get(call.getContext(), opcodes_attribute, llvm::join(opcodes, " ")));
  if (is_conditional) call.addFnAttr(llvm::Attribute::get(call.getContext(), conditional_attribute));
}

std::optional<Footprint> footprint_of_unlifted(const llvm::CallBase& call) {
  if (!call.getAttributes().hasFnAttr(opcodes_attribute)) return std::nullopt;
  Footprint whole;
  for (const llvm::StringRef opcode : opcodes_in(call)) {
    const std::optional<Footprint> part = footprint_of(find_opcode(opcode), opcode);
    if (!part) return std::nullopt;
    whole = {static_cast<Spaces>(whole.reads | part->reads), static_cast<Spaces>(whole.writes | part->writes),
             std::max(whole.group, part->group)};
  }
  // All threads may get to the statement, and still only some to the instruction. And a loop around a load may be
  // waiting for another thread.
  if (call.getAttributes().hasFnAttr(conditional_attribute) &&
      (whole.group != Footprint::Group::None || whole.reads != spaces::none))
    whole.group = Footprint::Group::Unknown;
  return whole;
}

llvm::StringRef unmodelled_opcode_in(const llvm::CallBase& call) {
  for (const llvm::StringRef opcode : opcodes_in(call))
    if (operation_as_assembly(opcode) == Operation::Unmodelled) return opcode;
  return "";
}

} // namespace ferrule
