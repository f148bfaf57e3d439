# In a wheel, the prefix is the package's own folder.
set(package lib/ferrule/python/ferrule)
if(SKBUILD)
  set(installed_package .)
  set(to_compiler lib/ferrule)
else()
  set(installed_package ${package})
  set(to_compiler ../..)
endif()
ferrule_data(ferrule ${package} ${installed_package})

if(FERRULE_PYTHON_EXTENSION)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  execute_process(COMMAND ${Python_EXECUTABLE} -m pybind11 --cmakedir
    OUTPUT_VARIABLE pybind11_hint OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(pybind11 2.13 CONFIG REQUIRED HINTS ${pybind11_hint})
  Python_add_library(_native MODULE WITH_SOABI
    native/arrays.cpp native/extension.cpp native/launcher.cpp native/loans.cpp native/operand.cpp
    native/tensors.cpp)
  target_link_libraries(_native PRIVATE ferrule_runtime pybind11::headers ${CMAKE_DL_LIBS})
  # The run path is for the CPU device.
  set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${package}
    BUILD_RPATH $ORIGIN/../.. INSTALL_RPATH $ORIGIN/${to_compiler})
  install(TARGETS _native DESTINATION ${installed_package})
endif()
