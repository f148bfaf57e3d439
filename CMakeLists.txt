cmake_minimum_required(VERSION 3.25)
project(Ferrule VERSION 0.1.0 LANGUAGES C CXX)

option(FERRULE_COMPILER "Build the linker and the CPU device, which need LLVM. The runtime alone does not." ON)
option(FERRULE_STATIC_LLVM "Link LLVM and Clang statically, for a tool that runs where they are not installed" OFF)
option(FERRULE_PYTHON_EXTENSION "Build the extension through which Python launches kernels, which needs pybind11" OFF)
option(FERRULE_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(FERRULE_BENCHMARKS "Build the benchmarks" OFF)
option(FERRULE_FUZZERS "Build nothing but the fuzzers, with Clang's libFuzzer, ASan and UBSan" OFF)
set(FERRULE_FUZZ_SECONDS 60 CACHE STRING "How long the target 'fuzz' runs each fuzzer")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers)
# With a time stamp in a precompiled header, ccache could not serve what uses it.
add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,Clang>:SHELL:-Xclang -fno-pch-timestamp>")
add_compile_definitions(FERRULE_VERSION="${PROJECT_VERSION}")

# The build tree has the layout of an installation, so the tool finds its parts the same way in both.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

# Makes a folder's files appear in DESTINATION under the prefix. In the build tree they are links, so an edit needs no
# rebuild. A third argument is another place to install them in.
function(ferrule_data folder destination)
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/${folder} ${folder}/*)
  list(FILTER files EXCLUDE REGEX __pycache__)
  foreach(file IN LISTS files)
    cmake_path(GET file PARENT_PATH parent)
    file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${destination}/${parent})
    file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/${file} ${PROJECT_BINARY_DIR}/${destination}/${file} SYMBOLIC)
  endforeach()
  if(ARGN)
    set(destination ${ARGN})
  endif()
  install(DIRECTORY ${folder}/ DESTINATION ${destination} PATTERN __pycache__ EXCLUDE)
endfunction()

# Sets VARIABLE to the .cpp files in these folders.
function(ferrule_sources variable)
  list(TRANSFORM ARGN APPEND /*.cpp OUTPUT_VARIABLE patterns)
  file(GLOB sources CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${patterns})
  set(${variable} ${sources} PARENT_SCOPE)
endfunction()

function(ferrule_library name)
  add_library(${name} STATIC ${ARGN})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
endfunction()

# Makes the target headers::NAME for the header-only library that has HEADER, and that PACKAGE installs. It needs no
# package file, so a copy of the headers in the include/ folder of a CMAKE_PREFIX_PATH will do. Further arguments go to
# find_path.
function(ferrule_header_library name header package)
  string(TOUPPER FERRULE_${name}_INCLUDE_DIR folder)
  find_path(${folder} ${header} ${ARGN} DOC "The folder that has ${header}")
  if(NOT ${folder})
    message(FATAL_ERROR "Ferrule needs <${header}>: install ${package}, or set ${folder} to the folder that has it")
  endif()
  add_library(headers::${name} INTERFACE IMPORTED GLOBAL)
  target_include_directories(headers::${name} INTERFACE ${${folder}})
endfunction()

# One GoogleTest program from the *_test.cpp files in this part's tests/ folder.
function(ferrule_tests name)
  if(FERRULE_TESTS AND NOT FERRULE_FUZZERS)
    file(GLOB sources CONFIGURE_DEPENDS tests/*_test.cpp)
    add_executable(${name} ${sources})
    target_link_libraries(${name} PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
    # The suites named Linked... run the linker.
    add_test(NAME ${name} COMMAND ${name} --gtest_brief=1 --gtest_filter=$<IF:$<BOOL:${FERRULE_COMPILER}>,*,-Linked*>)
  endif()
endfunction()

# NAME_fuzzer.cpp, whose inputs have up to MAX_SIZE bytes and start from the files that the remaining patterns match.
# In an ordinary build it is a test that replays those.
function(ferrule_fuzzer name library dictionary max_size)
  file(GLOB_RECURSE seeds CONFIGURE_DEPENDS ${ARGN})
  add_executable(${name}_fuzzer ${name}_fuzzer.cpp)
  if(NOT FERRULE_FUZZERS)
    target_link_libraries(${name}_fuzzer PRIVATE replay ${library})
    add_test(NAME ${name}_seeds COMMAND ${name}_fuzzer ${seeds})
    return()
  endif()
  target_link_libraries(${name}_fuzzer PRIVATE ${library} -fsanitize=fuzzer)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/corpus/${name})
  list(JOIN seeds , seeds)
  add_custom_target(fuzz_${name} USES_TERMINAL VERBATIM WORKING_DIRECTORY ${PROJECT_BINARY_DIR}
    COMMAND ${name}_fuzzer corpus/${name} -seed_inputs=${seeds} -dict=${CMAKE_CURRENT_SOURCE_DIR}/${dictionary}
      -max_len=${max_size} -max_total_time=${FERRULE_FUZZ_SECONDS} -timeout=60 -rss_limit_mb=4096
      -artifact_prefix=${name}- -print_final_stats=1)
  add_dependencies(fuzz fuzz_${name})
endfunction()

find_package(Threads REQUIRED)
if(FERRULE_FUZZERS)
  add_compile_options(-O1 -gline-tables-only -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all)
  add_compile_definitions(_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=address,undefined)
  add_custom_target(fuzz)
  foreach(part abi abi/tests frontends/tests)
    add_subdirectory(${part})
  endforeach()
  return()
endif()
if(FERRULE_TESTS)
  find_package(GTest REQUIRED)
  enable_testing()
endif()

add_subdirectory(abi)
if(FERRULE_COMPILER)
  add_subdirectory(frontends)
  add_subdirectory(linker)
  add_subdirectory(conformance)
endif()
add_subdirectory(bindings)
if(FERRULE_TESTS)
  add_subdirectory(abi/tests)
  if(FERRULE_COMPILER)
    add_subdirectory(frontends/tests)
  endif()
endif()
if(FERRULE_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()
