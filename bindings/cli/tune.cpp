// `ferrule tune`
//
// Each variant's launches are captured in a graph, so that the host's cost does not count. The variants then take
// turns, since a GPU's clock drifts with its temperature, and each is judged by the median of its turns.
#include "abi/fault.hpp"
#include "abi/support/files.hpp"
#include "abi/support/outputs.hpp"
#include "abi/support/text.hpp"
#include "abi/tuning.hpp"
#include "bindings/cli/commands.hpp"
#include "bindings/cli/named_arguments.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <deque>
#include <iomanip>
#include <iostream>
#include <random>
#include <regex>
#include <sstream>
#include <utility>

namespace ferrule::cli {
namespace {

using Microseconds = std::chrono::duration<double, std::micro>;
using Words = std::vector<std::string>;

constexpr int turns = 5;
constexpr Microseconds turn_length{4000};
constexpr int max_launches_in_a_turn = 200;

/// Floats between -1 and 1, since zeros take less power and so less time. Integers may be indices, and are zeros.
std::string random_elements(const Type& element, std::uint64_t count) {
  if (!element.is(Type::Kind::Scalar) || info(element.scalar).category != ScalarClass::Float) return "";
  // A prime, so that no two rows are alike.
  constexpr std::uint64_t period = 65521;
  std::mt19937 generator(period); // NOLINT(bugprone-random-generator-seed): each run times the same data
  std::string bytes(count * element.size, '\0');
  for (std::uint64_t index = 0; index < count; ++index) {
    char* place = &bytes[index * element.size];
    const std::uint64_t bits =
        index < period
            ? encode_scalar(Argument::of(std::uniform_real_distribution(-1.0, 1.0)(generator)), element).value_or(0)
            : 0;
    std::memcpy(place, index < period ? static_cast<const void*>(&bits) : place - period * element.size, element.size);
  }
  return bytes;
}

/// Takes `x=128x4096` and `x=bf16:128x4096`. Returns false for any other word.
bool read_shape(NamedArguments& given, const std::string& word) {
  const auto [slot, text] = given.split_assignment(word);
  std::smatch parts;
  if (slot >= given.parameters().size() || !given.parameters()[slot].array ||
      !std::regex_match(text, parts, std::regex(R"((?:(\w+):)?(\d{1,14}(?:x\d{1,14})*))")))
    return false;
  HostArray array{given.parameters()[slot].type};
  if (parts[1].matched) {
    const auto scalar = scalar_named(parts.str(1));
    if (!scalar) throw Error(quote(parts.str(1)) + " is not a scalar type");
    array.element = Type::of(*scalar);
  }
  Integer count = 1;
  for (const std::string extents = parts[2]; const std::string_view extent : split(extents, 'x'))
    if (count *= array.shape.emplace_back(std::stoll(std::string(extent))); count > max_extent)
      throw Error(quote(word) + " has more than 2^48 elements");
  array.bytes = random_elements(array.element, static_cast<std::uint64_t>(count));
  given.upload(slot, std::move(array));
  return true;
}

/// The extents of the arrays, and the integers that the contract depends on. Strides follow from those, as a rule.
TunedChoice::Sizes sizes_of(const NamedArguments& given, const Device& device) {
  const LaunchPlan& plan = given.plan();
  const BoundArguments bound(plan, given.arguments(), device.properties());
  std::set<std::size_t> slots;
  for (const LaunchPlan::Source& source : plan.sources)
    if (!source.is_stride) slots.insert(source.name);
  for (std::size_t slot = 0; slot < given.parameters().size(); ++slot)
    if (given.arguments()[slot].kind == Argument::Kind::Integer && plan.slots[slot].significant_bits != 0)
      slots.insert(slot);
  TunedChoice::Sizes sizes;
  for (const std::size_t slot : slots)
    if (const std::optional<Integer> size = bound.value(slot)) sizes[plan.name_of(slot)] = *size;
  return sizes;
}

class Tuner {
public:
  explicit Tuner(const CommandLine& line)
      : line_(line), device_(Device::at(parse_place(line.one("--device").value_or("cuda")))),
        module_(read_module(line.operands()[0])), kernel_(module_.kernel(line.operands()[1])),
        stream_(device_.backend().create_stream()) {
    std::map<std::string, std::vector<const Body*>> bodies;
    for (const LaunchPlan& plan : kernel_.bodies()) bodies[describe_variant(plan.contract)].push_back(&plan.body);
    if (bodies.size() < 2) throw Error(quote(line.operands()[1]) + " has no variants to choose from");
    for (const auto& [name, own] : bodies) variants_.try_emplace(name, module_, own);
  }
  ~Tuner() {
    Diagnostics().attempt([&] { device_.backend().destroy_stream(stream_); });
  }
  Tuner(const Tuner&) = delete;
  Tuner& operator=(const Tuner&) = delete;

  /// Prints the time of each variant that takes the arguments.
  TunedChoice choose(const Words& words) {
    NamedArguments given(line_, device_, kernel_);
    for (const std::string& word : words)
      if (!read_shape(given, word)) given.read(word);
    given.allocate_outputs();
    device_.synchronize(nullptr);
    // This reports arguments that no variant takes.
    launch(kernel_, given);
    device_.synchronize(stream_);

    std::vector<Timing> timings = time_variants(given);
    std::ranges::sort(timings, {}, &Timing::median);
    std::cout << join(words, " ") << '\n';
    for (const Timing& timing : timings)
      std::cout << std::fixed << std::setprecision(2) << std::setw(12) << timing.median() << " us  " << timing.variant
                << '\n';
    return {kernel_.signature().contract.name, sizes_of(given, device_), timings.front().variant};
  }

  /// Puts the choice in the place of the line that it outdates, or at the end. The other lines stay as they are.
  std::string merge(const std::string& text, const std::string& path, const TunedChoice& choice) const {
    const Function& kernel = *std::ranges::find(module_.contents().functions, choice.kernel, &Function::name);
    std::string merged;
    bool is_placed = false;
    std::istringstream lines(text);
    std::uint32_t number = 0;
    for (std::string line; std::getline(lines, line);) {
      const std::optional<TunedChoice> old = parse_tuned_choice(line, {path, ++number, 1});
      if (!old || !compete(kernel, choice, *old))
        merged += line + '\n';
      else if (!std::exchange(is_placed, true))
        merged += to_string(choice) + '\n';
    }
    return is_placed ? merged : merged + to_string(choice) + '\n';
  }

  const std::string& device_name() const { return device_.properties().name; }

private:
  struct Timing {
    std::string variant;
    int launches;
    std::function<void()> replay;
    /// Of one launch, in order.
    std::vector<double> microseconds;

    double median() const { return microseconds[microseconds.size() / 2]; }
  };

  void launch(LoadedKernel& kernel, const NamedArguments& given) {
    kernel.launch(device_, stream_, given.arguments(), read_launch_shape(line_));
  }

  Microseconds time(const std::function<void()>& work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    device_.synchronize(stream_);
    return std::chrono::steady_clock::now() - start;
  }

  std::vector<Timing> time_variants(const NamedArguments& given) {
    std::vector<Timing> timings;
    for (auto& [name, variant] : variants_) {
      const auto launch_once = [this, &given, &kernel = variant] { launch(kernel, given); };
      try {
        time(launch_once);
      } catch (const KernelFault&) {
        throw;
      } catch (const Error&) {
        continue;
      }
      const auto count =
          static_cast<int>(std::clamp<double>(turn_length / time(launch_once), 1, max_launches_in_a_turn));
      timings.push_back({name, count, device_.backend().record(stream_, [=] {
                           for (int done = 0; done < count; ++done) launch_once();
                         })});
      time(timings.back().replay);
    }
    for (int turn = 0; turn < turns; ++turn)
      for (Timing& timing : timings) timing.microseconds.push_back(time(timing.replay).count() / timing.launches);
    for (Timing& timing : timings) std::ranges::sort(timing.microseconds);
    return timings;
  }

  const CommandLine& line_;
  Device& device_;
  LoadedModule module_;
  LoadedKernel& kernel_;
  /// Each as a kernel of its own.
  std::map<std::string, LoadedKernel> variants_;
  StreamHandle stream_;
};

/// The arguments on the command line are common to all of them.
std::vector<Words> read_launches(const CommandLine& line) {
  const Words common(line.operands().begin() + 2, line.operands().end());
  const std::optional<std::string> path = line.one("--shapes");
  if (!path) return {common};
  std::vector<Words> launches;
  std::istringstream lines(read_text_file(*path));
  for (std::string text; std::getline(lines, text);) {
    std::istringstream stream(text);
    Words words = common;
    for (std::string word; stream >> word && !word.starts_with('#');) words.push_back(word);
    if (words.size() > common.size()) launches.push_back(std::move(words));
  }
  if (launches.empty()) throw Error(Location{*path}, "this file has no shapes");
  return launches;
}

void tune(const CommandLine& line) {
  if (line.operands().size() < 2) line.fail("'tune' needs a module and the name of a kernel");
  const std::optional<std::string> path = line.one("-o");
  if (path && !is_tuning_file(*path)) line.fail("the name of a tuning file ends in .tuning");
  const std::vector<Words> launches = read_launches(line);
  Tuner tuner(line);
  std::string text = path && std::filesystem::exists(*path) ? read_text_file(*path)
                                                            : concat("# Timed on ", tuner.device_name(), ".\n");
  parse_tuning(text, path.value_or(""));
  for (const Words& words : launches) {
    const TunedChoice choice = tuner.choose(words);
    if (!path) continue;
    text = tuner.merge(text, *path, choice);
    write_files({{*path, text}});
  }
}

} // namespace

Command tune_command() {
  std::vector<Flag> flags = {
      {"-o", "FILE.tuning", "add the choices to this file, to be an input of the next link"},
      {"--shapes", "FILE", "tune for each line of this file, which has the arguments of one launch"},
      {"--device", "cpu|cuda[:N]", "by default the first GPU"}};
  std::ranges::copy(launch_shape_flags(), std::back_inserter(flags));
  return {
      "tune",
      "time a kernel's variants, and record the fastest",
      "app.fer KERNEL NAME=[TYPE:]ROWSxCOLUMNS... NAME=VALUE... [-o FILE.tuning]",
      "Times each variant that takes the arguments, and prints the times. An array is given by its shape, as in\n"
      "a=128x4096 or a=f16:128x4096, and is filled with random floats, or with zeros if it holds integers. All else\n"
      "is as for 'ferrule run', .npy files included.",
      flags,
      tune};
}

} // namespace ferrule::cli
