// Each output is first written in full, as a draft beside its place. Only then are the drafts renamed, which takes no
// space and cannot be interrupted.
#include "abi/support/outputs.hpp"

#include "abi/support/diagnostic.hpp"
#include "abi/support/interruption.hpp"
#include "abi/support/text.hpp"

#include <atomic>
#include <cerrno>
#include <cstring>
#include <deque>
#include <fcntl.h>
#include <unistd.h>

namespace ferrule {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(const Output& output, int cause) {
  throw EnvironmentError(concat("cannot write ", quote(output.path.string()), ": ", std::strerror(cause)));
}

void write_and_close(int descriptor, const Output& output) {
  if (descriptor < 0) fail(output, errno);
  int cause = 0;
  for (std::string_view rest = output.bytes; !rest.empty() && cause == 0;) {
    if (const ssize_t count = write(descriptor, rest.data(), rest.size()); count >= 0)
      rest.remove_prefix(count);
    else if (errno != EINTR)
      cause = errno;
  }
  // A network's file system may report a full disk only now.
  if (close(descriptor) != 0 && cause == 0) cause = errno;
  if (cause != 0) fail(output, cause);
}

class Draft {
public:
  explicit Draft(const Output& output) : output_(output), target_(output.path) {
    if (std::error_code ignored; fs::is_symlink(target_, ignored) && fs::exists(target_, ignored))
      target_ = fs::canonical(target_);
    static std::atomic<unsigned> serial;
    path_ = target_.parent_path() / concat(".ferrule-", getpid(), '-', serial++);
    earlier_ = path_.string() + "-earlier";
  }
  ~Draft() {
    const Uninterrupted step;
    step.remove_temporary(path_);
    step.remove_temporary(earlier_);
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  void write() const { write_and_close(create(), output_); }

  /// With `undoably`, what it replaces is kept under another name, where the file system can do that.
  void put_in_place(const Uninterrupted& step, bool undoably) {
    step.mark_temporary(earlier_);
    is_new_ = undoably && link(target_.c_str(), earlier_.c_str()) != 0 && errno == ENOENT;
    if (std::rename(path_.c_str(), target_.c_str()) != 0) fail(output_, errno);
  }

  void take_back() const {
    static_cast<void>(is_new_ ? unlink(target_.c_str()) : std::rename(earlier_.c_str(), target_.c_str()));
  }

private:
  int create() const {
    const Uninterrupted step;
    step.mark_temporary(path_);
    const mode_t mode = output_.executable == Executable::Yes ? 0777 : 0666;
    const int descriptor = open(path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, mode);
    if (descriptor < 0) fail(output_, errno);
    return descriptor;
  }

  const Output& output_;
  fs::path target_;
  fs::path path_;
  fs::path earlier_;
  bool is_new_ = false;
};

} // namespace

void write_files(const std::vector<Output>& outputs) {
  std::deque<Draft> drafts;
  // Renaming over a pipe or /dev/null would replace it.
  std::vector<const Output*> streams;
  for (const Output& output : outputs) {
    if (std::error_code ignored; fs::exists(output.path, ignored) && !fs::is_regular_file(output.path, ignored))
      streams.push_back(&output);
    else
      drafts.emplace_back(output).write();
  }
  for (const Output* stream : streams) write_and_close(open(stream->path.c_str(), O_WRONLY | O_CLOEXEC), *stream);

  const Uninterrupted step;
  std::size_t done = 0;
  try {
    for (; done < drafts.size(); ++done) drafts[done].put_in_place(step, done + 1 < drafts.size());
  } catch (const Error&) {
    while (done > 0) drafts[--done].take_back();
    throw;
  }
}

} // namespace ferrule
