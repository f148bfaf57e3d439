// Tells at run time which of several arrays an address was derived from.
#pragma once

#include "linker/analysis/checked_function.hpp"

namespace ferrule {

/// After `p = first ? a : b`, an index that runs from `a` into `b` is still out of bounds. So each select and phi of
/// addresses gets a twin that chooses between the objects' numbers.
class ObjectTags {
public:
  explicit ObjectTags(const CheckedFunction& kernel) : kernel_(kernel) {}

  llvm::Constant* of_object(const llvm::Value& object);
  /// Null if the address has passed through memory, or is made of several.
  llvm::Value* of_address(llvm::Value& address);

private:
  /// The values that `address` takes its object from. Nothing if they are not known.
  std::optional<llvm::SmallVector<llvm::Value*, 2>> sources_of(llvm::Value& address) const;
  llvm::Value* emit(llvm::Value& address);

  const CheckedFunction& kernel_;
  llvm::DenseMap<const llvm::Value*, unsigned> numbers_;
  llvm::DenseMap<const llvm::Value*, llvm::Value*> tags_;
};

} // namespace ferrule
