// For the tests that link a source and launch it through the public API. FERRULE_TEST_DEVICE chooses the device.
#pragma once

#include "abi/support/files.hpp"
#include "abi/support/installation.hpp"

#include <ferrule/runtime.hpp>
#include <gmock/gmock.h>

#include <algorithm>
#include <spawn.h>
#include <sys/wait.h>

namespace ferrule {

inline Device test_device() {
  const char* name = std::getenv("FERRULE_TEST_DEVICE");
  return Device(name != nullptr ? name : "cpu");
}

inline std::string link_to_bytes(const std::string& name, std::string_view source) {
  const TemporaryFolder folder;
  std::vector<std::string> command = {installation_prefix() / "bin/ferrule", "link", folder.path() / name, "-o",
                                      folder.path() / "k.fer"};
  write_file(command[2], source);
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(), [](std::string& word) { return word.data(); });
  if (pid_t child = 0; posix_spawn(&child, arguments[0], nullptr, nullptr, arguments.data(), environ) == 0)
    waitpid(child, nullptr, 0);
  return read_file(command.back());
}

inline Module decode(const std::string& bytes) { return Module::decode(bytes.data(), bytes.size()); }

inline Module link_source(const std::string& name, std::string_view source) {
  return decode(link_to_bytes(name, source));
}

} // namespace ferrule
