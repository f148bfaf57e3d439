#include "abi/support/files.hpp"

#include "abi/support/diagnostic.hpp"
#include "abi/support/interruption.hpp"
#include "abi/support/outputs.hpp"
#include "abi/support/text.hpp"

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <memory>
#include <sys/stat.h>
#include <unistd.h>

namespace ferrule {
namespace {

namespace fs = std::filesystem;

struct CloseFile {
  void operator()(std::FILE* file) const { static_cast<void>(std::fclose(file)); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

void append_utf8(std::string& text, char32_t point) {
  if (point < 0x80) {
    text += static_cast<char>(point);
    return;
  }
  const int trailing = 1 + static_cast<int>(point >= 0x800) + static_cast<int>(point >= 0x10000);
  text += static_cast<char>((0xff80U >> trailing) | (point >> (6 * trailing)));
  for (int rest = trailing - 1; rest >= 0; --rest) text += static_cast<char>(0x80 | ((point >> (6 * rest)) & 0x3f));
}

std::string from_utf16(std::string_view bytes, bool big_endian) {
  const auto unit = [&](std::size_t at) -> char32_t {
    return static_cast<unsigned char>(bytes[at + (big_endian ? 0 : 1)]) << 8 |
           static_cast<unsigned char>(bytes[at + (big_endian ? 1 : 0)]);
  };
  std::string text;
  for (std::size_t at = 0; at + 1 < bytes.size(); at += 2) {
    char32_t point = unit(at);
    if ((point & 0xfc00) == 0xd800 && at + 3 < bytes.size()) {
      at += 2;
      point = 0x10000 + ((point & 0x3ff) << 10) + (unit(at) & 0x3ff);
    }
    append_utf8(text, point);
  }
  return text;
}

fs::path make_temporary_folder() {
  std::error_code unusable;
  const fs::path parent = fs::temp_directory_path(unusable);
  std::string pattern = ((unusable ? "/tmp" : parent) / "ferrule-XXXXXX").string();
  const Uninterrupted step;
  if (mkdtemp(pattern.data()) == nullptr)
    throw EnvironmentError(concat("cannot create ", quote(pattern), ": ", std::strerror(errno)));
  step.mark_temporary(pattern);
  return pattern;
}

} // namespace

std::string read_file(const fs::path& path, std::uint64_t max_size) {
  const auto failure = [&](const std::string& cause) {
    return Error(concat("cannot read ", quote(path.string()), ": ", cause));
  };
  const File file(std::fopen(path.c_str(), "rbe"));
  struct stat status{};
  if (!file || fstat(fileno(file.get()), &status) != 0) throw failure(std::strerror(errno));
  const bool is_stream = !S_ISREG(status.st_mode);
  const std::uint64_t limit = is_stream ? std::min(max_size, max_stream_size) : max_size;
  const auto check_size = [&](std::uint64_t size) {
    if (size > limit)
      throw failure(concat(is_stream ? "a pipe or a device" : "such a file", " has at most ", limit >> 20, " MiB"));
  };
  std::string bytes;
  if (!is_stream) {
    check_size(status.st_size);
    bytes.reserve(status.st_size);
  }
  std::array<char, 1 << 16> chunk{};
  while (std::feof(file.get()) == 0) {
    const std::size_t count = std::fread(chunk.data(), 1, chunk.size(), file.get());
    if (std::ferror(file.get()) != 0) throw failure(std::strerror(errno));
    check_size(bytes.size() + count);
    bytes.append(chunk.data(), count);
  }
  return bytes;
}

std::string normalize_text(std::string bytes) {
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) bytes = from_utf16(bytes, bytes[0] == '\xfe');
  std::size_t kept = 0;
  for (std::size_t at = bytes.starts_with("\xef\xbb\xbf") ? 3 : 0; at < bytes.size(); ++at) {
    if (bytes[at] != '\r')
      bytes[kept++] = bytes[at];
    else if (bytes[at + 1] != '\n')
      bytes[kept++] = '\n';
  }
  bytes.resize(kept);
  return bytes;
}

std::string read_text_file(const fs::path& path) { return normalize_text(read_file(path, max_text_size)); }

void write_file(const fs::path& path, std::string_view bytes, Executable executable) {
  write_files({{path, bytes, executable}});
}

TemporaryFolder::TemporaryFolder() : path_(make_temporary_folder()) {
  // Another program would say less clearly that the disk is full, or not at all.
  try {
    write_file(path_ / "room", " ");
    fs::remove(path_ / "room");
  } catch (const Error&) {
    Uninterrupted().remove_temporary(path_);
    throw;
  }
}

TemporaryFolder::~TemporaryFolder() { Uninterrupted().remove_temporary(path_); }

} // namespace ferrule
