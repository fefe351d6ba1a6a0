// The C API of communicators.
#include "runtime/api/c_handles.hpp"
#include "runtime/collective/communicator.hpp"

struct tb_comm {
  tb::Communicator communicator;
};

using namespace tb;

static_assert(TB_TICKET_BYTES == Communicator::ticket_bytes);

tb_status tb_comm_create(tb_book* book, const tb_comm_spec* spec, tb_comm** comm) {
  return guarded([&] {
    required(comm, "comm") = nullptr;
    const auto& open = required(book, "book").book;
    const tb_comm_spec& given = sized(spec, "spec");
    const std::chrono::milliseconds patience{given.timeout_ms > 0 ? given.timeout_ms : 60'000};
    *comm =
        new tb_comm{{open,
                     given.backend == TB_BACKEND_AUTO ? open->default_backend() : backend_of(given.backend),
                     {given.rank, given.ranks, given.max_bytes, patience},
                     given.options != nullptr ? given.options : ""}};
    return TB_OK;
  });
}

tb_status tb_comm_ticket(const tb_comm* comm, void* ticket) {
  return guarded([&] {
    required(comm, "comm")
        .communicator.ticket()
        .copy(&required(static_cast<char*>(ticket), "ticket"), TB_TICKET_BYTES);
    return TB_OK;
  });
}

tb_status tb_comm_connect(tb_comm* comm, const void* tickets, size_t bytes) {
  return guarded([&] {
    required(comm, "comm")
        .communicator.connect({&required(static_cast<const char*>(tickets), "tickets"), bytes});
    return TB_OK;
  });
}

tb_status tb_comm_launch(tb_comm* comm, const char* op, int64_t n, const void* x, void* y, void* stream) {
  return guarded([&] {
    required(comm, "comm").communicator.launch(&required(op, "op"), n, x, y, {stream});
    return TB_OK;
  });
}

tb_status tb_comm_check(const tb_comm* comm, void* stream) {
  return guarded([&] {
    required(comm, "comm").communicator.check({stream});
    return TB_OK;
  });
}

void tb_comm_destroy(tb_comm* comm) { delete comm; }
