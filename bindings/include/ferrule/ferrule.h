/* Ferrule's C API: modules, streams, memory and launches. docs/cpp.md is the guide.
 *
 * Any thread may call any function. Later versions only add: no function, field or value here will change. */
#ifndef FERRULE_FERRULE_H
#define FERRULE_FERRULE_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)
/* NOLINTBEGIN(modernize-use-using, performance-enum-size, readability-identifier-naming): this is C */

#define FERRULE_API_VERSION 2

/* That of the library, which must be at least that of the header. */
uint32_t ferrule_api_version(void);

/* Errors */

typedef int32_t ferrule_status;
enum {
  FERRULE_OK = 0,
  /* The module or the arguments are at fault, and nothing has run. */
  FERRULE_REFUSED = 1,
  /* The machine is: no driver, no such GPU, no memory. */
  FERRULE_UNAVAILABLE = 2,
  /* A kernel faulted. If a launch returns this on the CPU device, the kernel is its own. On a GPU it is an earlier one
   * on the same stream, and nothing was launched. */
  FERRULE_FAULTED = 3
};

/* The message of this thread's last failure, valid until its next. */
const char* ferrule_last_error(void);

/* Devices and streams */

enum { FERRULE_UNKNOWN_DEVICE = 0, FERRULE_CPU = 1, FERRULE_CUDA = 2 };

typedef struct ferrule_device {
  int32_t kind;
  int32_t ordinal;
} ferrule_device;

/* "cpu", "cuda" or "cuda:N". Null or "" is the first GPU if there is one, and else the CPU device. */
ferrule_status ferrule_device_named(const char* name, ferrule_device* device);

typedef struct ferrule_stream {
  ferrule_device device;
  /* A CUstream or cudaStream_t of that device. Null is its legacy default stream, and cudaStreamPerThread the thread's.
   */
  void* handle;
} ferrule_stream;

ferrule_status ferrule_stream_create(ferrule_device device, ferrule_stream* stream);
/* Only for one that ferrule_stream_create made. Its work goes on. */
ferrule_status ferrule_stream_destroy(ferrule_stream stream);
/* Finds the device of a stream of your own. */
ferrule_status ferrule_stream_borrow(void* handle, ferrule_stream* stream);
/* Waits, and reports what has faulted on the stream. */
ferrule_status ferrule_stream_synchronize(ferrule_stream stream);

/* Memory. What takes a stream happens in that stream's order, and after Ferrule's conflicting work on others. */

/* Zeroed, and aligned to 256 bytes. */
ferrule_status ferrule_allocate(ferrule_stream stream, uint64_t size, void** memory);
ferrule_status ferrule_release(ferrule_stream stream, void* memory, uint64_t size);
/* Each side is on the stream's device or on the host, and must stay valid until the copy is done. */
ferrule_status ferrule_copy(ferrule_stream stream, void* to, const void* from, uint64_t size);

/* Zeroed host memory that copies can use without waiting. Releasing it waits for the device. */
ferrule_status ferrule_allocate_pinned(ferrule_device device, uint64_t size, void** memory);
ferrule_status ferrule_release_pinned(ferrule_device device, void* memory);

/* Finds where `size` bytes are, and refuses them if they run past the end of a GPU's allocation. */
ferrule_status ferrule_locate(const void* memory, uint64_t size, ferrule_device* device);

/* Modules */

typedef struct ferrule_module ferrule_module;
/* It belongs to its module, and stands for all of the kernel's bodies. A launch picks the one for its device. */
typedef struct ferrule_kernel ferrule_kernel;

ferrule_status ferrule_module_read(const char* path, ferrule_module** module);
/* The bytes are not needed afterwards. */
ferrule_status ferrule_module_decode(const void* bytes, uint64_t size, ferrule_module** module);
/* Its launches go on, and so do the CUDA graphs that hold one. */
void ferrule_module_free(ferrule_module* module);

ferrule_status ferrule_module_kernel(ferrule_module* module, const char* name, ferrule_kernel** kernel);
/* The functions, their bodies, contracts and verdicts, as `ferrule inspect --json`. It belongs to the module. */
ferrule_status ferrule_module_describe(ferrule_module* module, const char** json);

/* Launches */

enum {
  /* For a size that the arrays tell. */
  FERRULE_DERIVED = 0,
  /* For an `optional` array. */
  FERRULE_NONE = 1,
  /* Numbers are converted to the parameter's type, and refused if they do not fit it. */
  FERRULE_SIGNED = 2,
  FERRULE_UNSIGNED = 3,
  FERRULE_REAL = 4,
  /* A value of `type`, such as a struct, at `data` in host memory. */
  FERRULE_VALUE = 5,
  FERRULE_CONST_ARRAY = 6,
  FERRULE_ARRAY = 7
};

enum {
  /* Only `size` is checked. */
  FERRULE_STRUCT = 0,
  FERRULE_BOOL = 1,
  FERRULE_I8 = 2,
  FERRULE_I16 = 3,
  FERRULE_I32 = 4,
  FERRULE_I64 = 5,
  FERRULE_U8 = 6,
  FERRULE_U16 = 7,
  FERRULE_U32 = 8,
  FERRULE_U64 = 9,
  FERRULE_F8E4M3 = 10,
  FERRULE_F8E5M2 = 11,
  FERRULE_F16 = 12,
  FERRULE_BF16 = 13,
  FERRULE_F32 = 14,
  FERRULE_F64 = 15
};

typedef struct ferrule_argument {
  uint8_t kind;
  /* Of a value, or of an array's elements. */
  uint8_t type;
  uint16_t rank;
  /* Of a FERRULE_STRUCT, in bytes. */
  uint32_t size;
  /* Where an array is. If it is unknown, each launch asks the driver. */
  ferrule_device device;
  union {
    int64_t signed_integer;
    uint64_t unsigned_integer;
    double real;
    const void* data;
  };
  const int64_t* extents;
  /* In elements. Null means dense and row-major. */
  const int64_t* strides;
} ferrule_argument;

enum { FERRULE_GIVES_GRID = 1, FERRULE_GIVES_BLOCK = 2, FERRULE_GIVES_SHARED = 4 };
/* Since version 2. The CPU device looks for stray accesses, races and false `assume` clauses as it runs the kernel,
 * which is slow and allocates. A launch on a GPU is refused. docs/checked-runs.md has the details. */
enum { FERRULE_LAUNCH_CHECKED = 8 };

/* What the contract has no clause for. */
typedef struct ferrule_sizes {
  /* FERRULE_GIVES_... for each field that is set, and FERRULE_LAUNCH_CHECKED if that is wanted. */
  uint64_t given;
  int64_t grid;
  int64_t block;
  int64_t shared;
} ferrule_sizes;

/* Checks the arguments against the contract and launches, without allocating. They follow the contract's order, and
 * those left off the end are derived. `sizes` may be null. */
ferrule_status ferrule_launch(ferrule_kernel* kernel, ferrule_stream stream, const ferrule_argument* arguments,
                              uint32_t count, const ferrule_sizes* sizes);

/* NOLINTEND(modernize-use-using, performance-enum-size, readability-identifier-naming) */
#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
