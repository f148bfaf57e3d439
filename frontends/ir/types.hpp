// Between Ferrule's types and LLVM's.
#pragma once

#include "frontends/ir/unit.hpp"

namespace ferrule {

Type type_of(llvm::Type* type, const llvm::DataLayout& layout);

/// What the IR alone says about a function.
Signature signature_of(const llvm::Function& function);

/// The type that carries a value in the C calling convention. An aggregate keeps its size and alignment.
llvm::Type* llvm_type(const Type& type, llvm::LLVMContext& context);

} // namespace ferrule
