// A cubin is an ELF file. NVIDIA documents neither of the sections that matter here, which cuobjdump -elf prints:
//
//   .nv.info.NAME   a kernel's attributes: a format, a code, and then two bytes of value, or of the value's length
//   .nv.prototype   pairs of a symbol and a string, such as "#ilb24": it returns 32 bits, and takes 64 and 24 bytes
#include "frontends/binary/cubin.hpp"

#include "abi/fault.hpp"
#include "abi/support/text.hpp"
#include "frontends/binary/bytes.hpp"
#include "frontends/ir/failure_query.hpp"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Object/ELF.h>

#include <set>

namespace ferrule::binary {
namespace {

namespace elf = llvm::ELF;
using File = llvm::object::ELF64LEFile;

// In a symbol's st_other.
constexpr unsigned kernel_bit = 0x10;
constexpr unsigned space_bits = 0xe0;
constexpr unsigned global_space = 0x20;
constexpr unsigned constant_space = 0x80;

// Codes of attributes.
constexpr std::uint8_t small_parameter = 0x17;
constexpr std::uint8_t large_parameter = 0x45;
constexpr std::uint8_t parameter_bytes = 0x19;
constexpr auto limit_names = std::to_array<std::pair<std::uint8_t, const char*>>(
    {{0x05, "nvvm.maxntid"}, {0x10, "nvvm.reqntid"}, {0x3d, "nvvm.cluster_dim"}});
/// In .nv.info, with a symbol and a size: its own frame, and its deepest chain of calls.
constexpr std::uint8_t frame_bytes = 0x11;
constexpr std::uint8_t stack_bytes = 0x12;
/// In .nv.compat: the code is for one chip alone, as sm_90a is.
constexpr std::uint8_t for_one_chip = 0x09;

std::vector<std::pair<std::uint8_t, Bytes>> attributes_in(Bytes section) {
  constexpr std::uint8_t has_length = 4;
  std::vector<std::pair<std::uint8_t, Bytes>> attributes;
  while (section.size() != 0) {
    const bool is_long = section.at<std::uint8_t>(0) == has_length;
    const Bytes value = is_long ? section.part(4, section.at<std::uint16_t>(2)) : section.part(2, 2);
    attributes.emplace_back(section.at<std::uint8_t>(1), value);
    section = section.from(is_long ? 4 + value.size() : 4);
  }
  return attributes;
}

/// An aggregate's alignment is not stated.
Type of_size(std::uint64_t size, bool may_be_scalar) {
  return may_be_scalar && integer_scalar(size, true) ? Type::slot(size) : Type::bytes(size, llvm::MinAlign(size, 8));
}

std::optional<Type> take_type(llvm::StringRef& letters) {
  static const std::map<char, Type> scalars = {
      {'v', Type()},        {'b', Type::slot(1)},         {'h', Type::slot(2)},        {'i', Type::slot(4)},
      {'l', Type::slot(8)}, {'f', Type::of(Scalar::F32)}, {'d', Type::of(Scalar::F64)}};
  const auto scalar = letters.empty() ? scalars.end() : scalars.find(letters.front());
  if (scalar == scalars.end()) return std::nullopt;
  letters = letters.drop_front();
  std::uint64_t size = 0;
  if (scalar->first != 'b' || letters.consumeInteger(10, size)) return scalar->second;
  return size != 0 && size <= max_type_size ? std::optional(of_size(size, false)) : std::nullopt;
}

std::optional<Signature> parse_prototype(llvm::StringRef letters) {
  letters = letters.split('|').first;
  const auto result = letters.consume_front("#") ? take_type(letters) : std::nullopt;
  if (!result) return std::nullopt;
  Signature signature{.result = *result};
  while (!letters.empty()) {
    const auto type = take_type(letters);
    if (!type || type->size == 0) return std::nullopt;
    signature.parameters.push_back({"", *type});
  }
  return signature;
}

/// The others are the business of NVIDIA's linker, and so are the weak copies that compiled safe code carries.
bool is_users_name(llvm::StringRef name) {
  return !name.empty() && !name.starts_with("__cuda_") && name != llvm::StringRef(fault_function) &&
         name != llvm::StringRef(fault_variable) && name != failure_query &&
         llvm::all_of(name, [](char letter) { return llvm::isAlnum(letter) || letter == '_' || letter == '$'; });
}

class Parser {
public:
  Parser(llvm::StringRef bytes, const std::string& path)
      : path_(path), bytes_(bytes, path), file_(take(File::create(bytes))) {}

  Cubin run() {
    const auto& header = file_.getHeader();
    if (header.e_machine != elf::EM_CUDA || header.getFileClass() != elf::ELFCLASS64)
      throw Error(Location{path_}, "this is an ELF file, but not one of 64-bit code for a GPU");
    for (const auto& segment : take(file_.program_headers())) bytes_.part(segment.p_offset, segment.p_filesz);
    const File::Elf_Shdr* symbols = nullptr;
    for (const auto& section : take(file_.sections())) {
      if (section.sh_type == elf::SHT_SYMTAB) symbols = &section;
      if (has_contents(section))
        sections_.emplace(take(file_.getSectionName(section)), bytes_.part(section.sh_offset, section.sh_size));
    }
    if (symbols == nullptr) bytes_.fail("it has no symbols");
    cubin_.architecture = architecture();
    cubin_.is_relocatable = header.e_type == elf::ET_REL;
    const llvm::StringRef strings = take(file_.getStringTableForSymtab(*symbols));
    for (Bytes pairs = section(".nv.prototype"); pairs.size() != 0; pairs = pairs.from(8))
      prototypes_[pairs.at<std::uint32_t>(0)] = strings.substr(pairs.at<std::uint32_t>(4)).split('\0').first;
    for (const auto& [index, symbol] : llvm::enumerate(take(file_.symbols(symbols))))
      add_symbol(symbol, take(symbol.getName(strings)), index);
    return std::move(cubin_);
  }

  std::map<std::string, std::uint64_t> stack_sizes() const {
    const File::Elf_Shdr* symbols = nullptr;
    Bytes info = bytes_.part(0, 0);
    for (const auto& section : take(file_.sections())) {
      if (section.sh_type == elf::SHT_SYMTAB) symbols = &section;
      if (take(file_.getSectionName(section)) == ".nv.info") info = bytes_.part(section.sh_offset, section.sh_size);
    }
    if (symbols == nullptr) bytes_.fail("it has no symbols");
    const llvm::StringRef strings = take(file_.getStringTableForSymtab(*symbols));
    std::map<std::string, std::uint64_t> sizes;
    for (const auto& [code, value] : attributes_in(info)) {
      // A recursion has no known depth.
      if ((code != frame_bytes && code != stack_bytes) || value.at<std::int32_t>(4) == -1) continue;
      const File::Elf_Sym* symbol = take(file_.getSymbol(symbols, value.at<std::uint32_t>(0)));
      std::uint64_t& size = sizes[take(symbol->getName(strings)).str()];
      size = std::max<std::uint64_t>(size, value.at<std::uint32_t>(4));
    }
    return sizes;
  }

private:
  template <class Value> Value take(llvm::Expected<Value> value) const {
    if (!value) bytes_.fail(quote(llvm::toString(value.takeError())));
    return std::move(*value);
  }

  /// A relocatable cubin has section types of its own for global, local, shared and reserved shared memory.
  static bool has_contents(const File::Elf_Shdr& section) {
    return section.sh_type != elf::SHT_NOBITS &&
           !llvm::is_contained({0x7U, 0x9U, 0xaU, 0x15U}, section.sh_type - elf::SHT_LOPROC);
  }

  Bytes section(const std::string& name) const {
    const auto found = sections_.find(name);
    return found == sections_.end() ? bytes_.part(0, 0) : found->second;
  }

  Architecture architecture() const {
    const unsigned flags = file_.getHeader().e_flags;
    const bool is_old = file_.getHeader().e_ident[elf::EI_ABIVERSION] < elf::ELFABIVERSION_CUDA_V2;
    bool is_specific = (flags & (is_old ? elf::EF_CUDA_ACCELERATORS_V1 : elf::EF_CUDA_ACCELERATORS)) != 0;
    for (const auto& [code, value] : attributes_in(section(".nv.compat")))
      is_specific |= code == for_one_chip && value.at<std::uint8_t>(0) != 0;
    const int number = static_cast<int>((is_old ? flags : flags >> elf::EF_CUDA_SM_OFFSET) & elf::EF_CUDA_SM);
    if (number < 10) bytes_.fail("it names no architecture");
    return {number, is_specific && number >= 90 ? 'a' : '\0'};
  }

  void add_symbol(const File::Elf_Sym& symbol, llvm::StringRef text, std::size_t index) {
    const Name name{text.str(), symbol.isDefined(), symbol.getBinding() == elf::STB_WEAK};
    const bool is_function = symbol.getType() == elf::STT_FUNC;
    const bool is_kernel = is_function && name.is_defined && (symbol.st_other & kernel_bit) != 0;
    const bool is_linked = cubin_.is_relocatable && symbol.isExternal() && (name.is_defined || !name.is_weak);
    if (!(is_kernel || is_linked) || !is_users_name(text)) return;
    if (!names_.insert(name.symbol).second) bytes_.fail(concat("it has two symbols named ", quote(text)));
    const unsigned space = symbol.st_other & space_bits;
    if (is_kernel) {
      cubin_.functions.push_back(read_kernel(name));
    } else if (is_function) {
      const auto signature = parse_prototype(prototypes_[index]);
      if (!signature) throw Error(Location{path_}, concat("cannot read the prototype of ", quote(text)));
      cubin_.functions.push_back({name, false, *signature});
    } else if (space == global_space || space == constant_space) {
      if (symbol.st_size >> 48 != 0) bytes_.fail(concat(quote(text), " is larger than any memory"));
      cubin_.variables.push_back({name, space == constant_space, symbol.st_size});
    }
  }

  Function read_kernel(const Name& name) const {
    const Bytes info = section(".nv.info." + name.symbol);
    Function kernel{name, true};
    std::map<std::uint16_t, std::pair<std::uint64_t, Type>> parameters;
    std::uint64_t total = 0;
    for (const auto& [code, value] : attributes_in(info)) {
      if (code == parameter_bytes) total = value.at<std::uint16_t>(0);
      if (code == small_parameter || code == large_parameter) {
        const auto bits = value.at<std::uint32_t>(8);
        const std::uint64_t size = code == small_parameter ? bits >> 18 : bits & 0xffff;
        // Only PTX's `.ptr`, which nvcc leaves out, gives a parameter a state space.
        const bool has_space = (bits >> (code == small_parameter ? 8 : 24) & 0xf) != 0;
        parameters[value.at<std::uint16_t>(4)] = {value.at<std::uint16_t>(6),
                                                  has_space && size == 8 ? Type::pointer_to({}) : of_size(size, true)};
      }
      for (const auto& [limit, attribute] : limit_names)
        if (code == limit)
          kernel.limits[attribute] =
              concat(value.at<std::uint32_t>(0), ',', value.at<std::uint32_t>(4), ',', value.at<std::uint32_t>(8));
    }
    // Tile IR's compiler adds code for the host. With it the driver shapes the launch, which must ask for one thread.
    if (sections_.contains(".nv.host") && kernel.limits.contains("nvvm.reqntid"))
      kernel.limits = {{"nvvm.reqntid", "1"}};
    bool is_whole = info.size() != 0 && parameters.empty() == (total == 0);
    for (const auto& [ordinal, parameter] : parameters) {
      const auto& [offset, type] = parameter;
      is_whole &= ordinal == kernel.offsets.size() && type.size != 0 && offset + type.size <= total;
      kernel.offsets.push_back(offset);
      kernel.signature.parameters.push_back({"", type});
    }
    if (!is_whole) bytes_.fail(concat("it does not list the parameters of ", quote(name.symbol)));
    return kernel;
  }

  const std::string& path_;
  Bytes bytes_;
  File file_;
  Cubin cubin_;
  std::map<std::string, Bytes> sections_;
  std::map<std::size_t, llvm::StringRef> prototypes_;
  std::set<std::string> names_;
};

} // namespace

std::uint64_t missing_bytes(llvm::StringRef bytes) {
  elf::Elf64_Ehdr header{};
  bytes.take_front(sizeof(header)).str().copy(reinterpret_cast<char*>(&header), sizeof(header));
  const std::uint64_t end = std::max({std::uint64_t{sizeof(header)}, std::uint64_t{bytes.size()},
                                      header.e_shoff + std::uint64_t{header.e_shnum} * header.e_shentsize,
                                      header.e_phoff + std::uint64_t{header.e_phnum} * header.e_phentsize});
  return end - bytes.size();
}

std::map<std::string, std::uint64_t> read_stack_sizes(llvm::StringRef bytes, const std::string& path) {
  return Parser(bytes, path).stack_sizes();
}

Cubin parse_cubin(llvm::StringRef bytes, const std::string& path) {
  if (bytes.starts_with("\x7fTileIR"))
    throw Error(Location{path}, "this is Tile IR bytecode, not a cubin; compile it with tileiras");
  if (!bytes.starts_with(elf::ElfMagic)) throw Error(Location{path}, "this is not a cubin");
  return Parser(bytes, path).run();
}

} // namespace ferrule::binary
