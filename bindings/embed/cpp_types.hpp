// A contract's types as C++ types.
#pragma once

#include "abi/type.hpp"
#include "bindings/embed/cpp_names.hpp"

#include <map>

namespace ferrule {

/// Spells types, and collects a definition for each struct that it meets.
class CppTypes {
public:
  /// The structs go in namespace `space`, and get their names from `scope`.
  CppTypes(std::string space, CppScope& scope) : space_(std::move(space)), scope_(scope) {}

  std::string spell(const Type& type);
  /// With CUDA's own types for the small floats.
  std::string spell_for_device(const Type& type);

  const std::string& definitions() const { return definitions_; }
  /// The lines that the types spelled for the device need.
  const std::set<std::string>& device_includes() const { return device_includes_; }

private:
  std::string declare(const Type& type, const std::string& name);
  std::string define(const Type& type);

  std::string space_;
  CppScope& scope_;
  /// By the contract's name and the members.
  std::map<std::string, std::string> names_;
  std::string definitions_;
  std::set<std::string> device_includes_;
};

} // namespace ferrule
