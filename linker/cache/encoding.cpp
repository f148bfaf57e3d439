#include "linker/cache/encoding.hpp"

#include <llvm/Bitcode/BitcodeReader.h>
#include <llvm/Bitcode/BitcodeWriter.h>

namespace ferrule {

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

std::string_view Decoder::take(std::size_t size) {
  if (size > rest_.size()) throw EnvironmentError("an entry of the cache is not one of Ferrule's; delete the cache");
  const std::string_view taken = rest_.substr(0, size);
  rest_.remove_prefix(size);
  return taken;
}

} // namespace ferrule
