// A pointer as a base plus an offset, through LLVM's scalar evolution.
#pragma once

#include <llvm/Analysis/ScalarEvolution.h>

namespace ferrule {

struct Address {
  const llvm::Value* base = nullptr;
  const llvm::SCEV* offset = nullptr;
  /// The offset is this, plus a multiple of `step`. A `step` of zero means that it is exactly this.
  std::int64_t constant = 0;
  std::uint64_t step = 0;

  bool is_constant() const { return step == 0; }
};

class AddressAnalysis {
public:
  AddressAnalysis(llvm::Function& function, llvm::FunctionAnalysisManager& analyses)
      : function_(function), analyses_(analyses) {}

  Address locate(llvm::Value* pointer);
  /// How far `to` lies behind `from`, if they share a base and that is a constant.
  std::optional<std::int64_t> distance(const Address& from, const Address& to);

private:
  Address compute(llvm::Value* pointer);
  llvm::ScalarEvolution& evolution();

  llvm::Function& function_;
  llvm::FunctionAnalysisManager& analyses_;
  llvm::DenseMap<const llvm::Value*, Address> located_;
};

} // namespace ferrule
