#include "frontends/context/observations.hpp"

#include "abi/support/text.hpp"

#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/xxhash.h>

#include <atomic>
#include <filesystem>
#include <set>
#include <sys/stat.h>

namespace ferrule {
namespace {

namespace fs = std::filesystem;

thread_local Recording* thread_recording;
std::atomic<Recording*> process_recording;

std::chrono::nanoseconds to_duration(const timespec& time) {
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

std::string hash_contents(const std::string& path) {
  // As volatile, it is read and not mapped: a mapped file that is cut short meanwhile would end the process.
  const auto file = llvm::MemoryBuffer::getFile(path, /*IsText=*/false, /*RequiresNullTerminator=*/true,
                                                /*IsVolatile=*/true);
  if (!file) return "unreadable";
  const llvm::XXH128_hash_t hash = llvm::xxh3_128bits(llvm::arrayRefFromStringRef((*file)->getBuffer()));
  return concat(hash.high64, ' ', hash.low64);
}

std::string list_folder(const std::string& path) {
  std::set<std::string> names;
  std::error_code problem;
  for (fs::directory_iterator entry(path, problem); !problem && entry != end(entry); entry.increment(problem))
    names.insert(entry->path().filename());
  return join(names, "/");
}

class ObservedFileSystem : public llvm::vfs::ProxyFileSystem {
public:
  ObservedFileSystem() : ProxyFileSystem(llvm::vfs::getRealFileSystem()) {}

  llvm::ErrorOr<llvm::vfs::Status> status(const llvm::Twine& path) override {
    observe(Query::Kind, path.str());
    return ProxyFileSystem::status(path);
  }
  bool exists(const llvm::Twine& path) override {
    observe(Query::Kind, path.str());
    return ProxyFileSystem::exists(path);
  }
  llvm::ErrorOr<std::unique_ptr<llvm::vfs::File>> openFileForRead(const llvm::Twine& path) override {
    observe(Query::Contents, path.str());
    return ProxyFileSystem::openFileForRead(path);
  }
  llvm::vfs::directory_iterator dir_begin(const llvm::Twine& path, std::error_code& problem) override {
    observe(Query::Listing, path.str());
    return ProxyFileSystem::dir_begin(path, problem);
  }
  std::error_code getRealPath(const llvm::Twine& path, llvm::SmallVectorImpl<char>& real) override {
    observe(Query::RealPath, path.str());
    return ProxyFileSystem::getRealPath(path, real);
  }
};

} // namespace

std::optional<std::string> ask_file_system(Query query, const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) return "absent";
  std::error_code ignored;
  switch (query) {
  case Query::Kind: return concat(status.st_mode & S_IFMT);
  case Query::Contents:
    if (S_ISDIR(status.st_mode)) return "folder";
    return S_ISREG(status.st_mode) ? std::optional(hash_contents(path)) : std::nullopt;
  case Query::Listing: return list_folder(path);
  case Query::RealPath: return fs::canonical(path, ignored).string();
  case Query::Stamp:
    // Installers set mtime as they like, but only the kernel sets ctime.
    return concat(status.st_size, ' ', status.st_mtim.tv_sec, '.', status.st_mtim.tv_nsec, ' ', status.st_ctim.tv_sec,
                  '.', status.st_ctim.tv_nsec);
  }
  return std::nullopt;
}

void observe(Query query, const std::string& path) {
  for (Recording* recording : {thread_recording, process_recording.load()}) {
    if (recording == nullptr) continue;
    const std::scoped_lock lock(recording->mutex_);
    if (recording->observations_.contains({query, path})) continue;
    const std::optional<std::string> answer = ask_file_system(query, path);
    recording->is_repeatable_ &= answer.has_value();
    recording->observations_[{query, path}] = answer.value_or("");
  }
}

void observe_unrepeatable() {
  for (Recording* recording : {thread_recording, process_recording.load()}) {
    if (recording == nullptr) continue;
    const std::scoped_lock lock(recording->mutex_);
    recording->is_repeatable_ = false;
  }
}

std::chrono::nanoseconds file_clock() {
  timespec now{};
  clock_gettime(CLOCK_REALTIME_COARSE, &now);
  return to_duration(now);
}

void observe_afterwards(Query query, const std::string& path, bool existed, std::chrono::nanoseconds start) {
  observe(query, path);
  struct stat status{};
  const bool exists = stat(path.c_str(), &status) == 0;
  if (exists != existed || (exists && query != Query::Kind && to_duration(status.st_ctim) >= start))
    observe_unrepeatable();
}

llvm::IntrusiveRefCntPtr<llvm::vfs::FileSystem> observed_file_system() {
  return llvm::makeIntrusiveRefCnt<ObservedFileSystem>();
}

bool still_hold(const Observations& observations) {
  return llvm::all_of(observations, [](const auto& observation) {
    const auto& [question, answer] = observation;
    return ask_file_system(question.first, question.second) == answer;
  });
}

Recording::Recording(Scope scope) : scope_(scope) {
  if (scope_ == Scope::Thread)
    thread_recording = this;
  else
    process_recording = this;
}

Recording::~Recording() {
  if (scope_ == Scope::Thread)
    thread_recording = nullptr;
  else
    process_recording = nullptr;
}

std::optional<Observations> Recording::result() const {
  const std::scoped_lock lock(mutex_);
  return is_repeatable_ && still_hold(observations_) ? std::optional(observations_) : std::nullopt;
}

} // namespace ferrule
