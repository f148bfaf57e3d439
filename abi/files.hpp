// Reading files as people save them, and writing them whole or not at all.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace ferrule {

std::string read_file(const std::filesystem::path& path);

/// UTF-8 with plain newlines, from UTF-8 or UTF-16 with any line ending and byte-order mark.
std::string normalize_text(std::string bytes);

inline std::string read_text_file(const std::filesystem::path& path) { return normalize_text(read_file(path)); }

enum class Executable : bool { No, Yes };

/// Replaces `path` in one step. After a failure it holds what it held before.
void write_file(const std::filesystem::path& path, std::string_view bytes, Executable executable = Executable::No);

/// A private folder that is removed with its contents.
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
