#include "frontends/ptx/assembly.hpp"

#include "abi/support/text.hpp"
#include "frontends/ir/assembly.hpp"
#include "frontends/ptx/site.hpp"

#include <llvm/IR/InlineAsm.h>
#include <llvm/Support/FormatVariadic.h>
#include <llvm/Support/ModRef.h>

namespace ferrule::ptx {
namespace {

using Kind = Operand::Kind;

char constraint(const llvm::Type* type) {
  if (type->isPointerTy()) return 'l';
  switch (type->getIntegerBitWidth()) {
  case 1: return 'b';
  case 16: return 'h';
  case 32: return 'r';
  case 64: return 'l';
  default: return 'q';
  }
}

void describe(llvm::CallInst& call, llvm::StringRef opcode, Operation operation) {
  Assembly::mark(call, opcode);
  call.setDoesNotThrow();
  if (operation == Operation::Compute) {
    call.setDoesNotAccessMemory();
    call.addFnAttr(llvm::Attribute::WillReturn);
    return;
  }
  call.setConvergent();
  if (takes_lane_mask(operation) || operation == Operation::Matrix)
    call.setMemoryEffects(llvm::MemoryEffects::inaccessibleOrArgMemOnly());
}

class AssemblyWriter {
public:
  explicit AssemblyWriter(Site& site)
      : site_(site), operation_(operation_as_assembly(site.instruction().opcode)),
        is_opaque_(operation_ == Operation::Unmodelled) {}

  void run() {
    const std::vector<Operand>& operands = site_.instruction().operands;
    // Outputs are numbered first.
    for (const auto& [index, operand] : llvm::enumerate(operands))
      if (is_opaque_ || site_.info().role(index) == Role::Result) collect_outputs(operand);
    // `wgmma` adds to its results.
    if (is_opaque_ || operation_ == Operation::WarpgroupMatrix)
      for (const auto& [index, output] : llvm::enumerate(outputs_))
        add_input(read_register(*output), std::to_string(index));

    std::string text = site_.instruction().opcode;
    for (const auto& [index, operand] : llvm::enumerate(operands))
      text += (index == 0 ? " " : ", ") + spell(operand, is_opaque_ ? Role::Result : site_.info().role(index));
    if (site_.name() == "cvt" && operands.size() == 2 && text.find(".bf16") != std::string::npos) {
      // Beside a bf16, a register must have the very size of its type.
      const auto is_byte = [&](const Operand& operand) {
        const Binding* binding = find_register(operand);
        return binding != nullptr && binding->register_type()->isIntegerTy(8);
      };
      const std::string& opcode = site_.instruction().opcode;
      if (is_byte(operands[0]) && inputs_.size() == 1)
        return emit(concat("{ .reg .b8 byte; ", opcode, " byte, $1; cvt.u16.u8 $0, byte; }"));
      if (is_byte(operands[1])) return emit(concat("{ .reg .b8 byte; cvt.u8.u16 byte, $1; ", opcode, " $0, byte; }"));
    }
    emit(text + ";");
  }

private:
  const Binding* find_register(const Operand& operand) const {
    const Binding* binding = operand.kind == Kind::Name ? site_.frame().find(operand.name) : nullptr;
    return binding != nullptr && binding->kind == Binding::Kind::Register ? binding : nullptr;
  }

  /// LLVM has no 8-bit registers, and PTX takes a wider one wherever it takes those.
  llvm::Type* carrier(const Binding& binding) const {
    return binding.register_type()->isIntegerTy(8) ? site_.ir().getInt16Ty() : binding.register_type();
  }

  llvm::Value* read_register(const Binding& binding) const {
    return site_.ir().CreateZExt(site_.ir().CreateLoad(binding.register_type(), binding.value), carrier(binding));
  }

  void collect_outputs(const Operand& operand) {
    if (operand.kind == Kind::Address) return;
    for (const Operand& part : operand.parts) collect_outputs(part);
    if (operand.kind != Kind::Name) return;
    const std::string stem = operand.name.substr(0, operand.name.find('.'));
    const Binding* binding = find_register({.kind = Kind::Name, .name = stem});
    if (binding == nullptr && !is_opaque_) site_.fail(quote(operand.name) + " is not a declared register");
    if (binding != nullptr && !llvm::is_contained(outputs_, binding)) outputs_.push_back(binding);
  }

  std::string add_input(llvm::Value* value, const std::string& tie = "") {
    inputs_.push_back(value);
    input_constraints_.push_back(tie.empty() ? std::string(1, constraint(value->getType())) : tie);
    return concat('$', outputs_.size() + inputs_.size() - 1);
  }

  std::string spell_name(const Operand& operand, Role role) {
    // The video instructions select part of a register: %r1.b0
    const auto [stem, selector] = llvm::StringRef(operand.name).split('.');
    const Binding* binding = find_register({.kind = Kind::Name, .name = stem.str()});
    if (binding != nullptr && binding->variable != nullptr && binding->variable->vector > 1 &&
        (role == Role::Result || selector.empty()))
      site_.fail(concat(quote(site_.instruction().opcode), " cannot be linked with the vector register ", quote(stem)));
    const std::string sign = operand.negated ? "!" : "";
    if (const auto output = llvm::find(outputs_, binding); role == Role::Result && output != outputs_.end())
      return concat(sign, '$', output - outputs_.begin(), selector.empty() ? "" : ".", selector.str());
    if (binding != nullptr && !selector.empty() && site_.name().starts_with('v') &&
        binding->register_type()->isIntegerTy(32))
      return concat(add_input(read_register(*binding)), '.', selector.str());
    llvm::Value* value = site_.read_name(operand);
    if (value == nullptr) site_.fail(quote(operand.name) + " is not a declared register or variable");
    return add_input(value->getType()->isIntegerTy(8) ? site_.ir().CreateZExt(value, site_.ir().getInt16Ty()) : value);
  }

  /// Of the instruction's address that comes `index`th.
  Space space_of_address(std::size_t index) const {
    if (operation_ != Operation::BulkCopy && operation_ != Operation::TensorCopy) return site_.space(index);
    if (index != (copies_into_shared(site_.instruction().opcode) ? 1 : 0)) return Space::Shared;
    return operation_ == Operation::BulkCopy ? Space::Global : Space::Generic;
  }

  std::string spell_address(const Operand& operand) {
    const Space space = space_of_address(addresses_++);
    llvm::Value* pointer = site_.address(operand, space);
    std::string text =
        add_input(site_.ir().CreateAddrSpaceCast(pointer, site_.ir().getPtrTy(site_.address_space(space))));
    // A tensor map is followed by coordinates.
    for (const Operand& part : llvm::drop_begin(operand.parts)) text += ", " + spell(part, Role::Source);
    return '[' + text + ']';
  }

  std::string spell(const Operand& operand, Role role) {
    const auto parts = [&](std::string_view separator, Role inner) {
      return join(operand.parts, separator, [&](const Operand& part) { return spell(part, inner); });
    };
    // In place of an mbarrier, a copy to global memory may have a cache policy.
    const bool is_policy = addresses_ == 2 && operand.kind != Kind::Address;
    if (role != Role::Result && role != Role::Source && !is_policy) return spell_address(operand);
    switch (operand.kind) {
    case Kind::Name: return spell_name(operand, role);
    case Kind::Integer: return std::to_string(static_cast<std::int64_t>(operand.value));
    case Kind::Float32: return llvm::formatv("0f{0:X-8}", operand.value);
    case Kind::Float64: return llvm::formatv("0d{0:X-16}", operand.value);
    case Kind::Sink: return "_";
    case Kind::Address: return '[' + parts(", ", Role::Source) + ']';
    case Kind::Vector: return '{' + parts(", ", role) + '}';
    case Kind::List: return '(' + parts(", ", role) + ')';
    case Kind::Pair: return parts("|", role);
    }
    return "";
  }

  void emit(const std::string& text) {
    llvm::IRBuilder<>& ir = site_.ir();
    std::vector<llvm::Type*> results;
    std::vector<std::string> constraints;
    for (const Binding* output : outputs_) {
      results.push_back(carrier(*output));
      constraints.push_back({'=', constraint(results.back())});
    }
    llvm::append_range(constraints, input_constraints_);
    if (operation_ != Operation::Compute && !takes_lane_mask(operation_)) constraints.emplace_back("~{memory}");
    llvm::Type* result = results.empty() ? ir.getVoidTy() : results.front();
    if (results.size() > 1) result = llvm::StructType::get(ir.getContext(), results);
    const auto types = llvm::to_vector(llvm::map_range(inputs_, [](llvm::Value* input) { return input->getType(); }));

    llvm::CallInst* call = ir.CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(result, types, false), text,
                                                              join(constraints, ","), operation_ != Operation::Compute),
                                         inputs_);
    describe(*call, site_.instruction().opcode, operation_);
    for (const auto& [index, output] : llvm::enumerate(outputs_)) {
      llvm::Value* value = results.size() > 1 ? ir.CreateExtractValue(call, index) : call;
      ir.CreateStore(ir.CreateTrunc(value, output->register_type()), output->value);
    }
  }

  Site& site_;
  Operation operation_;
  /// Any of its registers may be a result.
  bool is_opaque_;
  std::vector<const Binding*> outputs_;
  std::vector<llvm::Value*> inputs_;
  std::vector<std::string> input_constraints_;
  std::size_t addresses_ = 0;
};

} // namespace

void emit_assembly(Site& site) { AssemblyWriter(site).run(); }

llvm::Value* emit_register_read(llvm::IRBuilder<>& ir, const std::string& name, unsigned bits) {
  llvm::Type* type = ir.getIntNTy(bits);
  const std::string text = concat("mov.", bits == 1 ? "pred" : concat('u', bits), " $0, ", name, ';');
  // Some of them change. Cooperative groups read one that does not, and mostly have no use for it.
  const bool is_fixed = name.starts_with("%reserved_smem");
  llvm::CallInst* call = ir.CreateCall(
      llvm::InlineAsm::get(llvm::FunctionType::get(type, false), text, std::string{'=', constraint(type)}, !is_fixed));
  describe(*call, name, is_fixed ? Operation::Compute : Operation::ReadRegister);
  if (!is_fixed) call->setOnlyAccessesInaccessibleMemory();
  return call;
}

} // namespace ferrule::ptx
