#include "frontends/ptx/site.hpp"

#include "abi/support/text.hpp"
#include "frontends/ptx/assembly.hpp"

#include <llvm/IR/IntrinsicsNVPTX.h>

namespace ferrule::ptx {
namespace {

using Kind = Operand::Kind;

/// Special registers that LLVM knows the range of. The rest are read with inline assembly.
constexpr auto known_registers = std::to_array<std::string_view>({"tid", "ntid", "ctaid", "nctaid", "laneid"});

constexpr auto special_registers = std::to_array<std::pair<std::string_view, unsigned>>({
    {"warpid", 32},
    {"nwarpid", 32},
    {"smid", 32},
    {"nsmid", 32},
    {"gridid", 64},
    {"lanemask_eq", 32},
    {"lanemask_le", 32},
    {"lanemask_lt", 32},
    {"lanemask_ge", 32},
    {"lanemask_gt", 32},
    {"clock", 32},
    {"clock_hi", 32},
    {"clock64", 64},
    {"globaltimer", 64},
    {"globaltimer_lo", 32},
    {"globaltimer_hi", 32},
    {"total_smem_size", 32},
    {"aggr_smem_size", 32},
    {"dynamic_smem_size", 32},
    {"is_explicit_cluster", 1},
    {"clusterid", 32},
    {"nclusterid", 32},
    {"cluster_ctaid", 32},
    {"cluster_nctaid", 32},
    {"cluster_ctarank", 32},
    {"cluster_nctarank", 32},
    {"current_graph_exec", 64},
    {"reserved_smem_offset_begin", 32},
    {"reserved_smem_offset_end", 32},
    {"reserved_smem_offset_cap", 32},
    // These are followed by a number.
    {"envreg", 32},
    {"pm", 32},
    {"reserved_smem_offset_", 32},
});

} // namespace

llvm::Type* llvm_type(DataType type, llvm::LLVMContext& context) {
  if (!type.is_native_float()) return llvm::IntegerType::get(context, type.bits);
  return type.bits == 32 ? llvm::Type::getFloatTy(context) : llvm::Type::getDoubleTy(context);
}

llvm::APInt literal_bits(const Operand& literal, DataType type) {
  const llvm::APInt raw(64, literal.value);
  if (type.bits == 1) return {1, literal.value != 0 ? 1U : 0U};
  const bool is_integer = literal.kind == Kind::Integer;
  // ptxas takes the bits of a 0f literal as they are, even for an f64.
  if (literal.kind == Kind::Float32 || (!type.is_native_float() && (is_integer || type.bits < 32)))
    return raw.sextOrTrunc(type.bits);
  const llvm::fltSemantics& format = type.bits == 32 ? llvm::APFloat::IEEEsingle() : llvm::APFloat::IEEEdouble();
  llvm::APFloat value(llvm::APFloat::IEEEdouble(), raw);
  bool inexact = false;
  value.convert(format, llvm::RoundingMode::NearestTiesToEven, &inexact);
  if (is_integer) value.convertFromAPInt(raw, true, llvm::RoundingMode::NearestTiesToEven);
  return value.bitcastToAPInt().zextOrTrunc(type.bits);
}

llvm::Value* extract_bits(llvm::IRBuilder<>& ir, llvm::Value* whole, unsigned offset, unsigned bits) {
  return ir.CreateTrunc(offset == 0 ? whole : ir.CreateLShr(whole, offset), ir.getIntNTy(bits));
}

llvm::Value* insert_bits(llvm::IRBuilder<>& ir, llvm::Value* whole, llvm::Value* part, unsigned offset) {
  if (part->getType() == whole->getType()) return part;
  const llvm::APInt field = llvm::APInt::getBitsSet(whole->getType()->getIntegerBitWidth(), offset,
                                                    offset + part->getType()->getIntegerBitWidth());
  return ir.CreateOr(ir.CreateAnd(whole, ~field), ir.CreateShl(ir.CreateZExt(part, whole->getType()), offset));
}

Site::Site(Frame& frame, const Instruction& instruction)
    : frame_(frame), instruction_(instruction), info_(find_opcode(instruction.opcode)) {
  for (const llvm::StringRef part : llvm::split(instruction.opcode, '.')) {
    if (name_.empty())
      name_ = part;
    else if (const auto type = DataType::named(part))
      types_.push_back(*type);
    else
      modifiers_.push_back(part);
  }
}

bool Site::has_only(std::string_view known) const {
  return llvm::all_of(modifiers_,
                      [&](llvm::StringRef modifier) { return llvm::is_contained(llvm::split(known, ' '), modifier); });
}

DataType Site::type(std::size_t index) const {
  if (index >= types_.size()) fail(concat(quote(instruction_.opcode), " needs ", plural(index + 1, "type")));
  return types_[index];
}

Space Site::space(std::size_t index) const {
  for (const std::string_view modifier : modifiers_) {
    // On a GPU the address may be another block's, which LLVM's shared space cannot hold.
    const bool is_shared = modifier == "shared::cluster" && frame_.machine() != nullptr;
    if (const auto space = is_shared ? Space::Shared : space_named(modifier); space && index-- == 0) return *space;
  }
  return Space::Generic;
}

unsigned Site::vector_size() const {
  for (const unsigned size : {2, 4, 8})
    if (has(std::string{'v', static_cast<char>('0' + size)})) return size;
  return 1;
}

const Operand& Site::operand(std::size_t index) const {
  if (index >= operand_count())
    fail(concat(quote(instruction_.opcode), " needs at least ", plural(index + 1, "operand")));
  return instruction_.operands[index];
}

void Site::expect_operands(std::size_t count) const {
  if (operand_count() != count)
    fail(concat(quote(instruction_.opcode), " takes ", plural(count, "operand"), ", not ", operand_count()));
}

llvm::Value* Site::to_bits(llvm::Value* value) {
  if (value->getType()->isPointerTy()) return ir().CreatePtrToInt(value, ir().getInt64Ty());
  return ir().CreateBitCast(value, ir().getIntNTy(value->getType()->getPrimitiveSizeInBits()));
}

Site::Slice Site::find_register(const std::string& name) {
  const auto [stem, selector] = llvm::StringRef(name).split('.');
  const Binding* binding = frame_.find(selector.empty() ? name : stem.str());
  if (binding == nullptr || binding->kind != Binding::Kind::Register) return {};
  if (selector.empty()) return {binding, 0, binding->register_type()->getIntegerBitWidth()};
  const std::size_t lane =
      selector.size() == 1 ? std::string_view("xyzwrgba").find(selector[0]) : std::string_view::npos;
  if (lane == std::string_view::npos || binding->variable == nullptr || lane % 4 >= binding->variable->vector)
    return {};
  return {binding, static_cast<unsigned>(lane % 4) * binding->variable->type.bits, binding->variable->type.bits};
}

llvm::Value* Site::read_special_register(const std::string& name) {
  if (!name.starts_with('%')) return nullptr;
  const llvm::StringRef bare = llvm::StringRef(name).drop_front();
  if (frame_.machine() != nullptr)
    if (llvm::Value* value = frame_.machine()->read_special_register(*this, bare)) return value;
  const std::string_view stem = bare.split('.').first;
  if (llvm::is_contained(known_registers, stem)) {
    const std::string intrinsic = "llvm.nvvm.read.ptx.sreg." + bare.str();
    const llvm::Intrinsic::ID id = llvm::Intrinsic::lookupIntrinsicID(intrinsic);
    return id == llvm::Intrinsic::not_intrinsic ? nullptr : ir().CreateIntrinsic(id, {});
  }
  // The whole name comes first: %clock64 is not a numbered %clock.
  for (const std::string_view wanted : {stem, std::string_view(bare.rtrim("0123456789"))})
    for (const auto& [known, bits] : special_registers)
      if (known == wanted) return emit_register_read(ir(), name, bits);
  return nullptr;
}

unsigned Site::address_space(Space space) const {
  if (space != Space::Param) return static_cast<unsigned>(space);
  const bool in_kernel = frame_.function().getCallingConv() == llvm::CallingConv::PTX_Kernel;
  return static_cast<unsigned>(in_kernel ? Space::Generic : Space::Local);
}

llvm::Value* Site::address_of(const Binding& binding) {
  llvm::Value* pointer = binding.value;
  if (binding.kind == Binding::Kind::Register) {
    pointer = frame_.allocate(binding.variable->size(), binding.variable->align());
    ir().CreateStore(ir().CreateLoad(binding.register_type(), binding.value), pointer);
  }
  if (llvm::isa<llvm::GlobalValue>(pointer)) return pointer;
  return ir().CreateAddrSpaceCast(pointer, ir().getPtrTy(address_space(binding.variable->space)));
}

llvm::Value* Site::read_name(const Operand& operand) {
  llvm::Value* value = nullptr;
  const Slice slice = find_register(operand.name);
  const Binding* binding = slice.binding != nullptr ? slice.binding : frame_.find(operand.name);
  if (binding == nullptr) {
    value = read_special_register(operand.name);
  } else if (binding->kind == Binding::Kind::Memory ||
             (binding->variable != nullptr && binding->variable->space == Space::Param)) {
    value = to_bits(address_of(*binding));
  } else if (slice.binding != nullptr) {
    value = extract_bits(ir(), ir().CreateLoad(binding->register_type(), binding->value), slice.offset, slice.bits);
  }
  if (value == nullptr) return nullptr;
  if (operand.negated) return ir().CreateNot(value);
  if (operand.value == 0) return value;
  return ir().CreateAdd(
      value, ir().getInt(llvm::APInt(64, operand.value).sextOrTrunc(value->getType()->getIntegerBitWidth())));
}

llvm::Value* Site::read(const Operand& operand, DataType type) {
  llvm::IntegerType* bits = ir().getIntNTy(type.bits);
  llvm::Value* value = llvm::ConstantInt::get(bits, 0);
  switch (operand.kind) {
  case Kind::Integer:
  case Kind::Float32:
  case Kind::Float64: value = ir().getInt(literal_bits(operand, type)); break;
  case Kind::Sink: fail(concat(quote(instruction_.opcode), " cannot take its value from the sink '_'"));
  case Kind::Name: {
    value = read_name(operand);
    if (value == nullptr) fail(quote(operand.name) + " is not a declared register or variable");
    const unsigned width = value->getType()->getIntegerBitWidth();
    const bool is_register = find_register(operand.name).binding != nullptr;
    if ((width == 1) != (type.bits == 1) || (is_register && width < type.bits))
      fail(concat(quote(operand.name), " has ", plural(width, "bit"), ", but ", quote(instruction_.opcode), " needs ",
                  type.bits, " here"));
    value = ir().CreateZExtOrTrunc(value, bits);
    break;
  }
  case Kind::Vector: {
    if (operand.parts.size() == 1) return read(operand.parts.front(), type);
    const unsigned each = type.bits / operand.parts.size();
    if (each < 8 || type.bits % each != 0) fail("this vector does not fit the instruction's type");
    for (const auto& [index, part] : llvm::enumerate(operand.parts))
      value = insert_bits(ir(), value, read(part, DataType::untyped(each)), index * each);
    break;
  }
  default: fail(concat(quote(instruction_.opcode), " expects a register or a constant here"));
  }
  return ir().CreateBitCast(value, llvm_type(type, ir().getContext()));
}

bool Site::write(const Operand& operand, llvm::Value* value, bool is_signed) {
  if (operand.kind == Kind::Sink) return true;
  value = to_bits(value);
  const unsigned width = value->getType()->getIntegerBitWidth();
  if (operand.kind == Kind::Vector) {
    const unsigned each = width / operand.parts.size();
    if (each == 0 || width % each != 0) fail("this vector does not fit the instruction's type");
    for (const auto& [index, part] : llvm::enumerate(operand.parts))
      write(part, extract_bits(ir(), value, index * each, each), is_signed);
    return true;
  }
  if (operand.kind != Kind::Name) fail(concat(quote(instruction_.opcode), " needs a register for its result"));
  const Slice slice = find_register(operand.name);
  if (slice.binding == nullptr) fail(quote(operand.name) + " is not a declared register");
  if (slice.bits < width || (slice.bits == 1) != (width == 1))
    fail(concat(quote(operand.name), " has ", plural(slice.bits, "bit"), ", but ", quote(instruction_.opcode),
                " gives ", width));
  value = ir().CreateIntCast(value, ir().getIntNTy(slice.bits), is_signed);
  if (llvm::Type* whole = slice.binding->register_type(); value->getType() != whole)
    value = insert_bits(ir(), ir().CreateLoad(whole, slice.binding->value), value, slice.offset);
  ir().CreateStore(value, slice.binding->value);
  return true;
}

llvm::Value* Site::address(const Operand& operand, Space space) {
  if (operand.kind != Kind::Address) fail(concat(quote(instruction_.opcode), " expects an address in brackets here"));
  const Operand& inside = operand.parts.front();
  llvm::PointerType* type = ir().getPtrTy(address_space(space));
  if (inside.kind != Kind::Name) return ir().CreateIntToPtr(read(inside, DataType::untyped(64)), type);

  llvm::Value* base = nullptr;
  if (const Binding* binding = frame_.find(inside.name); binding != nullptr && binding->kind == Binding::Kind::Memory) {
    // A variable knows its own space. An instruction that names none takes its generic address.
    base = binding->value;
    const unsigned own = base->getType()->getPointerAddressSpace();
    if (own != 0 && space != Space::Generic && own != type->getAddressSpace())
      fail(concat(quote(inside.name), " is not in the state space of ", quote(instruction_.opcode)));
  } else {
    llvm::Value* integer = read_name({.kind = Kind::Name, .name = inside.name});
    if (integer == nullptr) fail(quote(inside.name) + " is not a declared register or variable");
    base = ir().CreateIntToPtr(integer, type);
  }
  return inside.value == 0 ? base : ir().CreatePtrAdd(base, ir().getInt64(inside.value));
}

} // namespace ferrule::ptx
