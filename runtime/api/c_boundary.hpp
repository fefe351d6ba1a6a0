// What every function of the C API does at its edge: no exception leaves, and a failure's message is kept.
#pragma once

#include "spaces/support/error.hpp"
#include "tunebook/tunebook.h"

namespace tb {

// Call only inside a catch block.
tb_status status_of_exception() noexcept;

template <class Body>
tb_status guarded(const Body& body) noexcept {
  try {
    return body();
  } catch (...) {
    return status_of_exception();
  }
}

template <class T>
T& required(T* pointer, const char* name) {
  if (pointer == nullptr) reject("{} is null", name);
  return *pointer;
}

}  // namespace tb
