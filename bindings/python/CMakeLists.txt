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

  ferrule_sources(sources native)
  Python_add_library(_native MODULE WITH_SOABI ${sources})
  target_link_libraries(_native PRIVATE ferrule_dlpack pybind11::headers ${CMAKE_DL_LIBS})
  # The run path is for the CPU device.
  set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${package}
    BUILD_RPATH $ORIGIN/../.. INSTALL_RPATH $ORIGIN/${to_compiler})
  install(TARGETS _native DESTINATION ${installed_package})
endif()
