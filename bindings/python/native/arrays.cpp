#include "bindings/python/native/arrays.hpp"

#include "abi/support/text.hpp"
#include "bindings/runtime/gpus.hpp"

namespace ferrule::python {
namespace {

using dlpack::Code;
using dlpack::DeviceKind;

struct Element {
  Code code;
  std::uint8_t bits;
  Scalar scalar;
};

/// The common ones first.
constexpr auto elements = std::to_array<Element>({{Code::Float, 32, Scalar::F32},
                                                  {Code::BFloat, 16, Scalar::BF16},
                                                  {Code::Float, 16, Scalar::F16},
                                                  {Code::Int, 32, Scalar::I32},
                                                  {Code::Int, 64, Scalar::I64},
                                                  {Code::Float, 64, Scalar::F64},
                                                  {Code::Bool, 8, Scalar::Bool},
                                                  {Code::Int, 8, Scalar::I8},
                                                  {Code::Int, 16, Scalar::I16},
                                                  {Code::Unsigned, 8, Scalar::U8},
                                                  {Code::Unsigned, 16, Scalar::U16},
                                                  {Code::Unsigned, 32, Scalar::U32},
                                                  {Code::Unsigned, 64, Scalar::U64},
                                                  {Code::E4M3, 8, Scalar::F8E4M3},
                                                  {Code::E5M2, 8, Scalar::F8E5M2}});

Type complex_of(Scalar part) {
  return Type::lay_out(concat("complex", 16 * info(part).size), {{"real", Type::of(part)}, {"imag", Type::of(part)}});
}

const Type& element_of(const dlpack::Tensor& tensor) {
  for (const Element& element : elements)
    if (element.code == tensor.code && element.bits == tensor.bits && tensor.lanes == 1)
      return scalar_type(element.scalar);
  static const auto& complex = *new std::array{complex_of(Scalar::F32), complex_of(Scalar::F64)};
  for (const Type& type : complex)
    if (tensor.code == Code::Complex && tensor.bits == 8 * type.size && tensor.lanes == 1) return type;
  throw Unusable{concat("holds elements that no contract can name, of DLPack type ", static_cast<int>(tensor.code),
                        " with ", tensor.bits * tensor.lanes, " bits")};
}

Argument to_argument(const dlpack::Tensor& tensor) {
  const DeviceKind kind = tensor.device_kind;
  const bool is_on_gpu = kind == DeviceKind::Cuda || kind == DeviceKind::Managed;
  if (!is_on_gpu && kind != DeviceKind::Cpu && kind != DeviceKind::Pinned)
    throw Unusable{
        concat("must be in host memory or on a CUDA device, but is on DLPack device ", static_cast<int>(kind))};
  Argument argument =
      Argument::array(is_on_gpu ? tensor.ordinal : on_host, address_of(tensor.data) + tensor.byte_offset,
                      element_of(tensor), {tensor.shape, static_cast<std::size_t>(tensor.rank)});
  argument.strides = tensor.strides;
  return argument;
}

const dlpack::Exchange* open_exchange(const py::object& capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* table = capsule.cast<py::capsule>().get_pointer<const dlpack::Exchange>();
  while (table != nullptr && table->major != dlpack::major_version) table = table->older;
  return table != nullptr && table->borrow != nullptr ? table : nullptr;
}

[[noreturn]] void refuse_for_framework() {
  const py::error_already_set error;
  const std::string text = py::str(error.value());
  throw Unusable{"cannot be lent by its framework: " + text.substr(0, text.find('\n'))};
}

} // namespace

ForeignArray::ForeignArray(std::uint64_t address, Type element, std::vector<std::int64_t> shape,
                           std::vector<std::int64_t> strides, bool is_writable, Interface interface,
                           std::optional<std::uintptr_t> stream, py::object owner)
    : element_(std::move(element)), shape_(std::move(shape)), strides_(std::move(strides)), owner_(std::move(owner)) {
  argument = Argument::array(interface == Interface::Cuda ? unknown_place : on_host, address, element_, shape_);
  argument.is_writable = is_writable;
  if (!strides_.empty()) argument.strides = strides_.data();
  if (interface == Interface::Host || address == 0) return;
  // The CUDA array interface does not say which GPU.
  const Allocation memory = find_allocation(address);
  const Place place = memory.unified_gpu.value_or(memory.place);
  // What NumPy computes from a managed array has its class, but ordinary memory.
  if (place == on_host && interface == Interface::Both) return;
  if (place == on_host) throw Unusable{"has a CUDA array interface, but its memory is on no GPU, and is not pinned"};
  argument.place = unknown_place;
  // Numba names no stream for an array whose work goes to the default one.
  home = {.place = place,
          .stream = stream_at(stream.value_or(0)),
          .is_current = stream.has_value(),
          .is_unified = memory.unified_gpu.has_value(),
          .is_host_accessible = memory.is_host_accessible,
          .is_host_array = interface == Interface::Both};
}

ForeignArray::ForeignArray(py::capsule capsule, bool is_writable, std::uintptr_t stream, bool is_current) {
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned") != 0) {
    const auto& versioned = *capsule.get_pointer<const dlpack::VersionedTensor>();
    if (versioned.major != dlpack::major_version)
      throw Unusable{concat("comes as DLPack ", versioned.major, ", and not 1")};
    argument = to_argument(versioned.tensor);
    argument.is_writable = is_writable && (versioned.flags & (dlpack::read_only_flag | dlpack::copied_flag)) == 0;
  } else if (PyCapsule_IsValid(capsule.ptr(), "dltensor") != 0) {
    argument = to_argument(*capsule.get_pointer<const dlpack::Tensor>());
    argument.is_writable = is_writable;
  } else {
    throw Unusable{"gives a capsule that is not DLPack's"};
  }
  if (argument.place != on_host) home = {argument.place, stream_at(stream), is_current};
  owner_ = std::move(capsule);
}

ArrayClass classify(py::handle value) {
  // It holds a reference to each type, so that no other can take its address.
  static auto& known = *new std::vector<std::pair<py::object, ArrayClass>>();
  constexpr std::size_t capacity = 32;
  const py::handle type = py::type::handle_of(value);
  for (const auto& [other, found] : known)
    if (other.is(type)) return found;
  const py::module_ arrays = py::module_::import("ferrule._arrays");
  const ArrayClass found{open_exchange(arrays.attr("exchange_table")(type)),
                         arrays.attr("is_tensor")(type).cast<bool>(),
                         arrays.attr("is_plain_tensor")(type).cast<bool>()};
  const auto forgotten = known.size() == capacity ? std::exchange(known, {}) : std::decay_t<decltype(known)>();
  known.emplace_back(py::reinterpret_borrow<py::object>(type), found);
  return found;
}

void Borrower::borrow(const dlpack::Exchange& exchange, py::handle value, Argument& argument, Home& home) {
  dlpack::Tensor tensor;
  if (exchange.borrow(value.ptr(), &tensor) != 0) refuse_for_framework();
  argument = to_argument(tensor);
  if (argument.place == on_host) return;
  if (last_asked_ != &exchange || last_home_.place != argument.place) {
    void* stream = nullptr;
    if (exchange.current_stream(DeviceKind::Cuda, argument.place, &stream) != 0) refuse_for_framework();
    last_asked_ = &exchange;
    last_home_ = {argument.place, stream_at(address_of(stream)), true};
  }
  home = last_home_;
}

} // namespace ferrule::python
