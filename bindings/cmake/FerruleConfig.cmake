# find_package(Ferrule) gives the targets Ferrule::runtime, Ferrule::shared_runtime and Ferrule::ferrule, and the
# function ferrule_add_module(). docs/cpp.md is the guide.
if(CMAKE_VERSION VERSION_LESS 3.21)
  set(Ferrule_FOUND FALSE)
  set(Ferrule_NOT_FOUND_MESSAGE "Ferrule needs CMake 3.21 or newer")
  return()
endif()
cmake_policy(PUSH)
cmake_policy(VERSION 3.21)

if(NOT TARGET Ferrule::runtime)
  get_filename_component(_ferrule_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_executable(Ferrule::ferrule IMPORTED GLOBAL)
  set_target_properties(Ferrule::ferrule PROPERTIES IMPORTED_LOCATION "${_ferrule_prefix}/bin/ferrule")

  add_library(Ferrule::runtime STATIC IMPORTED GLOBAL)
  set_target_properties(Ferrule::runtime PROPERTIES
    IMPORTED_LOCATION "${_ferrule_prefix}/lib/libferrule.a"
    INTERFACE_INCLUDE_DIRECTORIES "${_ferrule_prefix}/include"
    INTERFACE_LINK_LIBRARIES "stdc++;m;dl;pthread"
    # Only for the CPU device, which is loaded from there when it is first used.
    INTERFACE_LINK_OPTIONS "$<HOST_LINK:LINKER:-rpath,${_ferrule_prefix}/lib/ferrule>")

  add_library(Ferrule::shared_runtime SHARED IMPORTED GLOBAL)
  set_target_properties(Ferrule::shared_runtime PROPERTIES
    IMPORTED_LOCATION "${_ferrule_prefix}/lib/libferrule.so"
    IMPORTED_SONAME libferrule.so
    INTERFACE_INCLUDE_DIRECTORIES "${_ferrule_prefix}/include")
  unset(_ferrule_prefix)
endif()

# ferrule_add_module(NAME INPUT... [STRICT] [GUARD | NO_GUARD] [SHARED_RUNTIME] [ARCHITECTURES sm_80...]
#                    [INCLUDE_DIRECTORIES DIR...] [DEFINITIONS NAME=VALUE...] [NVCC_FLAGS FLAG...])
#
# Makes NAME a static library that holds the module, and whose users can include NAME.hpp.
function(ferrule_add_module name)
  cmake_parse_arguments(PARSE_ARGV 1 given "STRICT;GUARD;NO_GUARD;SHARED_RUNTIME" ""
    "SOURCES;ARCHITECTURES;INCLUDE_DIRECTORIES;DEFINITIONS;NVCC_FLAGS")
  set(inputs "")
  foreach(input IN LISTS given_UNPARSED_ARGUMENTS given_SOURCES)
    cmake_path(ABSOLUTE_PATH input NORMALIZE)
    list(APPEND inputs "${input}")
  endforeach()
  if(inputs STREQUAL "")
    message(FATAL_ERROR "ferrule_add_module(${name}) is given no input")
  endif()

  list(TRANSFORM given_ARCHITECTURES PREPEND --arch= OUTPUT_VARIABLE flags)
  foreach(folder IN LISTS given_INCLUDE_DIRECTORIES)
    if(NOT folder MATCHES "^\\$<")
      cmake_path(ABSOLUTE_PATH folder NORMALIZE)
    endif()
    list(APPEND flags "$<$<BOOL:${folder}>:-I$<JOIN:${folder},$<SEMICOLON>-I>>")
  endforeach()
  foreach(definition IN LISTS given_DEFINITIONS)
    # A generator expression may come to nothing, or to several.
    if(definition MATCHES "^\\$<")
      list(APPEND flags "$<$<BOOL:${definition}>:-D$<JOIN:${definition},$<SEMICOLON>-D>>")
    else()
      list(APPEND flags "-D${definition}")
    endif()
  endforeach()
  list(APPEND flags ${given_NVCC_FLAGS})
  if(given_GUARD)
    list(APPEND flags --guard)
  endif()
  if(given_NO_GUARD)
    list(APPEND flags --no-guard)
  endif()
  if(given_STRICT)
    list(APPEND flags --strict)
  endif()
  set(environment "")
  if(FERRULE_PYTHON)
    set(environment "${CMAKE_COMMAND}" -E env "FERRULE_PYTHON=${FERRULE_PYTHON}")
  endif()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${name}.ferrule")
  set(stem "${folder}/${name}")
  file(MAKE_DIRECTORY "${folder}")
  add_custom_command(
    OUTPUT "${stem}.fer" "${stem}.o" "${stem}.hpp"
    COMMAND ${environment} "$<TARGET_FILE:Ferrule::ferrule>" link ${inputs} ${flags} -o "${stem}.fer"
      --object "${stem}.o" --header "${stem}.hpp" --depfile "${stem}.d"
    DEPENDS ${inputs} "$<TARGET_FILE:Ferrule::ferrule>"
    DEPFILE "${stem}.d"
    COMMENT "Linking the Ferrule module ${name}"
    COMMAND_EXPAND_LISTS VERBATIM)

  add_library(${name} STATIC "${stem}.o" "${stem}.hpp")
  target_include_directories(${name} INTERFACE "${folder}")
  target_link_libraries(${name} INTERFACE "Ferrule::$<$<BOOL:${given_SHARED_RUNTIME}>:shared_>runtime")
  set_target_properties(${name} PROPERTIES FERRULE_MODULE_FILE "${stem}.fer")
  # It has no source to tell a language by, and any of the project's will do.
  foreach(language CUDA C CXX)
    if(CMAKE_${language}_COMPILER_LOADED)
      set_target_properties(${name} PROPERTIES LINKER_LANGUAGE ${language})
    endif()
  endforeach()
  if(CMAKE_CXX_COMPILER_LOADED)
    set_target_properties(${name} PROPERTIES INTERFACE_COMPILE_FEATURES cxx_std_20)
  endif()
  if("cuda_std_20" IN_LIST CMAKE_CUDA_COMPILE_FEATURES)
    set_property(TARGET ${name} APPEND PROPERTY INTERFACE_COMPILE_FEATURES cuda_std_20)
  else()
    # Before 3.25.2, CMake does not know that nvcc has C++20.
    target_compile_options(${name} INTERFACE "$<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>")
  endif()
endfunction()

cmake_policy(POP)
