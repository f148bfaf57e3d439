#include "bindings/cli/npy.hpp"

#include "abi/support/diagnostic.hpp"
#include "abi/support/files.hpp"
#include "abi/support/text.hpp"

#include <algorithm>
#include <charconv>
#include <limits>

namespace ferrule::cli {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

/// NumPy's code for a scalar, without its byte order: "f4".
std::string type_code(const Type& type) {
  if (type.is(Type::Kind::Pointer)) return "u8";
  const bool is_native =
      type.is(Type::Kind::Scalar) && (!type.is(ScalarClass::Float) || (type.size > 1 && type.scalar != Scalar::BF16));
  return concat(is_native ? "biuf"[static_cast<int>(info(type.scalar).category)] : 'V', type.size);
}

/// Reads the header, which is a Python literal.
class HeaderReader {
public:
  HeaderReader(std::string_view text, const std::string& path) : rest_(text), path_(path) {}

  void read(HostArray& array) {
    expect('{');
    read_items('}', [&] {
      const std::string key = read_string();
      expect(':');
      if (key == "descr")
        array.element = read_type(0, 0);
      else if (key == "shape")
        array.shape = read_shape();
      else
        column_major = read_word() == "True";
    });
    if (array.element.size == 0) fail();
  }

  bool column_major = false;
  /// The offset and size of each big-endian scalar in an element.
  std::vector<std::pair<std::uint64_t, std::uint64_t>> swapped;

private:
  [[noreturn]] void fail() const { throw Error(Location{path_}, "the header of this .npy file is damaged"); }

  bool accept(char letter) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size()));
    if (!rest_.starts_with(letter)) return false;
    rest_.remove_prefix(1);
    return true;
  }

  void expect(char letter) {
    if (!accept(letter)) fail();
  }

  template <class Read> void read_items(char close, Read read_item) {
    while (!accept(close)) {
      read_item();
      accept(',');
    }
  }

  std::string take_until(std::size_t end) {
    if (end == std::string_view::npos) fail();
    std::string taken(rest_.substr(0, end));
    rest_.remove_prefix(end);
    return taken;
  }

  std::string read_word() {
    accept(' ');
    return take_until(rest_.find_first_of(" ,)}"));
  }

  std::string read_string() {
    const char mark = accept('"') ? '"' : '\'';
    if (mark == '\'') expect(mark);
    std::string text = take_until(rest_.find(mark));
    expect(mark);
    return text;
  }

  std::int64_t parse_count(std::string_view digits) const {
    std::int64_t count = -1;
    if (std::from_chars(digits.begin(), digits.end(), count).ec != std::errc() || count < 0) fail();
    return count;
  }

  std::vector<std::int64_t> read_shape() {
    std::vector<std::int64_t> shape;
    expect('(');
    read_items(')', [&] { shape.push_back(parse_count(read_word())); });
    return shape;
  }

  Type read_scalar(std::uint64_t offset) {
    const std::string code = read_string();
    for (const ScalarInfo& scalar : all_scalars()) {
      if (code.size() < 3 || code[1] == 'V' || code.substr(1) != type_code(Type::of(scalar.scalar))) continue;
      if (code[0] == '>') swapped.emplace_back(offset, scalar.size);
      return Type::of(scalar.scalar);
    }
    // ml_dtypes writes one of its 8-bit floats as "<f1".
    if (code.size() < 3 || (code[1] != 'V' && code != "<f1"))
      throw Error(Location{path_}, concat("no kernel takes an array of dtype ", quote(code)));
    return Type::bytes(parse_count(code.substr(2)), 1);
  }

  Type read_field_type(std::uint64_t offset, int depth) {
    const std::size_t first_swap = swapped.size();
    Type type = read_type(offset, depth);
    if (!accept(',')) return type;
    const std::vector<std::int64_t> shape = read_shape();
    for (std::size_t axis = shape.size(); axis-- > 0;) {
      const auto count = static_cast<std::uint64_t>(shape[axis]);
      if (type.size == 0 || count > max_type_size / type.size) fail();
      for (std::size_t index = 1, last_swap = swapped.size(); index < count; ++index)
        for (std::size_t swap = first_swap; swap < last_swap; ++swap)
          swapped.emplace_back(swapped[swap].first + index * type.size, std::uint64_t{swapped[swap].second});
      type = Type::array_of(std::move(type), count);
    }
    return type;
  }

  Type read_type(std::uint64_t offset, int depth) {
    if (!accept('[')) return read_scalar(offset);
    Type record{.kind = Type::Kind::Struct, .name = "a structured dtype"};
    read_items(']', [&] {
      expect('(');
      const std::string name = read_string();
      expect(',');
      if (depth > 32) fail();
      const Type type = read_field_type(offset + record.size, depth + 1);
      expect(')');
      // Padding has no name.
      if (!name.empty()) record.fields.push_back({name, type, record.size});
      record.size += type.size;
      if (type.size > max_type_size || record.size > max_type_size) fail();
    });
    return record;
  }

  std::string_view rest_;
  const std::string& path_;
};

std::string to_row_major(const HostArray& array) {
  std::string bytes(array.bytes.size(), '\0');
  const std::uint64_t size = array.element.size;
  for (std::uint64_t from = 0; from * size < bytes.size(); ++from) {
    std::uint64_t rest = from;
    std::uint64_t to = 0;
    for (const std::int64_t extent : array.shape) {
      to = to * extent + rest % extent;
      rest /= extent;
    }
    bytes.replace(to * size, size, array.bytes, from * size, size);
  }
  return bytes;
}

std::string spell_tuple(const std::vector<std::int64_t>& sizes) {
  return concat('(', join(sizes, ", "), sizes.size() == 1 ? ",)" : ")");
}

std::string spell_type(const Type& type) {
  if (!type.is(Type::Kind::Struct)) return concat("'<", type_code(type), '\'');
  std::vector<std::string> parts;
  std::uint64_t end = 0;
  const auto pad_to = [&](std::uint64_t offset) {
    if (offset > end) parts.push_back(concat("('', '|V", offset - end, "')"));
  };
  for (const Field& field : type.fields) {
    pad_to(field.offset);
    std::vector<std::int64_t> shape;
    const Type* element = &field.type;
    for (; element->is(Type::Kind::Array); element = element->element.get())
      shape.push_back(static_cast<std::int64_t>(element->count()));
    parts.push_back(
        concat("('", field.name, "', ", spell_type(*element), shape.empty() ? "" : ", " + spell_tuple(shape), ')'));
    end = field.offset + field.type.size;
  }
  pad_to(type.size);
  return concat('[', join(parts, ", "), ']');
}

} // namespace

HostArray read_npy(const std::string& path) {
  HostArray array{.bytes = read_file(path, std::numeric_limits<std::uint64_t>::max())};
  std::string& bytes = array.bytes;
  if (bytes.starts_with("PK"))
    throw Error(Location{path}, "this is an archive of arrays; save the one array with numpy.save");
  if (!bytes.starts_with(magic) || bytes.size() < 12) throw Error(Location{path}, "this is not a .npy file");
  const std::size_t start = bytes[magic.size()] == 1 ? 10 : 12;
  std::size_t length = 0;
  for (std::size_t at = start; at-- > 8;) length = length << 8 | static_cast<unsigned char>(bytes[at]);
  HeaderReader header(std::string_view(bytes).substr(start, length), path);
  header.read(array);
  bytes.erase(0, start + length);

  std::uint64_t expected = array.element.size;
  bool overflows = false;
  for (const std::int64_t extent : array.shape) overflows |= __builtin_mul_overflow(expected, extent, &expected);
  if (overflows || expected != bytes.size())
    throw Error(Location{path}, concat("this .npy file has ", plural(bytes.size(), "byte"),
                                       " of data, which does not fit its shape ", spell_tuple(array.shape)));
  for (const auto& [offset, size] : header.swapped)
    for (std::uint64_t at = offset; at < bytes.size(); at += array.element.size)
      std::reverse(&bytes[at], &bytes[at] + size);
  if (header.column_major) bytes = to_row_major(array);
  return array;
}

std::string encode_npy(const HostArray& array) {
  std::string header = concat("{'descr': ", spell_type(array.element),
                              ", 'fortran_order': False, 'shape': ", spell_tuple(array.shape), ", }");
  const std::size_t start = header.size() < 60000 ? 10 : 12;
  header.resize(align_up(start + header.size() + 1, 64) - start, ' ');
  header.back() = '\n';
  std::string bytes = concat(magic, static_cast<char>(start == 10 ? 1 : 2), '\0');
  for (std::size_t length = header.size(); bytes.size() < start; length >>= 8) bytes += static_cast<char>(length);
  return bytes + header + array.bytes;
}

} // namespace ferrule::cli
