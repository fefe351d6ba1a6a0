// What the files of the C API share.
#pragma once

#include "runtime/api/c_boundary.hpp"
#include "runtime/launch/open_book.hpp"

struct tb_book {
  std::shared_ptr<tb::OpenBook> book;
};

namespace tb {

template <class Sized>
Sized& sized(Sized* pointer, const char* name) {
  if (required(pointer, name).size < sizeof(Sized)) {
    reject("{}->size is {}, and must be the size of the struct, {}", name, pointer->size, sizeof(Sized));
  }
  return *pointer;
}

inline Backend backend_of(tb_backend backend) {
  if (backend == TB_BACKEND_CPU) return Backend::cpu;
  if (backend == TB_BACKEND_CUDA) return Backend::cuda;
  if (backend != TB_BACKEND_HIP)
    reject("backend {} is not TB_BACKEND_CPU, _CUDA or _HIP", static_cast<int>(backend));
  return Backend::hip;
}

}  // namespace tb
