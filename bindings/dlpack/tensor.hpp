// DLPack's tensors as arguments.
#pragma once

#include "bindings/runtime/arguments.hpp"

#include <dlpack/dlpack.h>
#include <stdexcept>

namespace ferrule {

/// What is wrong with an argument, as the words that follow its name.
class Unusable : public std::invalid_argument {
public:
  using std::invalid_argument::invalid_argument;
};

/// Throws Unusable for one that no contract can name.
const Type& element_of(DLDataType given);

/// It borrows the tensor's shape and strides. Throws Unusable for elements or a device that no kernel can take.
Argument to_argument(const DLTensor& tensor);

} // namespace ferrule
