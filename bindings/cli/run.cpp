// `ferrule run`
#include "abi/support/outputs.hpp"
#include "abi/support/text.hpp"
#include "bindings/cli/commands.hpp"
#include "bindings/cli/npy.hpp"
#include "bindings/runtime/body_selection.hpp"
#include "bindings/runtime/interrupt.hpp"
#include "bindings/runtime/loaded_module.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>
#include <deque>
#include <iostream>
#include <utility>

namespace ferrule::cli {
namespace {

using Kind = Argument::Kind;

/// NotGiven if the text is no number.
Argument parse_number(std::string_view text) {
  if (text == "true" || text == "True") return Argument::of(Integer{1});
  if (text == "false" || text == "False") return Argument::of(Integer{0});
  if (text.starts_with('+')) text.remove_prefix(1);
  const auto parses = [](std::string_view digits, auto& value, auto... base) {
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, base...);
    return error == std::errc() && end == digits.end();
  };
  const std::string_view digits = text.substr(text.starts_with('-') ? 1 : 0);
  const bool hexadecimal = digits.starts_with("0x");
  if (std::uint64_t magnitude = 0; parses(digits.substr(hexadecimal ? 2 : 0), magnitude, hexadecimal ? 16 : 10))
    return Argument::of(text.starts_with('-') ? -Integer{magnitude} : Integer{magnitude});
  if (double real = 0; parses(text, real)) return Argument::of(real);
  return {};
}

/// A struct's scalars in order: 1.5,2,3
HostArray parse_struct(std::string_view text, const Parameter& parameter) {
  if (text.starts_with('{') && text.ends_with('}')) text = text.substr(1, text.size() - 2);
  const std::vector<Field> fields = leaves(parameter.type);
  const std::vector<std::string_view> parts = text.empty() ? std::vector<std::string_view>() : split(text, ',');
  if (parts.size() != fields.size())
    throw Error(concat(quote(parameter.name), " takes ", plural(fields.size(), "value"), " (",
                       join(fields, ",", [](const Field& field) { return field.name; }), "), but is given ",
                       parts.size()));
  HostArray value{parameter.type, {}, std::string(parameter.type.size, '\0')};
  for (std::size_t index = 0; index < fields.size(); ++index) {
    const Field& field = fields[index];
    const auto bits = encode_scalar(
        parse_number(parts[index].substr(std::min(parts[index].find_first_not_of(' '), parts[index].size()))),
        field.type);
    if (!bits)
      throw Error(concat(quote(parameter.name + "." + field.name), " must fit ", to_string(field.type),
                         ", but is given ", quote(parts[index])));
    std::memcpy(value.bytes.data() + field.offset, &*bits, field.type.size);
  }
  return value;
}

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

class Run {
public:
  explicit Run(const CommandLine& line)
      : line_(line),
        device_(Device::at(parse_place(line.one("--device").value_or(line.has("--checked") ? "cpu" : "")))),
        module_(read_module(line.operands()[0])), kernel_(module_.kernel(line.operands()[1])),
        bodies_(kernel_.bodies_for(device_)), plan_(bodies_.front()), inputs_{line.operands()[0]} {
    for (std::size_t slot = 0; slot < kernel_.slot_count(); ++slot) names_.push_back(plan_->name_of(slot));
    arguments_.resize(names_.size());
  }

  void run() {
    for (const std::string& word : std::span(line_.operands()).subspan(2)) read_argument(word);
    std::multimap<std::size_t, std::string> saves;
    for (const std::string& word : line_.all("--save")) {
      const auto [slot, path] = split_assignment(word);
      if (slot >= parameters().size() || !parameters()[slot].array)
        line_.fail(quote(names_[slot]) + " is no array, so it cannot be saved");
      protect_inputs(line_, path, inputs_);
      saves.emplace(slot, path);
    }
    plan_ = &nearest_by_type(bodies_, arguments_);
    allocate_outputs(saves);
    const LaunchOptions options = {size_option("--grid"), size_option("--block"), size_option("--shared"),
                                   line_.has("--checked")};
    {
      const InterruptScope scope(device_.backend());
      kernel_.launch(device_, nullptr, arguments_, options);
      device_.synchronize(nullptr);
    }
    // The kernel may have ended just as the signal came.
    if (InterruptScope::took_signal()) throw Error("interrupted by SIGINT");
    std::deque<std::string> arrays;
    std::vector<Output> outputs;
    outputs.reserve(saves.size());
    for (const auto& [slot, path] : saves) outputs.push_back({path, arrays.emplace_back(encode_npy(download(slot)))});
    write_files(outputs);
    for (const auto& [slot, buffer] : buffers_)
      if (saves.empty() && parameters()[slot].access() != Access::Read)
        std::cout << names_[slot] << ": " << preview(download(slot)) << '\n';
  }

private:
  const std::vector<Parameter>& parameters() const { return plan_->contract.parameters; }

  std::pair<std::size_t, std::string> split_assignment(const std::string& word) const {
    const std::size_t equals = word.find('=');
    if (equals == std::string::npos) line_.fail(quote(word) + " is not of the form NAME=VALUE");
    const std::string name = word.substr(0, equals);
    const auto found = std::ranges::find(names_, name);
    if (found == names_.end())
      throw Error(concat(quote(plan_->contract.name), " has no parameter ", quote(name), spelling_hint(name, names_)),
                  {{{}, "it takes " + join(names_, ", ")}});
    return {found - names_.begin(), word.substr(equals + 1)};
  }

  void read_argument(const std::string& word) {
    const auto [slot, text] = split_assignment(word);
    Argument& argument = arguments_[slot];
    if (argument.kind != Kind::NotGiven) line_.fail(quote(names_[slot]) + " is given twice");
    const Parameter parameter =
        slot < parameters().size() ? parameters()[slot] : Parameter{names_[slot], Type::of(Scalar::I64)};
    const bool is_file = text.ends_with(".npy");
    argument = parse_number(text);
    if (text == "none" || text == "None") {
      argument = {.kind = Kind::None};
    } else if (is_file || (parameter.array && argument.kind == Kind::NotGiven)) {
      HostArray array = read_npy(inputs_.emplace_back(text));
      if (parameter.array || array.bytes.size() != array.element.size)
        upload(slot, std::move(array));
      else
        keep_value(slot, std::move(array));
    } else if (parameter.type.is_aggregate() && !parameter.array) {
      keep_value(slot, parse_struct(text, parameter));
    } else if (argument.kind == Kind::NotGiven) {
      throw Error(concat(quote(parameter.name), " must be a number, but is given ", quote(text)));
    }
  }

  void keep_value(std::size_t slot, HostArray value) {
    const HostArray& kept = values_[slot] = std::move(value);
    arguments_[slot] = Argument::bytes(kept.element, kept.bytes.data());
  }

  /// Without bytes, the array is zeros.
  void upload(std::size_t slot, HostArray array) {
    const std::string bytes = std::exchange(array.bytes, {});
    const HostArray& kept = values_[slot] = std::move(array);
    std::uint64_t size = kept.element.size;
    for (const std::int64_t extent : kept.shape) size *= extent;
    const std::uint64_t address = buffers_.try_emplace(slot, device_, nullptr, size).first->second.address();
    arguments_[slot] = Argument::array(device_.properties().place, address, kept.element, kept.shape);
    if (!bytes.empty()) device_.backend().copy(nullptr, address, address_of(bytes.data()), size);
  }

  HostArray download(std::size_t slot) const {
    if (!buffers_.contains(slot)) throw Error(quote(names_[slot]) + " is none, so it cannot be saved");
    const DeviceMemory& buffer = buffers_.at(slot);
    HostArray array{parameters()[slot].type, values_.at(slot).shape, std::string(buffer.size(), '\0')};
    if (buffer.size() != 0) device_.backend().copy_now(address_of(array.bytes.data()), buffer.address(), buffer.size());
    return array;
  }

  void allocate_outputs(const std::multimap<std::size_t, std::string>& saves) {
    for (std::size_t slot = 0; slot < parameters().size(); ++slot) {
      const Parameter& parameter = parameters()[slot];
      if (!parameter.array || arguments_[slot].kind != Kind::NotGiven) continue;
      if (parameter.array->optional && !saves.contains(slot))
        arguments_[slot] = {.kind = Kind::None};
      else if (parameter.access() == Access::Write)
        upload(slot, {parameter.type, BoundArguments(*plan_, arguments_, device_.properties()).required_shape(slot)});
    }
  }

  std::optional<std::int64_t> size_option(std::string_view flag) const {
    const auto text = line_.one(flag);
    if (!text) return std::nullopt;
    const auto bits = encode_scalar(parse_number(*text), scalar_type(Scalar::I64));
    if (!bits) line_.fail(concat(flag, " takes an integer, not ", quote(*text)));
    return static_cast<std::int64_t>(*bits);
  }

  const CommandLine& line_;
  Device& device_;
  LoadedModule module_;
  LoadedKernel& kernel_;
  std::vector<const LaunchPlan*> bodies_;
  /// It tells the types of the arrays that are not given.
  const LaunchPlan* plan_;
  std::vector<std::string> inputs_;
  // By slot:
  std::vector<std::string> names_;
  std::vector<Argument> arguments_;
  /// What the arguments refer to.
  std::map<std::size_t, HostArray> values_;
  std::map<std::size_t, DeviceMemory> buffers_;
};

} // namespace

Command run_command() {
  return {
      "run",
      "launch a kernel on .npy data",
      "app.fer KERNEL NAME=VALUE... NAME=FILE.npy... [--save NAME=FILE.npy]...",
      "Checks the arguments against the kernel's contract, and launches it. A size that an array tells need not be\n"
      "given, and a 'write' array that is not given starts as zeros. A struct is its scalars in order (1.5,2,3) or a\n"
      ".npy file. Input files are never changed. Without --save, the start of each written array is printed.",
      {{"--device", "cpu|cuda[:N]", "by default the first GPU, or else the CPU device"},
       {"--checked", "", "on the CPU device, look for stray accesses, races and false 'assume' clauses"},
       {"--save", "NAME=FILE.npy", "write an array after the launch"},
       {"--grid", "N", "the number of blocks, if the contract has no 'grid' clause"},
       {"--block", "N", "the threads in a block, if it has no 'block' clause"},
       {"--shared", "BYTES", "dynamic shared memory, if it has no 'shared' clause"}},
      [](const CommandLine& line) {
        if (line.operands().size() < 2) line.fail("'run' needs a module and the name of a kernel");
        Run(line).run();
      }};
}

} // namespace ferrule::cli
