# What lets the unchanged tests run against a build under ASan and UBSan. An instrumented library works only in a
# program that has the sanitizers' runtime, so sanitizers/bin gets a Python and host compilers that supply it, and
# `sanitizers/run COMMAND` puts those on the PATH. LD_PRELOAD would also reach nvcc, Z3 and every other child process.
set(folder ${PROJECT_BINARY_DIR}/sanitizers)
set(executable FILE_PERMISSIONS OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
configure_file(run.in ${folder}/run @ONLY ${executable})

execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-runtime-dir
  OUTPUT_VARIABLE runtime_folder OUTPUT_STRIP_TRAILING_WHITESPACE)
find_library(FERRULE_ASAN_LIBRARY NAMES libclang_rt.asan.so libclang_rt.asan-${CMAKE_SYSTEM_PROCESSOR}.so
  HINTS ${runtime_folder} ${runtime_folder}/../linux REQUIRED)
foreach(name cc c++ gcc g++)
  find_program(FERRULE_HOST_${name} ${name} REQUIRED)
  set(compiler ${FERRULE_HOST_${name}})
  configure_file(compiler.in ${folder}/bin/${name} @ONLY ${executable})
endforeach()

if(FERRULE_PYTHON_EXTENSION)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Embed)
  add_executable(sanitized_python python.c)
  target_link_libraries(sanitized_python PRIVATE Python::Python)
  # It is linked as C++ because ASan wraps `throw`, and looks for the C++ library when the program starts.
  set_target_properties(sanitized_python PROPERTIES
    OUTPUT_NAME python RUNTIME_OUTPUT_DIRECTORY ${folder}/bin ENABLE_EXPORTS ON LINKER_LANGUAGE CXX)
  # These links make the folder a second entrance to the interpreter's virtual environment.
  cmake_path(GET Python_EXECUTABLE PARENT_PATH programs)
  foreach(name pyvenv.cfg lib triton cutile)
    file(CREATE_LINK ${programs}/../${name} ${folder}/${name} SYMBOLIC)
  endforeach()
  file(CREATE_LINK python ${folder}/bin/python3 SYMBOLIC)
endif()
