#include "abi/tests/round_trips.hpp"

#include "abi/module_json.hpp"
#include "abi/support/text.hpp"
#include "abi/tests/fuzzing.hpp"

#include <boost/crc.hpp>
#include <nlohmann/json.hpp>

#include <algorithm>

namespace ferrule::fuzzing {
namespace {

template <class... Parts> std::string record(const Parts&... parts) {
  std::string text = "(";
  const auto add = [&]<class Part>(const Part& part) {
    if constexpr (std::is_convertible_v<Part, std::string>)
      text += part;
    else
      text += std::to_string(static_cast<std::uint64_t>(part));
    text += ' ';
  };
  (add(parts), ...);
  return text + ')';
}

template <class Items, class Outline> std::string list(const Items& items, Outline each) {
  return '[' + join(items, " ", each) + ']';
}

template <class Items> std::string expressions(const Items& items) {
  return list(items, [](const Size& size) { return size ? outline(*size) : "?"; });
}

std::string outline_type(const Type& type) {
  return record(
      type.kind, type.size, type.align, type.scalar, type.name, type.element ? outline_type(*type.element) : "",
      list(type.fields, [](const Field& field) { return record(field.name, field.offset, outline_type(field.type)); }));
}

std::string outline_parameter(const Parameter& parameter) {
  const auto& array = parameter.array;
  return record(parameter.name, outline_type(parameter.type),
                array ? record(array->access.has_value(), parameter.access(), expressions(array->extents),
                               expressions(array->strides), array->align, array->optional, array->flattens)
                      : "");
}

/// A struct that a constant names need not be declared in the print, and is a string there.
std::string outline_constant(const Constant& constant) {
  const bool is_struct = constant.kind == Constant::Kind::Type && !scalar_named(constant.text);
  return record(constant.name, is_struct ? Constant::Kind::String : constant.kind,
                constant.is_number() ? outline(constant.value) : constant.text);
}

std::string outline_step(const RecipeStep& step) {
  return record(step.kind, outline(step.value), outline_type(step.type), step.offset, join(step.box, " "),
                step.swizzle);
}

std::string outline_assumption(const Assumption& assumption) {
  return record(assumption.kind, outline(assumption.array), join(assumption.elements, ","),
                assumption.condition ? outline(*assumption.condition) : "");
}

std::string outline_body(const Body& body) {
  const auto place = [](const Location& location) { return record(location.file, location.line, location.column); };
  return record(body.architecture.number, body.architecture.suffix, outline(body.contract), body.language,
                place(body.location), body.entry, body.image, body.uses_dynamic_shared, body.overlaps_launches,
                list(body.verdicts.all, [&](const Verdict& verdict) {
                  return record(verdict.status, verdict.reason, place(verdict.location));
                }));
}

std::string outline_all(std::span<const Contract> contracts) {
  return join(contracts, "\n", [](const Contract& contract) { return outline(contract); });
}

void check_print(std::span<const Contract> contracts) {
  const std::string printed = print_contracts(contracts);
  const std::vector<Contract> again = never_refused(printed, [&] { return parse_contracts(printed, {"printed"}); });
  require_same(outline_all(contracts), outline_all(again), "a print means the same");
  require_same(printed, print_contracts(again), "a print prints as it is");
}

} // namespace

std::string outline(const Expression& expression) {
  return record(expression.op, to_string(expression.value), expression.name, expression.slot,
                list(expression.operands, [](const Expression& operand) { return outline(operand); }));
}

std::string outline(const Contract& contract) {
  const auto& collective = contract.collective;
  return record(
      contract.kind, contract.name, list(contract.parameters, outline_parameter), outline_type(contract.result),
      join(contract.bound_names, " "), list(contract.constants, outline_constant),
      list(contract.options, outline_constant), expressions(contract.conditions), expressions(contract.preferences),
      expressions(std::array{contract.cost}), list(contract.assumptions, outline_assumption), contract.is_cooperative,
      expressions(contract.cluster), expressions(contract.block), expressions(contract.grid),
      expressions(std::array{contract.shared}), expressions(contract.requirements),
      list(contract.inplace, [](const auto& pair) { return expressions(pair); }),
      collective ? record(collective->scope, expressions(collective->block)) : "",
      list(contract.trusts, [](const Trust& trust) { return record(trust.property, trust.reason); }),
      contract.recipe ? list(*contract.recipe, outline_step) : "", contract.source);
}

std::string outline(const Module& module) {
  return record(
      list(module.functions,
           [](const Function& function) { return record(function.name, list(function.bodies, outline_body)); }),
      list(module.images, [](const Image& image) {
        return record(image.architecture.number, image.architecture.suffix, image.ptx, image.cubin);
      }));
}

bool check_contract_text(std::string_view text) {
  const auto contracts = unless_refused([&] { return parse_contracts(text, {"input"}); });
  if (!contracts) return false;
  // Thousands of variants say no more than a few, and their print may be past a limit that their text is not.
  const auto first_few = std::span(*contracts).first(std::min<std::size_t>(contracts->size(), 16));
  check_print(first_few);
  if (first_few.size() > 1) check_print(first_few.last(1));
  return true;
}

bool check_module_bytes(std::string_view bytes) {
  const auto module = unless_refused([&] { return decode_module(bytes, "input"); });
  if (!module) return false;
  const std::string encoded = encode_module(*module);
  const Module again = never_refused("", [&] { return decode_module(encoded, "encoded"); });
  require_same(outline(*module), outline(again), "a module decodes to what was encoded");
  require(encode_module(again) == encoded, "the same module has the same bytes");
  require(nlohmann::json::accept(to_json(*module)), "a module's description is JSON");
  for (const Function& function : module->functions)
    for (const Body& body : function.bodies)
      require(body.contract.is_kernel() == function.is_kernel() &&
                  (!function.is_kernel() || body.image < module->images.size()),
              "each body is of its function's kind, and a kernel's has code");
  return true;
}

std::string reseal_module(std::string bytes) {
  constexpr std::size_t header_size = 24;
  if (bytes.size() < header_size) return bytes;
  boost::crc_32_type crc;
  crc.process_bytes(bytes.data() + header_size, bytes.size() - header_size);
  for (std::size_t byte = 0; byte < 4; ++byte) bytes[12 + byte] = static_cast<char>(crc.checksum() >> (8 * byte));
  for (std::size_t byte = 0; byte < 8; ++byte)
    bytes[16 + byte] = static_cast<char>((bytes.size() - header_size) >> (8 * byte));
  return bytes;
}

} // namespace ferrule::fuzzing
