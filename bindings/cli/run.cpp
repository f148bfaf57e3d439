// `ferrule run`
#include "abi/support/outputs.hpp"
#include "abi/support/text.hpp"
#include "bindings/cli/commands.hpp"
#include "bindings/cli/named_arguments.hpp"
#include "bindings/runtime/interrupt.hpp"

#include <algorithm>
#include <deque>
#include <iostream>
#include <ranges>

namespace ferrule::cli {
namespace {

/// The first few elements.
std::string preview(const HostArray& array) {
  constexpr std::size_t shown = 8;
  const std::uint64_t size = array.element.size;
  std::vector<std::string> items;
  for (std::uint64_t at = 0; at < array.bytes.size() && items.size() < shown; at += size) {
    const std::string fields = join(leaves(array.element), ", ", [&](const Field& field) {
      return spell_scalar(std::string_view(array.bytes).substr(at + field.offset, field.type.size), field.type);
    });
    items.push_back(array.element.is_aggregate() ? "{" + fields + "}" : fields);
  }
  if (array.bytes.size() > shown * size) items.emplace_back("...");
  return concat(to_string(array.element), spell_shape(array.shape), " = ", join(items, ", "));
}

/// The files to write, by slot.
std::multimap<std::size_t, std::string> read_saves(const CommandLine& line, const NamedArguments& given) {
  std::vector<std::string> inputs = given.files();
  inputs.push_back(line.operands()[0]);
  std::multimap<std::size_t, std::string> saves;
  for (const std::string& word : line.all("--save")) {
    const auto [slot, path] = given.split_assignment(word);
    if (slot >= given.parameters().size() || !given.parameters()[slot].array)
      line.fail(quote(given.name_of(slot)) + " is no array, so it cannot be saved");
    protect_inputs(line, path, inputs);
    saves.emplace(slot, path);
  }
  return saves;
}

void run(const CommandLine& line) {
  if (line.operands().size() < 2) line.fail("'run' needs a module and the name of a kernel");
  Device& device = Device::at(parse_place(line.one("--device").value_or(line.has("--checked") ? "cpu" : "")));
  LoadedModule module(read_module(line.operands()[0]));
  LoadedKernel& kernel = module.kernel(line.operands()[1]);
  NamedArguments given(line, device, kernel);
  for (const std::string& word : std::span(line.operands()).subspan(2)) given.read(word);
  const std::multimap<std::size_t, std::string> saves = read_saves(line, given);
  const auto saved = std::views::keys(saves);
  given.allocate_outputs({saved.begin(), saved.end()});
  LaunchOptions options = read_launch_shape(line);
  options.is_checked = line.has("--checked");
  {
    const InterruptScope scope(device.backend());
    kernel.launch(device, nullptr, given.arguments(), options);
    device.synchronize(nullptr);
  }
  // The kernel may have ended just as the signal came.
  if (InterruptScope::took_signal()) throw Error("interrupted by SIGINT");
  std::deque<std::string> arrays;
  std::vector<Output> outputs;
  outputs.reserve(saves.size());
  for (const auto& [slot, path] : saves)
    outputs.push_back({path, arrays.emplace_back(encode_npy(given.download(slot)))});
  write_files(outputs);
  for (std::size_t slot = 0; saves.empty() && slot < given.parameters().size(); ++slot)
    if (given.has_array(slot) && given.parameters()[slot].access() != Access::Read)
      std::cout << given.name_of(slot) << ": " << preview(given.download(slot)) << '\n';
}

} // namespace

Command run_command() {
  std::vector<Flag> flags = {
      {"--device", "cpu|cuda[:N]", "by default the first GPU, or else the CPU device"},
      {"--checked", "", "on the CPU device, look for stray accesses, races and false 'assume' clauses"},
      {"--save", "NAME=FILE.npy", "write an array after the launch"}};
  std::ranges::copy(launch_shape_flags(), std::back_inserter(flags));
  return {
      "run",
      "launch a kernel on .npy data",
      "app.fer KERNEL NAME=VALUE... NAME=FILE.npy... [--save NAME=FILE.npy]...",
      "Checks the arguments against the kernel's contract, and launches it. A size that an array tells need not be\n"
      "given, and a 'write' array that is not given starts as zeros. A struct is its scalars in order (1.5,2,3) or a\n"
      ".npy file. Input files are never changed. Without --save, the start of each written array is printed.",
      flags,
      run};
}

} // namespace ferrule::cli
