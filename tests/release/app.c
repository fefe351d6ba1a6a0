/* The C API as the release had it. Prints the ABI's layout, and the bits of one gemm. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tunebook/tunebook.h>

#define AT(type, member) printf(" %zu", offsetof(type, member))

static void check(tb_status status) {
  if (status == TB_OK) return;
  fprintf(stderr, "%s\n", tb_last_error());
  exit(1);
}

static void* tensor(int count, int seed) {
  uint16_t values[128];
  for (int i = 0; i < count; ++i) {
    const float value = (float)((i * (2 * seed + 5) + seed) % 17 - 8) / 8;
    memcpy(&values[i], (const char*)&value + 2, 2);
  }
  void* address = NULL;
  check(tb_allocate(TB_BACKEND_CPU, 2 * (size_t)count, &address));
  check(tb_copy_to_device(TB_BACKEND_CPU, address, values, 2 * (size_t)count));
  return address;
}

static void print(const char* name, const void* c) {
  uint16_t values[16];
  check(tb_copy_to_host(TB_BACKEND_CPU, values, c, sizeof values));
  printf("%s:", name);
  for (int i = 0; i < 16; ++i) printf(" %04x", values[i]);
  printf("\n");
}

static void print_layout(void) {
  printf("layout C: %d %d %d %d %zu", TB_FAILURE, TB_BACKEND_HIP, TB_MATCH_DEFAULT, TB_TICKET_BYTES,
         sizeof(tb_arg));
  AT(tb_op_spec, name), AT(tb_op_spec, dims), AT(tb_op_spec, options), AT(tb_op_spec, backend),
      AT(tb_op_spec, flags);
  AT(tb_call, dims), AT(tb_call, args), AT(tb_call, strides), AT(tb_call, workspace), AT(tb_call, stream);
  AT(tb_plan_info, match), AT(tb_plan_info, config), AT(tb_plan_info, reason), AT(tb_plan_info, vendor_us);
  AT(tb_comm_spec, ranks), AT(tb_comm_spec, max_bytes), AT(tb_comm_spec, timeout_ms),
      AT(tb_comm_spec, backend);
  printf("\n");
}

int main(int argc, char** argv) {
  print_layout();
  tb_book* book = NULL;
  tb_op* gemm = NULL;
  tb_backend backend = TB_BACKEND_AUTO;
  check(tb_open(argv[argc - 1], &book));
  check(tb_default_backend(book, &backend));
  const tb_op_spec spec = {sizeof spec, "gemm", "m n k", "bias=true activation=relu residual=true",
                           backend,     0};
  check(tb_op_open(book, &spec, &gemm));

  const int64_t dims[] = {2, 8, 16};
  void* tensors[] = {tensor(32, 0), tensor(128, 1), tensor(16, 0), NULL,
                     NULL,          NULL,           tensor(8, 2),  tensor(16, 3)};
  tb_arg args[8];
  for (int i = 0; i < 8; ++i) args[i].tensor = tensors[i];
  tb_call call = {.size = sizeof call, .dims = dims, .dim_count = 3, .args = args, .arg_count = 8};
  check(tb_prepare(gemm, dims, 3, 1, NULL));
  check(tb_workspace_size(gemm, &call, &call.workspace_bytes));
  check(tb_launch(gemm, &call));
  print("gemm from C", tensors[2]);

  tb_plan* plan = NULL;
  tb_plan_info info = {.size = sizeof info};
  check(tb_plan_create(gemm, &call, &plan));
  check(tb_plan_describe(plan, &info));
  args[2].tensor = tensors[3] = tensor(16, 0);
  check(tb_plan_launch(plan, &call));
  print("gemm from a plan", tensors[3]);

  tb_plan_destroy(plan);
  tb_op_close(gemm);
  tb_close(book);
  for (int i = 0; i < 8; ++i) tb_free(TB_BACKEND_CPU, tensors[i]);
  return info.match != TB_MATCH_UNTIMED;
}
