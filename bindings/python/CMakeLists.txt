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

# pytest finds its plug-ins in the metadata of installed distributions. A wheel has that from pyproject.toml.
if(NOT SKBUILD)
  set(metadata lib/ferrule/python/ferrule-${PROJECT_VERSION}.dist-info)
  file(WRITE ${PROJECT_BINARY_DIR}/${metadata}/METADATA "Metadata-Version: 2.1\nName: ferrule\nVersion: ${PROJECT_VERSION}\n")
  file(WRITE ${PROJECT_BINARY_DIR}/${metadata}/entry_points.txt "[pytest11]\nferrule = ferrule.check.pytest_plugin\n")
  install(DIRECTORY ${PROJECT_BINARY_DIR}/${metadata}/ DESTINATION ${metadata})
endif()

if(FERRULE_PYTHON_EXTENSION)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
  execute_process(COMMAND ${Python_EXECUTABLE} -m pybind11 --cmakedir
    OUTPUT_VARIABLE pybind11_hint OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_package(pybind11 2.13 CONFIG REQUIRED HINTS ${pybind11_hint})

  # DLPack's maintainers publish its header in tvm-ffi. Debian's libdlpack-dev is older than the exchange API of 1.3.
  function(has_exchange_api result folder)
    file(STRINGS ${folder}/dlpack/dlpack.h lines REGEX dltensor_from_py_object_no_sync)
    if(NOT lines)
      set(${result} FALSE PARENT_SCOPE)
    endif()
  endfunction()
  execute_process(
    COMMAND ${Python_EXECUTABLE} -c "import importlib.util as u; print(*u.find_spec('tvm_ffi').submodule_search_locations)"
    OUTPUT_VARIABLE tvm_ffi OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  ferrule_header_library(dlpack dlpack/dlpack.h "PyPI's apache-tvm-ffi, which has DLPack 1.3 or newer"
    HINTS ${tvm_ffi} PATH_SUFFIXES include VALIDATOR has_exchange_api)

  ferrule_sources(sources native)
  Python_add_library(_native MODULE WITH_SOABI ${sources})
  target_link_libraries(_native PRIVATE ferrule_runtime headers::dlpack pybind11::headers ${CMAKE_DL_LIBS})
  # The run path is for the CPU device.
  set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${package}
    BUILD_RPATH $ORIGIN/../.. INSTALL_RPATH $ORIGIN/${to_compiler})
  install(TARGETS _native DESTINATION ${installed_package})
endif()
