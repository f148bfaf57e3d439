#include "bindings/embed/tvm_ffi_library.hpp"

#include "abi/support/installation.hpp"
#include "abi/support/text.hpp"
#include "bindings/embed/host_compiler.hpp"
#include "bindings/embed/object.hpp"

#include <llvm/IR/IRBuilder.h>

namespace ferrule {
namespace {

constexpr std::string_view synchronize = "ferrule_synchronize";

/// tvm-ffi gives these exports a meaning of its own.
bool is_reserved(std::string_view name) {
  return name == synchronize || name.starts_with("_library_") || name.starts_with("_metadata_") ||
         name.starts_with("_doc_");
}

/// Exports `name` as a call of one of the functions in bindings/tvm_ffi/exports.hpp.
void export_function(llvm::Module& host, const std::string& name, const char* callee, const std::string& kernel) {
  llvm::IRBuilder<> ir(host.getContext());
  auto* type =
      llvm::FunctionType::get(ir.getInt32Ty(), {ir.getPtrTy(), ir.getPtrTy(), ir.getInt32Ty(), ir.getPtrTy()}, false);
  auto* function = llvm::Function::Create(type, llvm::GlobalValue::ExternalLinkage, "__tvm_ffi_" + name, host);
  ir.SetInsertPoint(llvm::BasicBlock::Create(host.getContext(), "", function));
  ir.CreateRet(
      ir.CreateCall(host.getOrInsertFunction(callee, type),
                    {ir.CreateGlobalString(kernel), function->getArg(1), function->getArg(2), function->getArg(3)}));
}

} // namespace

std::string build_tvm_ffi_library(const Module& module, std::string_view bytes, LinkReport& report) {
  const std::filesystem::path exports = installation_prefix() / "lib/ferrule/libferrule_tvm_ffi.a";
  if (!exists(exports))
    throw EnvironmentError(
        "this Ferrule was built without tvm-ffi's headers; set FERRULE_PYTHON_EXTENSION to use them");
  llvm::LLVMContext context;
  llvm::Module host("library", context);
  embed(host, bytes, "ferrule_module_of_library");
  // Another such library in the process has the same names.
  for (llvm::GlobalVariable& variable : host.globals()) variable.setVisibility(llvm::GlobalValue::HiddenVisibility);
  for (const Function& function : llvm::make_filter_range(module.functions, std::mem_fn(&Function::is_kernel))) {
    if (is_reserved(function.name))
      throw Error(concat("a library for tvm-ffi cannot export a kernel called ", quote(function.name)));
    export_function(host, function.name, "ferrule_tvm_ffi_launch", function.name);
    export_function(host, "_doc_" + function.name, "ferrule_tvm_ffi_describe", function.name);
  }
  export_function(host, std::string(synchronize), "ferrule_tvm_ffi_synchronize", "");
  // It stays loaded, since its kernels may outlive the caller's handle to it.
  return link_for_host(compile_for_host(host),
                       {"-shared", "-static-libstdc++", "-static-libgcc", "-s",
                        "-Wl,--exclude-libs,ALL,--gc-sections,-z,nodelete,-z,defs", exports},
                       "library", report);
}

} // namespace ferrule
