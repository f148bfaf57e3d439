#include "frontends/llvm/parsing.hpp"

#include "abi/limits.hpp"
#include "abi/support/diagnostic.hpp"
#include "abi/support/files.hpp"
#include "abi/support/text.hpp"
#include "frontends/llvm/bitcode_reader.hpp"

#include <llvm/AsmParser/Parser.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/SourceMgr.h>

namespace ferrule {
namespace {

/// A struct of two of the one before, sixty times over, is a few lines that no walk through its fields ever finishes.
class TypeChecker {
public:
  explicit TypeChecker(const std::string& path) : path_(path) {}

  struct Measure {
    std::size_t fields = 0;
    std::size_t depth = 0;
  };

  Measure check(llvm::Type* type, std::size_t level = 0) {
    Measure whole = known_.lookup(type);
    if (whole.depth == 0 && level <= max_type_depth) {
      for (llvm::Type* part : type->subtypes()) {
        const Measure inner = check(part, level + 1);
        whole = {whole.fields + inner.fields + 1, std::max(whole.depth, inner.depth + 1)};
      }
      known_[type] = whole;
    }
    if (level + whole.depth > max_type_depth || whole.fields > max_fields)
      throw Error(Location{path_},
                  concat("a type nests at most ", max_type_depth, " deep, and has at most ", max_fields, " fields"));
    return whole;
  }

private:
  static constexpr std::size_t max_fields = 1 << 20;

  const std::string& path_;
  llvm::DenseMap<llvm::Type*, Measure> known_;
};

std::unique_ptr<llvm::Module> parse(const std::string& path, llvm::LLVMContext& context) {
  if (llvm::StringRef(path).ends_with_insensitive(".bc")) return parse_bitcode_file(path, context);
  const std::string text = read_text_file(path);
  llvm::SMDiagnostic problem;
  if (auto module = llvm::parseAssembly({text, path}, problem, context)) return module;
  throw Error(Location{path, static_cast<std::uint32_t>(problem.getLineNo()),
                       static_cast<std::uint32_t>(problem.getColumnNo() + 1)},
              problem.getMessage().str());
}

} // namespace

std::unique_ptr<llvm::Module> parse_ir_file(const std::string& path, llvm::LLVMContext& context) {
  std::unique_ptr<llvm::Module> module = parse(path, context);
  TypeChecker types(path);
  for (const llvm::Function& function : *module) types.check(function.getFunctionType());
  for (llvm::StructType* type : module->getIdentifiedStructTypes()) types.check(type);
  return module;
}

} // namespace ferrule
