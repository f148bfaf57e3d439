// Records what a compilation learns from the file system, so that a cache can tell whether it would learn the same
// again.
//
// A list of the files that were read is not enough. With `-I a -I b`, `#include "x.h"` also learns that there is no
// a/x.h, and creating that file changes the program. So each query is recorded with its answer, "absent" included.
#pragma once

#include <llvm/Support/VirtualFileSystem.h>

#include <chrono>
#include <map>
#include <mutex>
#include <optional>
#include <string>

namespace ferrule {

/// ferrule_producer/observations.py uses the same letters.
enum class Query : char {
  /// Absent, a file or a folder.
  Kind = 'k',
  Contents = 'c',
  /// The names in a folder.
  Listing = 'l',
  RealPath = 'r',
  /// Size, mtime and ctime, for programs and libraries, which are too large to read at each link.
  Stamp = 's',
};

/// The current answer. Nothing for the contents of a pipe or a device, which can be read only once.
std::optional<std::string> ask_file_system(Query query, const std::string& path);

/// Call this before using a file. It does nothing unless a recording is under way.
void observe(Query query, const std::string& path);
/// The result depends on something that cannot be asked again, such as the time, or what another program has read.
void observe_unrepeatable();

/// The clock from which files get their times. It lags the precise one by up to a tick.
std::chrono::nanoseconds file_clock();
/// Records a query that a child process made after `start`, when the path `existed` or did not. If the path may have
/// changed since then, the child's answer is not known, and the result is unrepeatable.
void observe_afterwards(Query query, const std::string& path, bool existed, std::chrono::nanoseconds start);

/// The real file system, with `observe` before each use.
llvm::IntrusiveRefCntPtr<llvm::vfs::FileSystem> observed_file_system();

using Observations = std::map<std::pair<Query, std::string>, std::string>;

/// Whether each query still has the recorded answer.
bool still_hold(const Observations& observations);

/// Collects observations for as long as it lives. There is at most one for each thread, and one for the process.
class Recording {
public:
  enum class Scope : bool { Thread, Process };

  explicit Recording(Scope scope);
  ~Recording();
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  /// Nothing if some were unrepeatable, or if a file has changed since it was observed.
  std::optional<Observations> result() const;

private:
  friend void observe(Query query, const std::string& path);
  friend void observe_unrepeatable();

  Scope scope_;
  mutable std::mutex mutex_;
  Observations observations_;
  bool is_repeatable_ = true;
};

} // namespace ferrule
