// Reading a binary file that may be cut short or damaged.
#pragma once

#include "abi/support/diagnostic.hpp"

#include <llvm/ADT/StringRef.h>
#include <llvm/Support/Endian.h>

namespace ferrule::binary {

/// A part of the file at `path`. To read beyond it is an error that names the file.
class Bytes {
public:
  Bytes(llvm::StringRef data, llvm::StringRef path) : data_(data), path_(path) {}

  llvm::StringRef data() const { return data_; }
  std::uint64_t size() const { return data_.size(); }

  Bytes part(std::uint64_t offset, std::uint64_t length) const {
    if (offset > size() || length > size() - offset) fail("a part of it lies beyond its end");
    return {data_.substr(offset, length), path_};
  }
  Bytes from(std::uint64_t offset) const { return part(offset, size() - std::min(offset, size())); }

  template <class Number> Number at(std::uint64_t offset) const {
    return llvm::support::endian::read<Number>(part(offset, sizeof(Number)).data_.bytes_begin(),
                                               llvm::endianness::little);
  }

  [[noreturn]] void fail(const std::string& detail) const {
    throw Error(Location{path_.str()}, "this file is cut short or damaged: " + detail);
  }

private:
  llvm::StringRef data_;
  llvm::StringRef path_;
};

} // namespace ferrule::binary
