// The part of XLA's foreign function interface that a handler needs, at version 0.3. XLA only ever adds to the end of
// these structs. They are declared here, since their own header comes only with the whole of jaxlib.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ferrule::xla {

constexpr int major_version = 0;
constexpr int minor_version = 3;

struct Extension {
  static constexpr int metadata_kind = 1;

  std::size_t size;
  int kind;
  Extension* next;
};

/// How nearly every struct starts.
struct Header {
  std::size_t size;
  Extension* extension = nullptr;
};

struct Version {
  Header header;
  int major;
  int minor;
};

struct Metadata {
  std::size_t size;
  Version version;
  std::uint32_t traits;
};

/// A call with this asks a handler about itself.
struct MetadataRequest {
  Extension extension;
  Metadata* metadata;
};

enum class Code : std::int32_t { InvalidArgument = 3, Internal = 13 }; // NOLINT(performance-enum-size): XLA's size

struct NewError {
  Header header;
  const char* message;
  Code code;
};

struct StreamQuery {
  Header header;
  void* context;
  void* stream = nullptr;
};

struct Status;

struct Api {
  Header header;
  Version version;
  const void* internal;
  Status* (*create_error)(NewError*);
  const void* read_error;
  const void* destroy_error;
  const void* register_handler;
  Status* (*get_stream)(StreamQuery*);
};

struct Buffer {
  Header header;
  int element;
  void* data;
  std::int64_t rank;
  const std::int64_t* extents;
};

struct Buffers {
  Header header;
  std::int64_t count;
  const int* kinds;
  const Buffer* const* buffers;
};

struct ArrayAttribute {
  static constexpr int kind = 1;
  static constexpr int int64_element = 5;

  int element;
  std::size_t count;
  const void* data;
};

struct Attributes {
  Header header;
  std::int64_t count;
  const int* kinds;
  const void* names;
  const void* const* values;
};

struct CallFrame {
  Header header;
  const Api* api;
  void* context;
  int stage;
  Buffers operands;
  Buffers results;
  Attributes attributes;
};

} // namespace ferrule::xla
