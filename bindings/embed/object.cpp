#include "bindings/embed/object.hpp"

#include "abi/support/diagnostic.hpp"
#include "bindings/embed/cpp_names.hpp"
#include "frontends/ir/analyses.hpp"

#include <llvm/ADT/StringExtras.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Support/xxhash.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>

namespace ferrule {
namespace {

std::unique_ptr<llvm::TargetMachine> create_host_machine() {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  llvm::InitializeNativeTargetAsmParser();
  const llvm::Triple triple(llvm::sys::getProcessTriple());
  std::string problem;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(triple, problem);
  if (target == nullptr) throw EnvironmentError(problem);
  llvm::TargetOptions options;
  options.UseInitArray = true;
  return std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(triple, "", "", options, llvm::Reloc::PIC_));
}

void define(llvm::Module& host, const std::string& symbol, llvm::Constant* value) {
  auto* variable = new llvm::GlobalVariable(host, value->getType(), true, llvm::GlobalValue::ExternalLinkage, value);
  if (llvm::GlobalVariable* declared = host.getNamedGlobal(symbol)) {
    declared->replaceAllUsesWith(variable);
    declared->eraseFromParent();
  }
  variable->setName(symbol);
}

} // namespace

Embedding name_embedding(std::string_view name, std::string_view module) {
  return {cpp_identifier(name), llvm::utohexstr(llvm::xxh3_64bits(llvm::StringRef(module)), true, 16)};
}

void embed(llvm::Module& host, std::string_view module, const std::string& symbol) {
  llvm::LLVMContext& context = host.getContext();
  define(host, symbol, llvm::ConstantDataArray::getString(context, module, false));
  define(host, symbol + "_size", llvm::ConstantInt::get(llvm::Type::getInt64Ty(context), module.size()));
}

std::string write_object(std::string_view module, const Embedding& embedding) {
  llvm::LLVMContext context;
  llvm::Module host(embedding.name, context);
  embed(host, module, embedding.unique_symbol());
  // Weak, so that two modules of one name can be in one program.
  for (const char* ending : {"", "_size"})
    llvm::GlobalAlias::create(llvm::GlobalValue::WeakAnyLinkage, embedding.symbol() + ending,
                              host.getNamedGlobal(embedding.unique_symbol() + ending));
  return compile_for_host(host);
}

std::string compile_for_host(llvm::Module& host) {
  const auto machine = create_host_machine();
  host.setTargetTriple(machine->getTargetTriple());
  host.setDataLayout(machine->createDataLayout());
  llvm::PassBuilder builder(machine.get());
  Analyses analyses(builder);
  builder.buildPerModuleDefaultPipeline(llvm::OptimizationLevel::O2).run(host, analyses.modules);

  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  llvm::legacy::PassManager passes;
  if (machine->addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::ObjectFile))
    throw EnvironmentError("this LLVM cannot emit code for the host");
  passes.run(host);
  return std::string(bytes);
}

} // namespace ferrule
