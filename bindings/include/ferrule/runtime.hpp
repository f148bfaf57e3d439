// Ferrule from C++20 and CUDA C++: a thin layer on <ferrule/ferrule.h>. docs/cpp.md is the guide.
#pragma once

#include "runtime/buffer.hpp"
#include "runtime/module.hpp"
