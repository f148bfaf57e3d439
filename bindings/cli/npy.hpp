// NumPy's .npy files, with structured dtypes.
#pragma once

#include "abi/type.hpp"

namespace ferrule::cli {

/// Row-major and little-endian.
struct HostArray {
  Type element;
  std::vector<std::int64_t> shape;
  std::string bytes;
};

/// Converts a file that is column-major or big-endian.
HostArray read_npy(const std::string& path);

/// Types that NumPy lacks, such as bf16, are written as raw bytes, as the ml_dtypes package does.
std::string encode_npy(const HostArray& array);

} // namespace ferrule::cli
