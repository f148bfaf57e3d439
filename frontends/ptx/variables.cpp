#include "frontends/ptx/variables.hpp"

#include "abi/support/text.hpp"
#include "frontends/ptx/site.hpp"

#include <llvm/IR/Constants.h>

namespace ferrule::ptx {
namespace {

llvm::Constant* address_constant(const Operand& operand, llvm::GlobalValue& target) {
  llvm::LLVMContext& context = target.getContext();
  llvm::Type* word = llvm::Type::getInt64Ty(context);
  llvm::Constant* address = &target;
  if (operand.generic)
    address = llvm::ConstantExpr::getPointerBitCastOrAddrSpaceCast(address, llvm::PointerType::get(context, 0));
  return llvm::ConstantExpr::getGetElementPtr(llvm::Type::getInt8Ty(context), address,
                                              llvm::ConstantInt::get(word, operand.value));
}

} // namespace

llvm::GlobalValue::LinkageTypes llvm_linkage(Linkage linkage) {
  switch (linkage) {
  case Linkage::Private: return llvm::GlobalValue::InternalLinkage;
  case Linkage::Weak:
  case Linkage::Common: return llvm::GlobalValue::WeakAnyLinkage;
  default: return llvm::GlobalValue::ExternalLinkage;
  }
}

llvm::GlobalVariable* declare_variable(const Variable& variable, llvm::Module& module) {
  llvm::Type* type = llvm::ArrayType::get(llvm::Type::getInt8Ty(module.getContext()), variable.size());
  auto* global =
      new llvm::GlobalVariable(module, type, false, llvm_linkage(variable.linkage), nullptr, variable.name, nullptr,
                               llvm::GlobalValue::NotThreadLocal, static_cast<unsigned>(variable.space));
  global->setAlignment(llvm::Align(variable.align()));
  return global;
}

void initialize_variable(const Variable& variable, llvm::GlobalVariable& global,
                         const llvm::StringMap<llvm::GlobalValue*>& globals, const std::string& path) {
  if (variable.linkage == Linkage::Extern) return;
  // Shared memory has no initial value, and LLVM must not take that for `undef`.
  global.setExternallyInitialized(variable.space == Space::Shared);
  if (variable.space == Space::Shared) return global.setInitializer(llvm::UndefValue::get(global.getValueType()));
  if (variable.initializer.empty()) return global.setInitializer(llvm::Constant::getNullValue(global.getValueType()));
  const Location location{path, variable.position.line, variable.position.column};

  const unsigned width = (variable.type.bits + 7) / 8;
  std::string bytes(variable.size(), '\0');
  std::map<std::uint64_t, llvm::Constant*> addresses;
  for (const auto& [index, value] : variable.initializer) {
    const std::uint64_t offset = index * width;
    if (offset + width > bytes.size()) throw Error(location, "too many initial values for " + quote(variable.name));
    if (value.kind != Operand::Kind::Name) {
      const llvm::APInt bits = literal_bits(value, variable.type).zext(8 * width);
      for (unsigned byte = 0; byte < width; ++byte)
        bytes[offset + byte] = static_cast<char>(bits.extractBitsAsZExtValue(8, 8 * byte));
      continue;
    }
    llvm::GlobalValue* target = globals.lookup(value.name);
    if (target == nullptr) throw Error(location, quote(value.name) + " is not declared");
    // An address in a byte array is spelled as its eight bytes, each with a mask. The first stands for all.
    if (value.mask > 0xff) continue;
    if ((value.mask == 0 && width != 8) || offset + 8 > bytes.size())
      throw Error(location, concat("the address of ", quote(value.name), " needs 64 bits"));
    addresses[offset] = address_constant(value, *target);
  }

  llvm::LLVMContext& context = global.getContext();
  std::vector<llvm::Constant*> pieces;
  std::uint64_t done = 0;
  const auto add_bytes_up_to = [&](std::uint64_t end) {
    if (end < done) throw Error(location, "two addresses overlap in " + quote(variable.name));
    if (end > done)
      pieces.push_back(llvm::ConstantDataArray::getString(context, llvm::StringRef(bytes).slice(done, end), false));
  };
  for (const auto& [offset, address] : addresses) {
    add_bytes_up_to(offset);
    pieces.push_back(address);
    done = offset + 8;
  }
  add_bytes_up_to(bytes.size());
  global.replaceInitializer(addresses.empty() ? pieces.front() : llvm::ConstantStruct::getAnon(pieces, true));
}

} // namespace ferrule::ptx
