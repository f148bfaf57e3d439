#include "linker/cache/encoding.hpp"

#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/Bitcode/BitcodeWriter.h>

namespace ferrule {
namespace {

/// Causes one clash of names, and returns the number that LLVM appended.
unsigned provoke_renaming(llvm::Module& module) {
  constexpr llvm::StringLiteral name = "ferrule clash ";
  const auto declare = [&] {
    return new llvm::GlobalVariable(module, llvm::Type::getInt8Ty(module.getContext()), false,
                                    llvm::GlobalValue::ExternalLinkage, nullptr, name);
  };
  const std::array variables = {declare(), declare()};
  unsigned number = 0;
  variables.back()->getName().drop_front(name.size()).ltrim('.').getAsInteger(10, number);
  for (llvm::GlobalVariable* variable : variables) variable->eraseFromParent();
  return number;
}

} // namespace

std::string write_exact_bitcode(const llvm::Module& module) {
  llvm::SmallString<0> bytes;
  {
    llvm::BitcodeWriter writer(bytes);
    writer.writeModule(module, /*ShouldPreserveUseListOrder=*/true);
    writer.writeStrtab();
  }
  return std::string(bytes);
}

std::unique_ptr<llvm::Module> read_exact_bitcode(llvm::StringRef bytes, llvm::StringRef name,
                                                 llvm::LLVMContext& context) {
  auto module = llvm::parseBitcodeFile({bytes, name}, context);
  if (!module)
    throw Error(Location{name.str()}, "LLVM cannot read back its own bitcode: " + llvm::toString(module.takeError()));
  return std::move(*module);
}

unsigned count_renamings(llvm::Module& module) { return std::max(provoke_renaming(module), 1U) - 1; }

void repeat_renamings(llvm::Module& module, unsigned count) {
  for (unsigned done = 0; done < count; ++done) provoke_renaming(module);
}

std::string_view Decoder::take(std::size_t size) {
  if (size > rest_.size()) throw EnvironmentError("an entry of the cache is not one of Ferrule's; delete the cache");
  const std::string_view taken = rest_.substr(0, size);
  rest_.remove_prefix(size);
  return taken;
}

} // namespace ferrule
