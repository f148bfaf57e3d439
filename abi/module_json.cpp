#include "abi/module_json.hpp"

#include <nlohmann/json.hpp>

namespace ferrule {
namespace {

/// Keeps the keys in the order in which they are written here.
using Json = nlohmann::ordered_json;

template <class Items, class Convert> Json array(const Items& items, Convert convert) {
  Json elements = Json::array();
  for (const auto& item : items) elements.push_back(convert(item));
  return elements;
}

Json expression(const Size& size) { return size ? Json(to_string(*size)) : Json(); }

Json location(const Location& place) {
  if (place.file.empty()) return nullptr;
  return {{"file", place.file}, {"line", place.line}, {"column", place.column}};
}

Json parameter(const Parameter& entry) {
  Json object = {{"name", entry.name}, {"type", to_string(entry.type)}};
  if (const auto& spec = entry.array) {
    object["access"] = spec->access ? Json(to_string(*spec->access)) : Json();
    object["extents"] = array(spec->extents, expression);
    object["strides"] = spec->strides.empty() ? Json() : array(spec->strides, expression);
    object["align"] = entry.alignment();
    object["optional"] = spec->optional;
    object["flattens"] = spec->flattens;
  }
  return object;
}

Json verdicts(const Body& entry) {
  Json object;
  for (std::size_t property = 0; property < property_names.size(); ++property) {
    const Verdict& verdict = entry.verdicts.all[property];
    object[std::string(property_names[property])] = {
        {"verdict", to_string(verdict.status)}, {"reason", verdict.reason}, {"location", location(verdict.location)}};
  }
  return object;
}

Json body(const Function& owner, const Body& entry) {
  const Contract& contract = entry.contract;
  Json object = {{"architecture", to_string(entry.architecture)},
                 {"language", entry.language},
                 {"location", location(entry.location)},
                 {"contract", to_string(contract)},
                 {"parameters", array(contract.parameters, parameter)},
                 {"verdicts", verdicts(entry)}};
  if (!contract.is_kernel()) {
    object["result"] = to_string(contract.result);
    return object;
  }
  object["variant"] = describe_variant(contract);
  object["when"] = array(contract.conditions, expression);
  object["limits"] = array(owner.limits_of(entry), expression);
  object["cluster"] = array(contract.cluster, expression);
  object["cooperative"] = contract.is_cooperative;
  object["overlaps_launches"] = entry.overlaps_launches;
  object["block"] = array(contract.block, expression);
  object["grid"] = array(contract.grid, expression);
  object["shared"] = expression(contract.shared);
  object["recipe"] = to_string(contract.effective_recipe());
  object["image"] = entry.image;
  object["entry"] = entry.entry;
  return object;
}

Json function(const Function& entry) {
  return {{"name", entry.name},
          {"kind", entry.is_kernel() ? "kernel" : "device"},
          {"bodies", array(entry.bodies, [&](const Body& each) { return body(entry, each); })}};
}

Json image(const Image& entry) {
  return {{"architecture", to_string(entry.architecture)},
          {"ptx_bytes", entry.ptx.size()},
          {"cubin_bytes", entry.cubin.size()}};
}

} // namespace

std::string to_json(const Module& module) {
  const Json description = {{"format", module_format_version},
                            {"functions", array(module.functions, function)},
                            {"images", array(module.images, image)}};
  // One line. A file's name need not be UTF-8, so bytes that are not become U+FFFD.
  return description.dump(/*indent=*/-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

std::string to_json(const Diagnostic& diagnostic) {
  const auto note = [](const Note& each) { return Json{{"location", location(each.location)}, {"text", each.text}}; };
  const Json object = {{"severity", diagnostic.severity == Severity::Error ? "error" : "warning"},
                       {"location", location(diagnostic.location)},
                       {"headline", diagnostic.headline},
                       {"notes", array(diagnostic.notes, note)}};
  return object.dump(-1, ' ', false, Json::error_handler_t::replace);
}

} // namespace ferrule
