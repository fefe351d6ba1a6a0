/* Tunebook's runtime: opens a tuned database, and launches the best kernel for each shape.
 *
 *     tb_book* book;
 *     tb_op* gemm;
 *     tb_open("app.db", &book);
 *     tb_op_open(book, &(tb_op_spec){sizeof(tb_op_spec), "gemm", "m n k", "dtype=bf16"}, &gemm);
 *     tb_launch(gemm, &(tb_call){sizeof(tb_call), .dims = (int64_t[]){m, n, k}, .dim_count = 3,
 *                                .args = (tb_arg[]){{a}, {b}, {c}}, .arg_count = 3, .stream = stream});
 *
 * This header is the whole ABI. Enums only grow, and a struct that has a `size` may gain members at its end.
 *
 * Every function is safe from many threads at once, on the same handles too, and none aborts or prints. A
 * function that fails says why through tb_last_error. GPU work goes to the calling thread's current
 * context or device, and everything except the memory helpers may be called during graph capture.
 *
 * A database holds machine code. Trust it as you would a shared library. */
#ifndef TUNEBOOK_TUNEBOOK_H
#define TUNEBOOK_TUNEBOOK_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TB_API __attribute__((visibility("default")))

typedef enum tb_status {
  TB_OK = 0,
  TB_DECLINED = 1,     /* not an error: see TB_ONLY_IF_FASTER. Nothing was launched */
  TB_BAD_ARGUMENT = 2, /* also a file that cannot be read */
  TB_BAD_DATABASE = 3, /* foreign, too new or damaged */
  TB_NOT_FOUND = 4,    /* the database has nothing for this operator, device or set of options */
  TB_DEVICE_ERROR = 5, /* no such device, or its driver failed */
  TB_OUT_OF_MEMORY = 6,
  TB_WRONG_RESULT = 7, /* only with TUNEBOOK_CHECK set */
  TB_FAILURE = 8
} tb_status;

/* The message of this thread's last failure. It is valid until the thread's next one. */
TB_API const char* tb_last_error(void);

/* "1.2.3" */
TB_API const char* tb_version(void);

/* ---- Databases ---- */

typedef struct tb_book tb_book;

/* Reads the file, and neither keeps it open nor writes to it. A null path gives an empty database, with
 * which TUNEBOOK_RECORD can count an application's shapes before anything is tuned. */
TB_API tb_status tb_open(const char* path, tb_book** book);

/* The same from bytes, such as a packed file embedded in the program. They may be freed afterwards. */
TB_API tb_status tb_open_memory(const void* bytes, size_t size, tb_book** book);

/* Handles may be closed in any order, and closing null does nothing. The code is unloaded with the last
 * handle, so keep one open while launches or captured graphs are pending. */
TB_API void tb_close(tb_book* book);

typedef enum tb_backend {
  TB_BACKEND_AUTO = 0, /* a GPU back end that both the database and this machine have; else the CPU */
  TB_BACKEND_CPU = 1,
  TB_BACKEND_CUDA = 2,
  TB_BACKEND_HIP = 3
} tb_backend;

/* What TB_BACKEND_AUTO stands for. */
TB_API tb_status tb_default_backend(const tb_book* book, tb_backend* backend);

/* ---- Operators ---- */

typedef struct tb_op tb_op;

/* Launch only where tuning on this very shape and device beat the vendor's library. Everywhere else,
 * also where the database has nothing, return TB_DECLINED, so that the caller runs the vendor's kernel.
 * It implies TB_LONE, and goes by the times beside a foreign kernel where the database has them. */
#define TB_ONLY_IF_FASTER 1u
/* The same for a chain of our kernels, by their times back to back. Also launch where the first dim lies
 * between two tuned values whose winners were both faster. Where `tune --for` timed an engine's own kernel,
 * that is the one to beat. */
#define TB_ONLY_IF_FASTER_BETWEEN 2u
/* The calls run among other people's kernels, which ours cannot overlap. On a tuned shape, launch the kernel
 * that was fastest beside a foreign one. */
#define TB_LONE 4u

typedef struct tb_op_spec {
  size_t size;         /* sizeof(tb_op_spec) */
  const char* name;    /* a built-in operator's or a user's */
  const char* dims;    /* the dims that calls give, in their order: "m n k". Null: the definition's.
                          The last may be marked, as in "m n k batch?", if older files lack them */
  const char* options; /* "dtype=f16 bias=true"; what is left out has its default. May be null */
  tb_backend backend;
  unsigned flags;
} tb_op_spec;

/* Fixes an operator's options. Do it once, and keep the handle. If the database lacks the operator or
 * these options, that shows when it is called, so that the message can give the `tune` command. */
TB_API tb_status tb_op_open(tb_book* book, const tb_op_spec* spec, tb_op** op);
TB_API void tb_op_close(tb_op* op);

/* A tensor's address or a scalar, in the member of the argument's type. */
typedef union tb_arg {
  const void* tensor;
  float f32;
  int32_t i32;
  int64_t i64;
  int8_t i8;
  uint16_t bits16; /* f16 and bf16 */
  uint8_t bits8;   /* u8, bool and the 8-bit floats */
  uint32_t u32;
  uint64_t u64;
  double f64;
} tb_arg;

#define TB_DENSE (-1)
#define TB_ANY_WORKSPACE SIZE_MAX

typedef struct tb_call {
  size_t size; /* sizeof(tb_call) */
  /* Dims that have a default may be left off the end. A call whose outputs are empty does nothing. */
  const int64_t* dims;
  size_t dim_count;
  /* The definition's `args` in order, without those named after dims or strides; `tune ops` lists them.
   * A tensor that the options leave out must be null, and such a scalar at its default. Both may be left
   * off the end, as may any scalar that has a default. Arguments past those that the file's edition of the
   * operator takes are refused unless all their 64 bits are zero, so give a float zero there as -0.0f. An
   * output must not overlap another tensor unless its operator's page allows it; that is not checked. */
  const tb_arg* args;
  size_t arg_count;
  /* In elements, in the order that `tune ops` lists. TB_DENSE, or left off the end, means no padding. */
  const int64_t* strides;
  size_t stride_count;
  /* Scratch memory on the device, 16-byte aligned, that no other pending launch uses. If it is smaller
   * than tb_workspace_size says, a config that needs none runs. */
  void* workspace;
  size_t workspace_bytes;
  void* stream; /* a cudaStream_t or hipStream_t. CPU kernels have finished when the call returns */
} tb_call;

/* Enqueues the best kernel. A thread's first call with a shape chooses it, and loads its code if need be;
 * later ones find it in a bounded cache, and do not allocate, synchronize or lock. A winner from a
 * vendor's library does lock; see docs/libraries.md. */
TB_API tb_status tb_launch(const tb_op* op, const tb_call* call);

/* What the best kernel for this call needs. The call's args may be left out if they will be aligned. */
TB_API tb_status tb_workspace_size(const tb_op* op, const tb_call* call, size_t* bytes);

/* Loads the code for dense shapes ahead of the first request, on the current device, and gives the largest
 * workspace that any needs. `dims` holds `dim_count` values for each shape in turn. */
TB_API tb_status tb_prepare(const tb_op* op, const int64_t* dims, size_t dim_count, size_t shape_count,
                            size_t* largest_workspace);

/* ---- Plans: a choice that the caller holds ---- */

typedef struct tb_plan tb_plan;

typedef enum tb_match {
  TB_MATCH_EXACT = 0,        /* it won on this shape and device */
  TB_MATCH_NEAR_SHAPE = 1,   /* it won on another shape */
  TB_MATCH_OTHER_DEVICE = 2, /* it was tuned on another device that runs the same code */
  TB_MATCH_UNTIMED = 3,      /* `tune compile` chose it */
  TB_MATCH_DEFAULT = 4       /* a fallback, or there is nothing to compute */
} tb_match;

typedef struct tb_plan_info {
  size_t size; /* set it to sizeof(tb_plan_info) */
  tb_match match;
  size_t workspace_bytes;
  const char* config; /* its id. The strings live as long as the plan */
  const char* variant;
  const char* params; /* a JSON object */
  const char* reason;
  double us;        /* measured on the shape that it won; 0 if it was not */
  double vendor_us; /* likewise */
} tb_plan_info;

/* Chooses for the current context, the call's dims and strides, the alignment of its args (16 bytes if they
 * are left out), and a workspace of at most call->workspace_bytes, which may be TB_ANY_WORKSPACE. */
TB_API tb_status tb_plan_create(const tb_op* op, const tb_call* call, tb_plan** plan);
TB_API tb_status tb_plan_describe(const tb_plan* plan, tb_plan_info* info);
/* Reads only the call's args, workspace and stream. It does not allocate, synchronize or lock. */
TB_API tb_status tb_plan_launch(const tb_plan* plan, const tb_call* call);
TB_API void tb_plan_destroy(tb_plan* plan);

/* ---- Collectives, for 2 to 8 ranks on one machine; see docs/collectives.md ---- */

/* One rank, on the device that is current when it is made. One thread and one stream at a time. */
typedef struct tb_comm tb_comm;

#define TB_TICKET_BYTES 256

typedef struct tb_comm_spec {
  size_t size; /* sizeof(tb_comm_spec) */
  int rank;
  int ranks;
  const char* options; /* "dtype=f16". May be null */
  size_t max_bytes;    /* of any call's x. Twice as much is allocated */
  uint32_t timeout_ms; /* about how long a kernel waits for a rank; 0 means a minute */
  tb_backend backend;
} tb_comm_spec;

/* Chooses and loads the kernels of every collective that the database has for these ranks and options. */
TB_API tb_status tb_comm_create(tb_book* book, const tb_comm_spec* spec, tb_comm** comm);
/* Writes TB_TICKET_BYTES, which the application carries to every rank. */
TB_API tb_status tb_comm_ticket(const tb_comm* comm, void* ticket);
/* Takes all tickets, end to end in the order of the ranks. Fails if they have chosen different kernels. */
TB_API tb_status tb_comm_connect(tb_comm* comm, const void* tickets, size_t bytes);
/* `op` is "all_reduce", "all_gather" (y has ranks * n elements) or "reduce_scatter" (x has). Every rank makes
 * the same calls in the same order. Safe inside graph capture. */
TB_API tb_status tb_comm_launch(tb_comm* comm, const char* op, int64_t n, const void* x, void* y,
                                void* stream);
/* Waits for the stream, and gives TB_DEVICE_ERROR if a rank has ever failed to arrive. Outputs are NaN from
 * then on. */
TB_API tb_status tb_comm_check(const tb_comm* comm, void* stream);
/* Only after every rank's last call has finished. */
TB_API void tb_comm_destroy(tb_comm* comm);

/* ---- Memory, for programs that have no GPU SDK. The back end must not be TB_BACKEND_AUTO ---- */

TB_API tb_status tb_allocate(tb_backend backend, size_t bytes, void** address);
TB_API void tb_free(tb_backend backend, void* address);
/* These wait for the default stream. */
TB_API tb_status tb_copy_to_device(tb_backend backend, void* to, const void* from, size_t bytes);
TB_API tb_status tb_copy_to_host(tb_backend backend, void* to, const void* from, size_t bytes);

/* ---- Weights ---- */

/* Packs n rows of k weights, each from -8 to 7, into the n * k / 2 bytes of gemm's "pairs32" layout for
 * b_dtype=i4 (docs/gemm.md). Both are host memory, and k is a multiple of 32. */
TB_API tb_status tb_pack_int4(const int8_t* values, int64_t n, int64_t k, uint8_t* packed);

#ifdef __cplusplus
}
#endif

#endif
