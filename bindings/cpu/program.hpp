// An image's PTX, lifted once and compiled for this machine kernel by kernel.
#pragma once

#include "bindings/cpu/block.hpp"

namespace ferrule::cpu {

class Program {
public:
  struct Variable {
    std::string name;
    std::uint64_t address;
    std::uint64_t size;
  };

  /// Given the image's `plain` program, which must outlive it, this one is for checked launches. It uses that one's
  /// variables and function pointers, so that launches of both kinds can alternate.
  explicit Program(const Image& image, const Program* plain = nullptr);
  ~Program();
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  /// Valid while the program lives. Refuses a kernel that uses an instruction without a model.
  CompiledKernel compile(const std::string& entry, const std::string& name);
  std::optional<std::uint64_t> variable(const std::string& name) const;
  std::vector<Variable> variables() const;
  bool has_heap() const;

private:
  struct State;
  std::unique_ptr<State> state_;
};

} // namespace ferrule::cpu
