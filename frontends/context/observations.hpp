// Everything that a link has learnt from the file system, so that a cache can tell whether it would learn the same
// again.
//
// A list of the files that were read is not enough. With `-I a -I b`, `#include "x.h"` also learns that there is no
// a/x.h, and creating that file changes the program. So each question is recorded with its answer, "absent" included.
#pragma once

#include <llvm/Support/VirtualFileSystem.h>

#include <map>
#include <mutex>
#include <optional>
#include <string>

namespace ferrule {

enum class Query : char {
  /// Absent, a file or a folder.
  Kind = 'k',
  Contents = 'c',
  /// The names in a folder.
  Listing = 'l',
  RealPath = 'r',
  /// Size and times of change, for programs and libraries, which are too large to read at each link.
  Stamp = 's',
};

/// Today's answer. Nothing for the contents of a pipe or a device, which can be read only once.
std::optional<std::string> ask_file_system(Query query, const std::string& path);

/// Call this before using a file that is not one of the link's inputs. It does nothing unless a recording is under way.
void observe(Query query, const std::string& path);
/// The link depends on something that cannot be asked again, such as the time, or what another program has read.
void observe_unrepeatable();
/// The real one, with `observe` before each use.
llvm::IntrusiveRefCntPtr<llvm::vfs::FileSystem> observed_file_system();

using Observations = std::map<std::pair<Query, std::string>, std::string>;

bool still_hold(const Observations& observations);

/// Records what all threads of the process observe. There is at most one at a time.
class Recording {
public:
  Recording();
  ~Recording();
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;

  /// Nothing if some were unrepeatable, or if a file has changed since it was observed.
  std::optional<Observations> result() const;

private:
  friend void observe(Query query, const std::string& path);
  friend void observe_unrepeatable();

  mutable std::mutex mutex_;
  Observations observations_;
  bool is_repeatable_ = true;
};

} // namespace ferrule
