#include "frontends/context/child_process.hpp"

#include "abi/support/diagnostic.hpp"
#include "abi/support/interruption.hpp"
#include "abi/support/text.hpp"

#include <llvm/Support/Errno.h>
#include <llvm/Support/FormatVariadic.h>

#include <csignal>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

namespace ferrule {

ChildProcess::ChildProcess(const std::vector<std::string>& command, Channel channel, int output) {
  // This also keeps a fork() in another thread from inheriting the child's end.
  const Uninterrupted step;
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw EnvironmentError("cannot create a socket pair: " + llvm::sys::StrError());
  socket_ = ends[0];
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (channel == Channel::StandardStreams) {
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO}) posix_spawn_file_actions_adddup2(&actions, ends[1], stream);
  } else {
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) posix_spawn_file_actions_adddup2(&actions, output, stream);
    posix_spawn_file_actions_adddup2(&actions, ends[1], 3);
  }
  // Ctrl-C reaches it too, and Python would answer with a traceback. This process ends it instead.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t blocked;
  sigemptyset(&blocked);
  sigaddset(&blocked, SIGINT);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  const int problem = posix_spawn(&child_, arguments.front(), &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  if (problem == 0) return;
  close(socket_);
  throw EnvironmentError(concat("cannot run ", quote(command.front()), ": ", llvm::sys::StrError(problem)));
}

ChildProcess::~ChildProcess() {
  close(socket_);
  // Its work is done, and Python takes a while to shut down.
  kill(child_, SIGKILL);
  llvm::sys::RetryAfterSignal(-1, waitpid, child_, nullptr, 0);
}

std::optional<std::string> ChildProcess::receive_line(std::optional<std::chrono::milliseconds> patience) {
  std::array<char, 1 << 14> chunk{};
  while (unread_.find('\n') == std::string::npos) {
    pollfd wanted{socket_, POLLIN, 0};
    if (patience && llvm::sys::RetryAfterSignal(-1, poll, &wanted, 1, static_cast<int>(patience->count())) <= 0)
      return std::nullopt;
    const ssize_t count = llvm::sys::RetryAfterSignal(-1, read, socket_, chunk.data(), chunk.size());
    if (count <= 0) return std::nullopt;
    unread_.append(chunk.data(), count);
  }
  const std::size_t end = unread_.find('\n');
  std::string line = unread_.substr(0, end);
  unread_.erase(0, end + 1);
  return line;
}

std::optional<llvm::json::Object> ChildProcess::receive() {
  auto message = llvm::expectedToOptional(llvm::json::parse(receive_line().value_or("")));
  if (!message || message->getAsObject() == nullptr) return std::nullopt;
  return std::move(*message->getAsObject());
}

void ChildProcess::send(const llvm::json::Value& message) const { send_text(llvm::formatv("{0}\n", message).str()); }

void ChildProcess::send_text(llvm::StringRef text) const {
  // If the child is gone, receive() says so.
  for (llvm::StringRef rest = text; !rest.empty();) {
    const ssize_t count = llvm::sys::RetryAfterSignal(-1, ::send, socket_, rest.data(), rest.size(), int{MSG_NOSIGNAL});
    if (count <= 0) return;
    rest = rest.drop_front(count);
  }
}

} // namespace ferrule
