#include "runtime/api/c_handles.hpp"
#include "runtime/launch/bound_operator.hpp"

struct tb_op {
  std::shared_ptr<const tb::BoundOperator> op;
};

struct tb_plan {
  std::shared_ptr<const tb::BoundOperator> op;
  tb::ChosenPlan chosen;
  std::string reason;
};

namespace tb {
namespace {

static_assert(sizeof(tb_arg) == sizeof(CallArgument) && TB_DENSE == Layout::dense);
static_assert(TB_MATCH_DEFAULT == static_cast<int>(Match::fallback));

template <class T>
std::span<const T> list_of(const T* items, std::size_t count, const char* name) {
  if (items == nullptr && count > 0) reject("{} is null, and its count is {}", name, count);
  return {items, count};
}

Call call_of(const tb_call* given) {
  const tb_call& call = sized(given, "call");
  return {list_of(call.dims, call.dim_count, "call->dims"),
          list_of(call.strides, call.stride_count, "call->strides"),
          list_of(reinterpret_cast<const CallArgument*>(call.args), call.arg_count, "call->args"),
          call.workspace,
          call.workspace_bytes,
          {call.stream}};
}

template <class Read>
tb_status open_book(tb_book** book, const Read& read) {
  return guarded([&] {
    required(book, "book") = nullptr;
    *book = new tb_book{std::make_shared<OpenBook>(read())};
    return TB_OK;
  });
}

tb_status copy(tb_backend backend, void* to, const void* from, std::size_t bytes,
               Device::Direction direction) {
  return guarded([&] {
    if (bytes > 0 && (to == nullptr || from == nullptr)) reject("{} is null", to == nullptr ? "to" : "from");
    current_device(backend_of(backend)).copy(to, from, bytes, direction, {});
    return TB_OK;
  });
}

}  // namespace
}  // namespace tb

using namespace tb;

const char* tb_version(void) { return TUNEBOOK_VERSION; }

tb_status tb_open(const char* path, tb_book** book) {
  return open_book(book, [&] {
    return path == nullptr ? Contents{.name = "the empty database"}
                           : read_contents(Database{path, Database::Access::read});
  });
}

tb_status tb_open_memory(const void* bytes, size_t size, tb_book** book) {
  return open_book(book, [&] {
    return read_contents(
        Database{Database::Image{{&required(static_cast<const char*>(bytes), "bytes"), size}}});
  });
}

void tb_close(tb_book* book) { delete book; }

tb_status tb_default_backend(const tb_book* book, tb_backend* backend) {
  return guarded([&] {
    const Backend chosen = required(book, "book").book->default_backend();
    required(backend, "backend") = chosen == Backend::cpu    ? TB_BACKEND_CPU
                                   : chosen == Backend::cuda ? TB_BACKEND_CUDA
                                                             : TB_BACKEND_HIP;
    return TB_OK;
  });
}

tb_status tb_op_open(tb_book* book, const tb_op_spec* spec, tb_op** op) {
  return guarded([&] {
    required(op, "op") = nullptr;
    BoundOperator::Spec bound{.name = &required(sized(spec, "spec").name, "spec->name"),
                              .dims = spec->dims != nullptr ? spec->dims : "",
                              .options = spec->options != nullptr ? spec->options : "",
                              .only_if_faster = (spec->flags & ~TB_LONE) != 0,
                              .between = (spec->flags & TB_ONLY_IF_FASTER_BETWEEN) != 0,
                              .lone = (spec->flags & TB_LONE) != 0};
    if ((spec->flags & ~(TB_ONLY_IF_FASTER | TB_ONLY_IF_FASTER_BETWEEN | TB_LONE)) != 0)
      reject("spec->flags has unknown bits: {:#x}", spec->flags);
    if (spec->backend != TB_BACKEND_AUTO) bound.backend = backend_of(spec->backend);
    *op = new tb_op{std::make_shared<BoundOperator>(required(book, "book").book, std::move(bound))};
    return TB_OK;
  });
}

void tb_op_close(tb_op* op) { delete op; }

tb_status tb_launch(const tb_op* op, const tb_call* call) {
  return guarded([&] { return required(op, "op").op->launch(call_of(call)) ? TB_OK : TB_DECLINED; });
}

tb_status tb_workspace_size(const tb_op* op, const tb_call* call, size_t* bytes) {
  return guarded([&] {
    Call unlimited = call_of(call);
    unlimited.workspace_bytes = TB_ANY_WORKSPACE;
    required(bytes, "bytes") = required(op, "op").op->lookup(unlimited).workspace_bytes();
    return TB_OK;
  });
}

tb_status tb_prepare(const tb_op* op, const int64_t* dims, size_t dim_count, size_t shape_count,
                     size_t* largest_workspace) {
  return guarded([&] {
    std::size_t count = 0;
    if (__builtin_mul_overflow(dim_count, shape_count, &count))
      reject("dim_count times shape_count is too large");
    const auto all = list_of(dims, count, "dims");
    std::size_t largest = 0;
    for (std::size_t shape = 0; shape < shape_count; ++shape) {
      const Call call{.dims = all.subspan(shape * dim_count, dim_count), .workspace_bytes = TB_ANY_WORKSPACE};
      largest = std::max(largest, required(op, "op").op->lookup(call).workspace_bytes());
    }
    if (largest_workspace != nullptr) *largest_workspace = largest;
    return TB_OK;
  });
}

tb_status tb_plan_create(const tb_op* op, const tb_call* call, tb_plan** plan) {
  return guarded([&] {
    required(plan, "plan") = nullptr;
    ChosenPlan chosen = required(op, "op").op->choose(call_of(call));
    if (chosen.declined) return TB_DECLINED;
    std::string reason = chosen.plan ? chosen.choice.reason() : "there is nothing to compute";
    *plan = new tb_plan{op->op, std::move(chosen), std::move(reason)};
    return TB_OK;
  });
}

tb_status tb_plan_describe(const tb_plan* plan, tb_plan_info* info) {
  return guarded([&] {
    const Choice& choice = required(plan, "plan").chosen.choice;
    tb_plan_info& out = sized(info, "info");
    out = {out.size, TB_MATCH_DEFAULT, plan->chosen.workspace_bytes(), "", "", "{}", plan->reason.c_str(), 0,
           0};
    if (choice.kernel != nullptr) {
      out.match = static_cast<tb_match>(choice.match);
      out.config = choice.kernel->config_row->id.c_str();
      out.variant = choice.kernel->config_row->variant.c_str();
      out.params = choice.kernel->config_row->params.c_str();
    }
    if (choice.winner != nullptr) {
      out.us = choice.winner->us.value_or(0);
      out.vendor_us = choice.winner->vendor_us.value_or(0);
    }
    return TB_OK;
  });
}

tb_status tb_plan_launch(const tb_plan* plan, const tb_call* call) {
  return guarded(
      [&] { return required(plan, "plan").op->launch(plan->chosen, call_of(call)) ? TB_OK : TB_DECLINED; });
}

void tb_plan_destroy(tb_plan* plan) { delete plan; }

tb_status tb_allocate(tb_backend backend, size_t bytes, void** address) {
  return guarded([&] {
    required(address, "address") = nullptr;
    *address = current_device(backend_of(backend)).allocate(bytes);
    return TB_OK;
  });
}

void tb_free(tb_backend backend, void* address) {
  guarded([&] {
    if (address != nullptr) current_device(backend_of(backend)).release(address);
    return TB_OK;
  });
}

tb_status tb_copy_to_device(tb_backend backend, void* to, const void* from, size_t bytes) {
  return copy(backend, to, from, bytes, Device::Direction::to_device);
}

tb_status tb_copy_to_host(tb_backend backend, void* to, const void* from, size_t bytes) {
  return copy(backend, to, from, bytes, Device::Direction::to_host);
}
