// ferrule._native. _native.pyi lists what it defines.
#include "abi/module_json.hpp"
#include "abi/support/text.hpp"
#include "bindings/python/native/signatures.hpp"
#include "bindings/python/native/tensor_factory.hpp"
#include "bindings/python/native/torch_operator.hpp"
#include "bindings/python/native/xla_handler.hpp"
#include "bindings/runtime/failures.hpp"

#include <pybind11/stl.h>

namespace ferrule::python {
namespace {

/// `kind` is a class of ferrule._errors.
void set_error(const char* kind, const Error& error) {
  const py::bytes cause(bare_message(error));
  const py::object message = cause.attr("decode")("utf-8", "backslashreplace");
  py::set_error(py::module_::import("ferrule._errors").attr(kind), message);
}

void translate(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(std::move(thrown));
  } catch (const KernelFault& error) {
    set_error("KernelFault", error);
  } catch (const EnvironmentError& error) {
    set_error("Error", error);
  } catch (const Error& error) {
    set_error("ContractError", error);
  }
}

/// The type's own slot, which spares a launch pybind11's dispatch.
template <class Callable> PyObject* call_directly(PyObject* self, PyObject* positional, PyObject* keywords) {
  try {
    // A cast would look the class up by its name.
    auto* callable = reinterpret_cast<py::detail::instance*>(self)->get_value_and_holder().value_ptr<Callable>();
    if (callable == nullptr) throw std::logic_error("this kernel was never initialised");
    return callable->call(positional, keywords).release().ptr();
  } catch (const Error&) {
    translate(std::current_exception());
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const py::builtin_exception& error) {
    error.set_error();
  } catch (const std::exception& error) {
    py::set_error(PyExc_RuntimeError, error.what());
  }
  return nullptr;
}

template <class Callable> py::class_<Callable> define_callable(py::module_& module, const char* name) {
  return {module, name,
          py::custom_type_setup([](PyHeapTypeObject* type) { type->ht_type.tp_call = call_directly<Callable>; })};
}

std::shared_ptr<LoadedModule> decode(std::string_view bytes, const std::string& name) {
  try {
    return std::make_shared<LoadedModule>(decode_module(bytes, name));
  } catch (const Error& error) {
    set_error("LinkError", error);
    throw py::error_already_set();
  }
}

std::vector<std::string> kernel_names(const LoadedModule& module) {
  std::vector<std::string> names;
  for (const Function& function : module.contents().functions)
    if (function.is_kernel()) names.push_back(function.name);
  return names;
}

Type make_struct(std::string name, const std::vector<std::tuple<std::string, Type, std::uint64_t>>& fields,
                 std::uint64_t size) {
  Type type{.kind = Type::Kind::Struct, .size = size, .name = std::move(name)};
  for (const auto& [field, field_type, offset] : fields) type.fields.push_back({field, field_type, offset});
  std::ranges::sort(type.fields, {}, &Field::offset);
  return type;
}

void define_arrays(py::module_& module) {
  py::enum_<Interface>(module, "Interface")
      .value("HOST", Interface::Host)
      .value("CUDA", Interface::Cuda)
      .value("BOTH", Interface::Both);
  py::class_<Type>(module, "Type")
      .def_static("scalar", [](std::string_view name) { return Type::of(scalar_named(name).value()); })
      .def_static("array", &Type::array_of)
      .def_static("struct", &make_struct);
  py::class_<ForeignArray>(module, "ForeignArray")
      .def(py::init<std::uint64_t, Type, std::vector<std::int64_t>, std::vector<std::int64_t>, bool, Interface,
                    std::optional<std::uintptr_t>, py::object>())
      .def(py::init<py::capsule, bool, std::uintptr_t, bool>());
}

void define_launches(py::module_& module) {
  py::class_<LoadedModule, std::shared_ptr<LoadedModule>>(module, "LoadedModule")
      .def(py::init(&decode))
      .def("kernel_names", &kernel_names)
      .def("encode", [](const LoadedModule& loaded) { return py::bytes(encode_module(loaded.contents())); })
      .def("to_json", [](const LoadedModule& loaded) { return py::bytes(to_json(loaded.contents())); });
  using Size = std::optional<std::int64_t>;
  define_callable<Launcher>(module, "Launcher")
      .def(py::init([](std::shared_ptr<LoadedModule> loaded, std::string_view name,
                       const std::optional<std::string>& device, std::optional<std::uintptr_t> stream, Size grid,
                       Size block, Size shared, std::optional<bool> checked) {
        return std::make_unique<Launcher>(std::move(loaded), name, device, stream,
                                          LaunchOptions{grid, block, shared, checked.value_or(false)});
      }))
      .def(py::init([](std::shared_ptr<LoadedModule> loaded, std::string_view name,
                       const std::vector<std::size_t>& bodies, std::vector<int> slots) {
        return std::make_unique<Launcher>(std::move(loaded), name, bodies, std::move(slots));
      }))
      .def("_contract", &Launcher::print_variants)
      .def("_slot", &Launcher::slot_named)
      .def("_bodies", &list_bodies)
      .def("_parameters", &list_parameters);
  module.def("synchronize", &synchronize);
  module.def("synchronize_stream", &synchronize_stream);
}

void define_frameworks(py::module_& module) {
  using Indices = std::vector<std::size_t>;
  define_callable<OperatorBackend>(module, "OperatorBackend")
      .def(py::init<py::object, std::vector<int>, Indices, Indices, py::object, py::object>());
  define_callable<TensorFactory>(module, "TensorFactory").def(py::init<py::object, bool>());
  define_callable<AutogradShortcut>(module, "AutogradShortcut").def(py::init<py::object, py::object, py::object>());
  py::enum_<Source>(module, "Source")
      .value("NONE", Source::None)
      .value("SIGNED", Source::Signed)
      .value("UNSIGNED", Source::Unsigned)
      .value("REAL", Source::Real)
      .value("OPERAND", Source::Operand)
      .value("RESULT", Source::Result)
      .value("SCALAR_OPERAND", Source::ScalarOperand);
  module.def("register_for_xla", &register_for_xla);
  module.def("xla_handler", &xla_handler);
}

} // namespace
} // namespace ferrule::python

PYBIND11_MODULE(_native, module) {
  pybind11::register_local_exception_translator(ferrule::python::translate);
  ferrule::python::define_arrays(module);
  ferrule::python::define_launches(module);
  ferrule::python::define_frameworks(module);
}
