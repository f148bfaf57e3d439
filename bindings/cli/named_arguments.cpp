#include "bindings/cli/named_arguments.hpp"

#include "abi/support/text.hpp"
#include "bindings/runtime/body_selection.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>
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

std::optional<std::int64_t> size_option(const CommandLine& line, std::string_view flag) {
  const auto text = line.one(flag);
  if (!text) return std::nullopt;
  const auto bits = encode_scalar(parse_number(*text), scalar_type(Scalar::I64));
  if (!bits) line.fail(concat(flag, " takes an integer, not ", quote(*text)));
  return static_cast<std::int64_t>(*bits);
}

} // namespace

std::vector<Flag> launch_shape_flags() {
  return {{"--grid", "N", "the number of blocks, if the contract has no 'grid' clause"},
          {"--block", "N", "the threads in a block, if it has no 'block' clause"},
          {"--shared", "BYTES", "dynamic shared memory, if it has no 'shared' clause"}};
}

LaunchOptions read_launch_shape(const CommandLine& line) {
  return {size_option(line, "--grid"), size_option(line, "--block"), size_option(line, "--shared")};
}

NamedArguments::NamedArguments(const CommandLine& line, Device& device, const LoadedKernel& kernel)
    : line_(line), device_(device), bodies_(kernel.bodies_for(device)), arguments_(kernel.slot_count()) {
  for (std::size_t slot = 0; slot < arguments_.size(); ++slot) names_.push_back(bodies_.front()->name_of(slot));
}

const LaunchPlan& NamedArguments::plan() const { return nearest_by_type(bodies_, arguments_); }

std::pair<std::size_t, std::string> NamedArguments::split_assignment(const std::string& word) const {
  const std::size_t equals = word.find('=');
  if (equals == std::string::npos) line_.fail(quote(word) + " is not of the form NAME=VALUE");
  const std::string name = word.substr(0, equals);
  const auto found = std::ranges::find(names_, name);
  if (found == names_.end())
    throw Error(concat(quote(plan().contract.name), " has no parameter ", quote(name), spelling_hint(name, names_)),
                {{{}, "it takes " + join(names_, ", ")}});
  return {found - names_.begin(), word.substr(equals + 1)};
}

void NamedArguments::read(const std::string& word) {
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
    HostArray array = read_npy(files_.emplace_back(text));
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

void NamedArguments::keep_value(std::size_t slot, HostArray value) {
  const HostArray& kept = values_[slot] = std::move(value);
  arguments_[slot] = Argument::bytes(kept.element, kept.bytes.data());
}

void NamedArguments::upload(std::size_t slot, HostArray array) {
  if (has_array(slot)) line_.fail(quote(names_[slot]) + " is given twice");
  const std::string bytes = std::exchange(array.bytes, {});
  const HostArray& kept = values_[slot] = std::move(array);
  std::uint64_t size = kept.element.size;
  for (const std::int64_t extent : kept.shape) size *= extent;
  const std::uint64_t address = buffers_.try_emplace(slot, device_, nullptr, size).first->second.address();
  arguments_[slot] = Argument::array(device_.properties().place, address, kept.element, kept.shape);
  if (!bytes.empty()) device_.backend().copy(nullptr, address, address_of(bytes.data()), size);
}

HostArray NamedArguments::download(std::size_t slot) const {
  if (!buffers_.contains(slot)) throw Error(quote(names_[slot]) + " is none, so it cannot be saved");
  const DeviceMemory& buffer = buffers_.at(slot);
  HostArray array{parameters()[slot].type, values_.at(slot).shape, std::string(buffer.size(), '\0')};
  if (buffer.size() != 0) device_.backend().copy_now(address_of(array.bytes.data()), buffer.address(), buffer.size());
  return array;
}

void NamedArguments::allocate_outputs(const std::set<std::size_t>& wanted) {
  for (std::size_t slot = 0; slot < parameters().size(); ++slot) {
    const Parameter& parameter = parameters()[slot];
    if (!parameter.array || arguments_[slot].kind != Kind::NotGiven) continue;
    if (parameter.array->optional && !wanted.contains(slot))
      arguments_[slot] = {.kind = Kind::None};
    else if (parameter.access() == Access::Write)
      upload(slot, {parameter.type, BoundArguments(plan(), arguments_, device_.properties()).required_shape(slot)});
  }
}

} // namespace ferrule::cli
