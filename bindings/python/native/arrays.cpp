#include "bindings/python/native/arrays.hpp"

#include "abi/support/text.hpp"
#include "bindings/runtime/gpus.hpp"

namespace ferrule::python {
namespace {

/// A framework exports a chain of function tables, one for each major version of DLPack that it supports.
const DLPackExchangeAPI* open_exchange(const py::object& capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* header = capsule.cast<py::capsule>().get_pointer<const DLPackExchangeAPIHeader>();
  while (header != nullptr && header->version.major != DLPACK_MAJOR_VERSION) header = header->prev_api;
  const auto* table = reinterpret_cast<const DLPackExchangeAPI*>(header);
  return table != nullptr && table->dltensor_from_py_object_no_sync != nullptr ? table : nullptr;
}

[[noreturn]] void refuse_for_framework() {
  const py::error_already_set error;
  const std::string text = py::str(error.value());
  throw Unusable{"cannot be exported by its framework: " + text.substr(0, text.find('\n'))};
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
  residency = {.place = place,
               .stream = stream_at(stream.value_or(0)),
               .is_current = stream.has_value(),
               .is_unified = memory.unified_gpu.has_value(),
               .is_host_accessible = memory.is_host_accessible,
               .is_host_array = interface == Interface::Both};
}

ForeignArray::ForeignArray(py::capsule capsule, bool is_writable, std::uintptr_t stream, bool is_current) {
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned") != 0) {
    const auto& versioned = *capsule.get_pointer<const DLManagedTensorVersioned>();
    if (versioned.version.major != DLPACK_MAJOR_VERSION)
      throw Unusable{concat("comes as DLPack ", versioned.version.major, ", and not 1")};
    argument = to_argument(versioned.dl_tensor);
    argument.is_writable =
        is_writable && (versioned.flags & (DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED)) == 0;
  } else if (PyCapsule_IsValid(capsule.ptr(), "dltensor") != 0) {
    argument = to_argument(capsule.get_pointer<const DLManagedTensor>()->dl_tensor);
    argument.is_writable = is_writable;
  } else {
    throw Unusable{"gives a capsule that is not DLPack's"};
  }
  if (argument.place != on_host) residency = {argument.place, stream_at(stream), is_current};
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
                         arrays.attr("is_tensor")(type).cast<bool>(), arrays.attr("is_plain_tensor")(type).cast<bool>(),
                         arrays.attr("is_cupy_array")(type).cast<bool>()};
  const auto forgotten = known.size() == capacity ? std::exchange(known, {}) : std::decay_t<decltype(known)>();
  known.emplace_back(py::reinterpret_borrow<py::object>(type), found);
  return found;
}

void Borrower::borrow(const DLPackExchangeAPI& exchange, py::handle value, Argument& argument, Residency& residency) {
  DLTensor tensor;
  if (exchange.dltensor_from_py_object_no_sync(value.ptr(), &tensor) != 0) refuse_for_framework();
  argument = to_argument(tensor);
  if (argument.place == on_host) return;
  if (last_asked_ != &exchange || last_residency_.place != argument.place) {
    void* stream = nullptr;
    if (exchange.current_work_stream(kDLCUDA, argument.place, &stream) != 0) refuse_for_framework();
    last_asked_ = &exchange;
    last_residency_ = {argument.place, stream_at(address_of(stream)), true};
  }
  residency = last_residency_;
}

} // namespace ferrule::python
