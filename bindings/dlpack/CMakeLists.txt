find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)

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

ferrule_library(ferrule_dlpack tensor.cpp)
target_link_libraries(ferrule_dlpack PUBLIC ferrule_runtime headers::dlpack)
