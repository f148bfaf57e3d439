# `ferrule link --tvm-ffi` links this into the library that it writes.
ferrule_header_library(tvm_ffi tvm/ffi/c_api.h "PyPI's apache-tvm-ffi" HINTS ${FERRULE_DLPACK_INCLUDE_DIR})
ferrule_library(ferrule_tvm_ffi exports.cpp $<TARGET_OBJECTS:ferrule_dlpack>)
target_link_libraries(ferrule_tvm_ffi PRIVATE ferrule_dlpack headers::tvm_ffi)
set_target_properties(ferrule_tvm_ffi PROPERTIES ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/ferrule)
install(TARGETS ferrule_tvm_ffi DESTINATION lib/ferrule)
