#include "abi/support/files.hpp"

#include "abi/support/diagnostic.hpp"
#include "abi/support/interruption.hpp"
#include "abi/support/outputs.hpp"
#include "abi/support/text.hpp"

// A program that links libferrule.a may use another version of RapidJSON.
#define RAPIDJSON_NAMESPACE ferrule::rapidjson
#include <rapidjson/encodedstream.h>
#include <rapidjson/memorystream.h>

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

/// An output stream for RapidJSON. Its own StringBuffer does arithmetic on a null pointer, which UBSan reports.
struct TextOutput {
  using Ch = char;
  void Put(char byte) { text += byte; } // NOLINT(readability-identifier-naming): RapidJSON calls it
  std::string text;
};

/// RapidJSON's input stream recognises the encoding and skips the byte-order mark.
std::string to_utf8(std::string bytes) {
  const std::size_t size = bytes.size();
  // The stream wants four bytes to look at, and reads one code unit ahead.
  bytes.append(4, ' ');
  rapidjson::MemoryStream memory(bytes.data(), bytes.size());
  rapidjson::AutoUTFInputStream<unsigned, rapidjson::MemoryStream> input(memory);
  // UTF-8 is not validated, because compilers accept any bytes in a comment.
  if (input.GetType() == rapidjson::kUTF8) return bytes.substr(input.Tell() - 1, size - (input.Tell() - 1));
  TextOutput output;
  while (input.Tell() <= size)
    rapidjson::Transcoder<rapidjson::AutoUTF<unsigned>, rapidjson::UTF8<>>::Transcode(input, output);
  return std::move(output.text);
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
  bytes = to_utf8(std::move(bytes));
  std::size_t kept = 0;
  for (std::size_t at = 0; at < bytes.size(); ++at) {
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
