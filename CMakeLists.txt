cmake_minimum_required(VERSION 3.25)
project(Ferrule VERSION 0.1.0 LANGUAGES C CXX)

option(FERRULE_COMPILER "Build the linker and the CPU device, which need LLVM. The runtime alone does not." ON)
option(FERRULE_STATIC_LLVM "Link LLVM and Clang statically, for a tool that runs where they are not installed" OFF)
option(FERRULE_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(FERRULE_BENCHMARKS "Build the benchmarks" OFF)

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
add_compile_definitions(FERRULE_VERSION="${PROJECT_VERSION}")

# The build tree has the layout of an installation, so the tool finds its parts the same way in both.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

# Makes a folder of this source tree appear as DESTINATION under the prefix.
function(ferrule_data folder destination)
  cmake_path(GET destination PARENT_PATH parent)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/${parent})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${folder} ${PROJECT_BINARY_DIR}/${destination} SYMBOLIC)
  install(DIRECTORY ${folder}/ DESTINATION ${destination} PATTERN __pycache__ EXCLUDE)
endfunction()

function(ferrule_library name)
  add_library(${name} STATIC ${ARGN})
  target_include_directories(${name} PUBLIC ${PROJECT_SOURCE_DIR})
endfunction()

# One GoogleTest program from the *_test.cpp files in this part's tests/ folder.
function(ferrule_tests name)
  if(FERRULE_TESTS)
    file(GLOB sources CONFIGURE_DEPENDS tests/*_test.cpp)
    add_executable(${name} ${sources})
    target_link_libraries(${name} PRIVATE ${ARGN} GTest::gmock GTest::gtest_main)
    # The suites named Linked... run the linker.
    add_test(NAME ${name} COMMAND ${name} --gtest_brief=1 --gtest_filter=$<IF:$<BOOL:${FERRULE_COMPILER}>,*,-Linked*>)
  endif()
endfunction()

find_package(Threads REQUIRED)
if(FERRULE_TESTS)
  find_package(GTest REQUIRED)
  enable_testing()
endif()

add_subdirectory(abi)
if(FERRULE_COMPILER)
  add_subdirectory(frontends)
  add_subdirectory(linker)
endif()
add_subdirectory(bindings)
if(FERRULE_BENCHMARKS)
  add_subdirectory(benchmarks)
endif()
