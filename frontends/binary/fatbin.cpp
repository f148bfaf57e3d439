// NVIDIA does not document the format. After a header of 16 bytes, each entry is a header and a payload:
//
//   0 u16 kind    4 u32 the header's size    8 u64 the payload's size    16 u32 its size without padding, if packed
//   28 u32 architecture    40 u64 flags    56 u64 the payload's size when unpacked
#include "frontends/binary/fatbin.hpp"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Compression.h>
#include <lz4.h>

#include <span>

namespace ferrule::binary {
namespace {

constexpr std::uint32_t magic = 0xba55ed50;
constexpr std::uint64_t min_header_size = 64;
constexpr std::uint64_t max_unpacked_size = 1 << 30;

// Flags.
constexpr std::uint64_t packed_by_lz4 = 1 << 13;
constexpr std::uint64_t packed_by_zstd = 1 << 15;
constexpr std::uint64_t for_one_chip = 1 << 20;
constexpr std::uint64_t for_one_family = 1 << 21;

/// The payload is one LZ4 block, without a frame around it.
std::string unpack_lz4(const Bytes& packed, std::size_t size) {
  std::string output(size, '\0');
  const std::span input(packed.data());
  const int written =
      LZ4_decompress_safe(input.data(), output.data(), static_cast<int>(input.size()), static_cast<int>(size));
  if (written < 0) packed.fail("an entry cannot be unpacked");
  output.resize(written);
  return output;
}

std::string unpack_zstd(const Bytes& packed, std::size_t size) {
  if (!llvm::compression::zstd::isAvailable())
    throw EnvironmentError("this LLVM was built without zstd, with which nvcc packs a fatbin");
  std::string output(size, '\0');
  if (llvm::errorToBool(llvm::compression::zstd::decompress(llvm::arrayRefFromStringRef(packed.data()),
                                                            reinterpret_cast<std::uint8_t*>(output.data()), size)))
    packed.fail("an entry cannot be unpacked");
  output.resize(size);
  return output;
}

} // namespace

std::string FatbinEntry::unpack() const {
  const auto flags = header.at<std::uint64_t>(40);
  if ((flags & (packed_by_lz4 | packed_by_zstd)) == 0) return payload.data().str();
  const Bytes packed = payload.part(0, header.at<std::uint32_t>(16));
  const auto size = header.at<std::uint64_t>(56);
  if (size > max_unpacked_size) header.fail("an entry claims more than a gigabyte");
  std::string output = (flags & packed_by_zstd) != 0 ? unpack_zstd(packed, size) : unpack_lz4(packed, size);
  if (output.size() != size) header.fail("an entry does not have the size that it states");
  return output;
}

std::vector<FatbinEntry> parse_fatbin(llvm::StringRef bytes, const std::string& path) {
  const Bytes file(bytes, path);
  if (file.size() < 4 || file.at<std::uint32_t>(0) != magic) throw Error(Location{path}, "this is not a fatbin");
  Bytes rest = file.part(file.at<std::uint16_t>(6), file.at<std::uint64_t>(8));
  if (!file.from(file.at<std::uint16_t>(6) + rest.size()).data().ltrim('\0').empty())
    throw Error(Location{path}, "this fatbin is followed by other data; give each fatbin a file of its own");
  std::vector<FatbinEntry> entries;
  while (rest.size() != 0) {
    const Bytes header = rest.part(0, rest.at<std::uint32_t>(4));
    if (header.size() < min_header_size) file.fail("an entry's header is too short");
    const Bytes payload = rest.part(header.size(), header.at<std::uint64_t>(8));
    rest = rest.from(header.size() + payload.size());

    using enum FatbinEntry::Kind;
    const auto kind = static_cast<FatbinEntry::Kind>(header.at<std::uint8_t>(0));
    if (header.at<std::uint8_t>(1) != 0 || (kind != Ptx && kind != Cubin && kind != LtoIr)) continue;
    const auto number = header.at<std::uint32_t>(28);
    if (number < 10 || number > 999) file.fail("an entry names no architecture");
    Architecture architecture{static_cast<int>(number)};
    if ((header.at<std::uint64_t>(40) & for_one_family) != 0) architecture.suffix = 'f';
    if ((header.at<std::uint64_t>(40) & for_one_chip) != 0) architecture.suffix = 'a';
    entries.push_back({kind, architecture, header, payload});
  }
  return entries;
}

} // namespace ferrule::binary
