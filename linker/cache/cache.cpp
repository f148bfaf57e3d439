#include "linker/cache/cache.hpp"

#include "abi/support/diagnostic.hpp"
#include "abi/support/files.hpp"
#include "abi/support/installation.hpp"
#include "abi/support/text.hpp"
#include "frontends/context/observations.hpp"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Errno.h>
#include <llvm/Support/SHA256.h>

#include <fcntl.h>
#include <fstream>
#include <link.h>
#include <sys/stat.h>
#include <unistd.h>

namespace ferrule {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view magic = "ferrule cache\n";
constexpr std::size_t digest_size = 64;
constexpr std::uint64_t default_size_limit = std::uint64_t{1} << 30;

std::string digest(std::string_view bytes) {
  return llvm::toHex(llvm::SHA256::hash(llvm::arrayRefFromStringRef(bytes)), true);
}

std::string from_environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

fs::path entries_in(const fs::path& folder) { return folder.empty() ? folder : folder / "entries"; }

/// Whoever can write to the cache can choose the code that runs, so a new one is private.
void create_folders(const fs::path& entries) {
  std::error_code ignored;
  if (fs::create_directories(entries.parent_path(), ignored))
    fs::permissions(entries.parent_path(), fs::perms::owner_all, ignored);
  fs::create_directory(entries, ignored);
}

std::uint64_t size_limit() {
  const std::string given = from_environment("FERRULE_CACHE_SIZE");
  if (given.empty()) return default_size_limit;
  const std::size_t unit = std::string_view("KMG").find(llvm::toUpper(given.back()));
  const bool has_unit = unit != std::string_view::npos;
  std::uint64_t number = 0;
  if (llvm::StringRef(given).drop_back(has_unit ? 1 : 0).getAsInteger(10, number))
    throw EnvironmentError(concat("FERRULE_CACHE_SIZE is ", quote(given), ", which is not a size such as 500M or 2G"));
  return llvm::SaturatingMultiply(number, std::uint64_t{1} << (has_unit ? 10 * (unit + 1) : 0));
}

/// The user may have named a folder that has other files.
bool is_entry(const fs::path& path) {
  const std::string expected = concat(magic, path.filename().string());
  std::string start(expected.size(), '\0');
  return std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start)) && start == expected;
}

/// It needs no lock: a process that has opened an entry keeps it, and one that has not takes a miss.
void evict(const fs::path& entries, std::uint64_t limit) {
  struct File {
    llvm::sys::TimePoint<> last_used;
    std::uint64_t size;
    fs::path path;
  };
  std::vector<File> files;
  std::uint64_t total = 0;
  std::error_code problem;
  for (fs::directory_iterator file(entries, problem); !problem && file != end(file); file.increment(problem)) {
    llvm::sys::fs::file_status status;
    if (file->path().filename().string().size() != digest_size ||
        llvm::sys::fs::status(file->path().string(), status, /*follow=*/false) || !is_regular_file(status))
      continue;
    files.push_back({status.getLastModificationTime(), status.getSize(), file->path()});
    total += status.getSize();
  }
  std::ranges::sort(files, {}, &File::last_used);
  for (const File& file : files) {
    if (total <= limit) break;
    if (is_entry(file.path)) fs::remove(file.path, problem);
    total -= file.size;
  }
}

} // namespace

fs::path cache_folder() {
  if (const fs::path chosen = from_environment("FERRULE_CACHE"); !chosen.empty()) return fs::absolute(chosen);
  if (const fs::path caches = from_environment("XDG_CACHE_HOME"); !caches.empty()) return caches / "ferrule";
  const fs::path home = from_environment("HOME");
  return home.empty() ? home : home / ".cache/ferrule";
}

std::string identify_tools(const Toolkit& toolkit) {
  // Listed once, since libraries that are loaded later would make keys depend on the order of the work.
  static const std::vector<std::string> own_files = [] {
    std::vector<std::string> files = {"/proc/self/exe", installation_prefix() / "lib/ferrule/z3"};
    const auto add = [](dl_phdr_info* library, std::size_t /*size*/, void* list) {
      static_cast<std::vector<std::string>*>(list)->emplace_back(library->dlpi_name);
      return 0;
    };
    dl_iterate_phdr(add, &files);
    return files;
  }();
  const auto stamp = [](const std::string& path) { return ask_file_system(Query::Stamp, path).value_or(""); };
  // The code that is loaded stays the same, whatever happens to its files.
  static const std::string own_build = digest(join(own_files, "\n", stamp));
  // ptxas may be a script that runs the real one, so its file alone does not identify it.
  return concat(own_build, '\n', toolkit.root, toolkit.banner, stamp(toolkit.ptxas()), '\n');
}

std::string identify_environment() {
  constexpr std::array variables = {"CPATH",         "C_INCLUDE_PATH",    "CPLUS_INCLUDE_PATH",
                                    "COMPILER_PATH", "SOURCE_DATE_EPOCH", "LD_LIBRARY_PATH"};
  return concat(installation_prefix(),
                join(variables, "", [](const char* name) { return quote(from_environment(name)); }));
}

CacheEntry::CacheEntry(const fs::path& folder, std::string_view key)
    : path_(folder.empty() ? folder : entries_in(folder) / digest(key)) {}

CacheEntry::~CacheEntry() {
  if (lock_file_ >= 0) close(lock_file_);
}

std::string CacheEntry::header(std::string_view value) const {
  return concat(magic, path_.filename().string(), digest(value));
}

std::optional<std::string> CacheEntry::read() const {
  std::string stored;
  if (!path_.empty()) Diagnostics().attempt([&] { stored = read_file(path_); });
  std::string value = stored.substr(std::min(stored.size(), magic.size() + 2 * digest_size));
  if (!stored.starts_with(header(value))) return std::nullopt;
  // mtime stands for the time of last use, since many file systems do not keep atime.
  utimensat(AT_FDCWD, path_.c_str(), nullptr, 0);
  return value;
}

void CacheEntry::write(std::string_view value) const {
  if (path_.empty()) return;
  create_folders(path_.parent_path());
  try {
    write_file(path_, header(value).append(value));
  } catch (const std::exception&) { // NOLINT(bugprone-empty-catch): the next link does the work again
  }
}

void CacheEntry::lock() {
  if (path_.empty()) return;
  create_folders(path_.parent_path());
  // Each entry has one byte of one empty file, so locks leave nothing to clean up. They belong to the descriptor, not
  // to the process, since closing one entry must not release another thread's.
  lock_file_ = open((path_.parent_path() / "lock").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  const off_t place = std::stoll(path_.filename().string().substr(0, 7), nullptr, 16);
  struct flock byte{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = place, .l_len = 1};
  llvm::sys::RetryAfterSignal(-1, fcntl, lock_file_, F_OFD_SETLKW, &byte);
}

CacheLimit::CacheLimit(const fs::path& folder)
    : entries_(entries_in(folder)), limit_(size_limit()), stamp_(ask_file_system(Query::Stamp, entries_)) {}

CacheLimit::~CacheLimit() {
  if (ask_file_system(Query::Stamp, entries_) != stamp_) evict(entries_, limit_);
}

} // namespace ferrule
