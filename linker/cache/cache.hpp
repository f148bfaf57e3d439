// Results on disk, under a hash of all that they follow from. A cache that cannot be read or written is merely empty.
//
// An entry is the file `entries/NAME`, where NAME is the SHA-256 of its key, in hexadecimal. It holds the line
// "ferrule cache", then NAME, then the SHA-256 of the value, and then the value. So a damaged entry is a miss, and no
// other file is taken for an entry. Triton's workers read and write theirs directly (ferrule_producer/cache.py).
#pragma once

#include "frontends/context/toolkit.hpp"

#include <filesystem>
#include <optional>

namespace ferrule {

/// $FERRULE_CACHE, or `ferrule` in the user's folder for caches.
std::filesystem::path cache_folder();

/// A part of every key. It changes with Ferrule's build, its libraries, Z3 and ptxas.
std::string identify_tools(const Toolkit& toolkit);

/// The installation, and the environment variables that Clang, ptxas and the dynamic loader read. Keying on all
/// variables would give each rank of a distributed job its own entries.
std::string identify_environment();

/// Threads may use different objects at the same time, also for the same key.
class CacheEntry {
public:
  /// With an empty folder it holds nothing.
  CacheEntry(const std::filesystem::path& folder, std::string_view key);
  ~CacheEntry();
  CacheEntry(const CacheEntry&) = delete;
  CacheEntry& operator=(const CacheEntry&) = delete;

  std::optional<std::string> read() const;
  void write(std::string_view value) const;
  /// Waits for any other holder of this entry's lock, and holds it until destroyed. This only avoids duplicate work.
  void lock();

private:
  std::string header(std::string_view value) const;

  std::filesystem::path path_;
  int lock_file_ = -1;
};

/// If entries were added during its life, it ends by removing the least recently used ones beyond $FERRULE_CACHE_SIZE.
class CacheLimit {
public:
  explicit CacheLimit(const std::filesystem::path& folder);
  ~CacheLimit();
  CacheLimit(const CacheLimit&) = delete;
  CacheLimit& operator=(const CacheLimit&) = delete;

private:
  std::filesystem::path entries_;
  std::uint64_t limit_;
  std::optional<std::string> stamp_;
};

} // namespace ferrule
