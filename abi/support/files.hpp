// Reading files as people save them, and writing them whole or not at all.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace ferrule {

constexpr std::uint64_t max_file_size = std::uint64_t{2} << 30;
constexpr std::uint64_t max_text_size = std::uint64_t{256} << 20;
/// Of a pipe or a device, which may never end.
constexpr std::uint64_t max_stream_size = std::uint64_t{256} << 20;

std::string read_file(const std::filesystem::path& path, std::uint64_t max_size = max_file_size);

/// UTF-8 with plain newlines, from UTF-8 or UTF-16 with any line ending and byte-order mark.
std::string normalize_text(std::string bytes);

std::string read_text_file(const std::filesystem::path& path);

enum class Executable : bool { No, Yes };

/// Replaces `path` in one step. After a failure it holds what it held before.
void write_file(const std::filesystem::path& path, std::string_view bytes, Executable executable = Executable::No);

/// A private folder that is removed with its contents, also after an interrupt.
class TemporaryFolder {
public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

private:
  std::filesystem::path path_;
};

} // namespace ferrule
