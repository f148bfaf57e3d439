#include "abi/files.hpp"

#include "abi/diagnostic.hpp"
#include "abi/text.hpp"

#include <array>
#include <atomic>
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

bool write_all(const fs::path& path, const char* mode, std::string_view bytes) {
  const File file(std::fopen(path.c_str(), mode));
  return file && std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size() && std::fflush(file.get()) == 0;
}

bool let_readers_execute(const fs::path& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 && chmod(path.c_str(), status.st_mode | (status.st_mode & 0444) >> 2) == 0;
}

} // namespace

std::string read_file(const fs::path& path) {
  const File file(std::fopen(path.c_str(), "rbe"));
  std::string bytes;
  std::array<char, 1 << 16> chunk{};
  while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0)
    bytes.append(chunk.data(), std::fread(chunk.data(), 1, chunk.size(), file.get()));
  if (!file || std::ferror(file.get()) != 0)
    throw Error(concat("cannot read ", quote(path.string()), ": ", std::strerror(errno)));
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

void write_file(const fs::path& path, std::string_view bytes, Executable executable) {
  const auto failure = [&] {
    return EnvironmentError(concat("cannot write ", quote(path.string()), ": ", std::strerror(errno)));
  };
  std::error_code ignored;
  // Renaming over a pipe or /dev/null would replace it.
  if (fs::exists(path, ignored) && !fs::is_regular_file(path, ignored)) {
    if (!write_all(path, "wbe", bytes)) throw failure();
    return;
  }
  static std::atomic<unsigned> serial;
  const fs::path target = fs::is_symlink(path, ignored) && fs::exists(path, ignored) ? fs::canonical(path) : path;
  const fs::path draft = target.parent_path() / concat(".ferrule-", getpid(), '-', serial++);
  if (write_all(draft, "wbe", bytes) && (executable == Executable::No || let_readers_execute(draft)) &&
      std::rename(draft.c_str(), target.c_str()) == 0)
    return;
  const int cause = errno;
  fs::remove(draft, ignored);
  errno = cause;
  throw failure();
}

TemporaryFolder::TemporaryFolder() {
  std::error_code unusable;
  const fs::path parent = fs::temp_directory_path(unusable);
  std::string pattern = ((unusable ? "/tmp" : parent) / "ferrule-XXXXXX").string();
  if (mkdtemp(pattern.data()) == nullptr)
    throw EnvironmentError(concat("cannot create ", quote(pattern), ": ", std::strerror(errno)));
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

} // namespace ferrule
