// A module's functions as C++ declarations.
#pragma once

#include "abi/module.hpp"
#include "bindings/embed/embedding.hpp"

namespace ferrule {

enum class Kernels : std::uint8_t {
  /// For a compiled unit, which cannot be launched.
  LeftOut,
  /// The program reads the module's file.
  Loaded,
  Embedded,
};

/// The structs, a typed function for each kernel, and for CUDA C++ the device functions.
std::string write_header(const Module& module, const Embedding& embedding, Kernels kernels);

} // namespace ferrule
