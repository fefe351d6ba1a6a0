// The collectives of tunebook.h with ownership and exceptions; docs/collectives.md has the rules.
//
//     tunebook::Communicator comm{book, {.rank = rank, .ranks = 8}};
//     comm.connect(all_gather_with_mpi(comm.ticket()));
//     comm.all_reduce(n, x, y, stream);
#pragma once

#include "tunebook/tunebook.hpp"

namespace tunebook {

struct CommunicatorOptions {
  int rank = 0, ranks = 0;
  std::string dtype = "bf16";
  std::size_t max_bytes = std::size_t{16} << 20;
  std::uint32_t timeout_ms = 0;
  tb_backend backend = TB_BACKEND_AUTO;
};

class Communicator {
 public:
  Communicator(const Book& book, const CommunicatorOptions& with) {
    const std::string options = "dtype=" + with.dtype;
    const tb_comm_spec spec{sizeof spec,    with.rank,       with.ranks,  options.c_str(),
                            with.max_bytes, with.timeout_ms, with.backend};
    tb_comm* comm = nullptr;
    tunebook::check(tb_comm_create(book.get(), &spec, &comm));
    handle_.reset(comm);
  }

  [[nodiscard]] tb_comm* get() const { return handle_.get(); }
  [[nodiscard]] std::string ticket() const {
    std::string bytes(TB_TICKET_BYTES, '\0');
    tunebook::check(tb_comm_ticket(get(), bytes.data()));
    return bytes;
  }
  // Takes every rank's ticket, end to end.
  void connect(const std::string& tickets) {
    tunebook::check(tb_comm_connect(get(), tickets.data(), tickets.size()));
  }

  void all_reduce(std::int64_t n, const void* x, void* y, void* stream = nullptr) {
    tunebook::check(tb_comm_launch(get(), "all_reduce", n, x, y, stream));
  }
  // y has ranks * n elements.
  void all_gather(std::int64_t n, const void* x, void* y, void* stream = nullptr) {
    tunebook::check(tb_comm_launch(get(), "all_gather", n, x, y, stream));
  }
  // x has ranks * n elements.
  void reduce_scatter(std::int64_t n, const void* x, void* y, void* stream = nullptr) {
    tunebook::check(tb_comm_launch(get(), "reduce_scatter", n, x, y, stream));
  }
  void check(void* stream = nullptr) const { tunebook::check(tb_comm_check(get(), stream)); }

 private:
  std::unique_ptr<tb_comm, void (*)(tb_comm*)> handle_{nullptr, tb_comm_destroy};
};

}  // namespace tunebook
