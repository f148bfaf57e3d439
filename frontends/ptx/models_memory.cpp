// Plain loads and stores, address conversions, and the stack.
#include "abi/support/text.hpp"
#include "frontends/ptx/models.hpp"
#include "frontends/ptx/site.hpp"

namespace ferrule::ptx::models {
namespace {

using llvm::Value;

llvm::Type* access_type(Site& site) {
  llvm::Type* element = llvm_type(site.type(), site.ir().getContext());
  return site.vector_size() == 1 ? element : llvm::FixedVectorType::get(element, site.vector_size());
}

unsigned access_bits(Site& site) {
  if (site.type().bits == 1) site.fail("a predicate cannot be loaded or stored");
  return site.type().bits * site.vector_size();
}

/// The scalar `.param` variable that `address` names, which is held as a register, and the bit at which the access
/// starts.
std::pair<const Binding*, unsigned> scalar_parameter(Site& site, const Operand& address) {
  if (site.space() != Space::Param || address.kind != Operand::Kind::Address) return {};
  const Operand& inside = address.parts.front();
  const Binding* binding = site.frame().find(inside.name);
  if (binding == nullptr || binding->kind != Binding::Kind::Register || binding->variable == nullptr ||
      binding->variable->space != Space::Param)
    return {};
  if (inside.value >= binding->variable->size() || inside.value * 8 + access_bits(site) > binding->variable->type.bits)
    site.fail(concat("this access reaches past the end of ", quote(inside.name)));
  return {binding, inside.value * 8};
}

/// PTX requires natural alignment, except of a parameter, where the declaration has the last word.
llvm::Align access_align(Site& site) { return llvm::Align(site.space() == Space::Param ? 1 : access_bits(site) / 8); }

const std::vector<Operand>* vector_parts(Site& site, const Operand& operand) {
  if (site.vector_size() == 1 || operand.kind != Operand::Kind::Vector) return nullptr;
  if (operand.parts.size() != site.vector_size())
    site.fail(concat(quote(site.instruction().opcode), " needs a vector of ", site.vector_size()));
  return &operand.parts;
}

} // namespace

bool convert_address(Site& site) {
  site.expect_operands(2);
  llvm::IRBuilder<>& ir = site.ir();
  llvm::Type* from = ir.getPtrTy(site.address_space(site.space()));
  llvm::Type* to = ir.getPtrTy(0);
  if (site.has("to")) std::swap(from, to);
  // The generic address of a kernel's parameter, such as a TMA descriptor, must not become that of a local copy.
  if (site.space() == Space::Param && site.address_space(Space::Param) == 0)
    for (llvm::Argument& argument : site.frame().function().args())
      if (argument.hasByValAttr()) argument.addAttr(llvm::Attribute::get(ir.getContext(), "nvvm.grid_constant"));
  Value* pointer = ir.CreateAddrSpaceCast(ir.CreateIntToPtr(site.read_bits(1, site.type()), from), to);
  return site.write(0, ir.CreatePtrToInt(pointer, ir.getIntNTy(site.type().bits)));
}

bool load(Site& site) {
  if (site.frame().keeps_accesses && site.space() != Space::Param) return false;
  llvm::IRBuilder<>& ir = site.ir();
  Value* value = nullptr;
  if (const auto [parameter, offset] = scalar_parameter(site, site.operand(1)); parameter != nullptr) {
    value = extract_bits(ir, ir.CreateLoad(parameter->register_type(), parameter->value), offset, access_bits(site));
    value = ir.CreateBitCast(value, access_type(site));
  } else {
    llvm::LoadInst* loaded = ir.CreateAlignedLoad(access_type(site), site.address(site.operand(1), site.space()),
                                                  access_align(site), site.has("volatile"));
    if (site.has("nc"))
      loaded->setMetadata(llvm::LLVMContext::MD_invariant_load, llvm::MDNode::get(ir.getContext(), {}));
    value = loaded;
  }
  const auto* parts = vector_parts(site, site.operand(0));
  if (parts == nullptr) return site.write(0, value, site.type().is_signed());
  for (const auto& [lane, part] : llvm::enumerate(*parts))
    site.write(part, ir.CreateExtractElement(value, lane), site.type().is_signed());
  return true;
}

bool store(Site& site) {
  if (site.frame().keeps_accesses && site.space() != Space::Param) return false;
  llvm::IRBuilder<>& ir = site.ir();
  Value* value = llvm::Constant::getNullValue(access_type(site));
  if (const auto* parts = vector_parts(site, site.operand(1))) {
    for (const auto& [lane, part] : llvm::enumerate(*parts))
      value = ir.CreateInsertElement(value, site.read(part, site.type()), lane);
  } else {
    value = site.vector_size() == 1
                ? site.read(1)
                : ir.CreateBitCast(site.read(1, DataType::untyped(access_bits(site))), value->getType());
  }
  if (const auto [parameter, offset] = scalar_parameter(site, site.operand(0)); parameter != nullptr) {
    Value* bits = site.to_bits(value);
    if (bits->getType() != parameter->register_type())
      bits = insert_bits(ir, ir.CreateLoad(parameter->register_type(), parameter->value), bits, offset);
    ir.CreateStore(bits, parameter->value);
  } else {
    ir.CreateAlignedStore(value, site.address(site.operand(0), site.space()), access_align(site), site.has("volatile"));
  }
  return true;
}

bool allocate(Site& site) {
  llvm::IRBuilder<>& ir = site.ir();
  const std::uint64_t align = site.operand_count() > 2 ? site.operand(2).value : 8;
  if (!llvm::isPowerOf2_64(align) || align > (1 << 23)) site.fail("an alignment is a power of two");
  llvm::AllocaInst* storage = ir.CreateAlloca(ir.getInt8Ty(), site.read_bits(1, site.type()));
  storage->setAlignment(llvm::Align(align));
  Value* local = ir.CreateAddrSpaceCast(storage, ir.getPtrTy(site.address_space(Space::Local)));
  return site.write(0, ir.CreatePtrToInt(local, ir.getIntNTy(site.type().bits)));
}

bool save_stack(Site& site) { return site.write(0, site.ir().CreateStackSave()); }

bool restore_stack(Site& site) {
  site.ir().CreateStackRestore(site.ir().CreateIntToPtr(site.read_bits(0, site.type()), site.ir().getPtrTy()));
  return true;
}

} // namespace ferrule::ptx::models
