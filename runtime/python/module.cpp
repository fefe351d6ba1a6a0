// tunebook._native, which the package wraps; _native.pyi has its types.
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "runtime/api/c_boundary.hpp"
#include "runtime/python/communicator.hpp"
#include "runtime/python/operator.hpp"

namespace tb::python {
namespace {

struct Book {
  std::shared_ptr<OpenBook> open;
};

Book book_of(Contents contents) { return {std::make_shared<OpenBook>(std::move(contents))}; }

std::string_view view_of(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    const nb::object type =
        nb::module_::import_("tunebook._errors").attr("of_status")(+status_of_exception());
    const nb::object message = nb::steal(PyUnicode_DecodeFSDefault(error.what()));  // it may hold a path
    PyErr_SetObject(type.ptr(), message.ptr());
  }
}

nb::list shapes_of(const Book& book, std::string_view op) {
  nb::list shapes;
  for (const WinnerRow& winner : book.open->catalog().contents().winners) {
    if (winner.op == op) shapes.append(winner.shape);
  }
  return shapes;
}

nb::bytearray pack_int4(
    const nb::ndarray<const std::int8_t, nb::ndim<2>, nb::c_contig, nb::device::cpu>& values) {
  nb::bytearray packed;
  packed.resize(values.size() / 2);
  if (tb_pack_int4(values.data(), static_cast<std::int64_t>(values.shape(0)),
                   static_cast<std::int64_t>(values.shape(1)),
                   static_cast<std::uint8_t*>(packed.data())) != TB_OK)
    reject("{}", tb_last_error());
  return packed;
}

void define(nb::module_& module) {
  using namespace nb::literals;
  nb::set_leak_warnings(false);  // PyTorch keeps registered operators past the interpreter's end
  nb::register_exception_translator(translate);
  module.attr("version") = tb_version();
  module.def("pack_int4", pack_int4, "values"_a.noconvert());

  nb::class_<Book>(module, "Book")
      .def_static("empty", [] { return book_of({.name = "the empty database"}); })
      .def_static(
          "open",
          [](const nb::bytes& path) {
            return book_of(read_contents(Database{std::string{view_of(path)}, Database::Access::read}));
          })
      .def_static("load",
                  [](const nb::bytes& image) {
                    return book_of(read_contents(Database{Database::Image{view_of(image)}}));
                  })
      .def("shapes", shapes_of)
      .def_prop_ro("is_watched", [](const Book& book) {
        const Switches& switches = book.open->switches();
        return !switches.record.empty() || !switches.log.empty();
      });

  nb::class_<TensorCommunicator>(module, "Communicator")
      .def("__init__",
           [](TensorCommunicator* self, const Book& book, std::string_view device, int rank, int ranks,
              std::size_t most_bytes, std::int64_t patience_ms, const std::string& options) {
             new (self) TensorCommunicator{book.open,
                                           Place::parse(device),
                                           {rank, ranks, most_bytes, std::chrono::milliseconds{patience_ms}},
                                           options};
           })
      .def("ticket",
           [](const TensorCommunicator& self) {
             return nb::bytes(self.ticket().data(), Communicator::ticket_bytes);
           })
      .def("connect",
           [](TensorCommunicator& self, const nb::bytes& tickets) { self.connect(view_of(tickets)); })
      .def("launch", &TensorCommunicator::launch)
      .def("check", &TensorCommunicator::check);

  nb::class_<Operator>(module, "Operator")
      .def("__init__",
           [](Operator* self, const Book& book, std::string name, std::string options, bool only_if_faster,
              bool between, bool lone) {
             new (self)
                 Operator{book.open, std::move(name), std::move(options), only_if_faster, between, lone};
           })
      .def("__call__", &Operator::call)
      .def("_call_on_rows", &Operator::call_on_rows)
      .def("_takes_rows", &Operator::takes_rows)
      .def("_plan", &Operator::plan)
      .def("_signature", &Operator::signature)
      .def_prop_ro("_is_known", &Operator::is_known)
      .def_prop_ro("name", &Operator::name);
}

}  // namespace
}  // namespace tb::python

NB_MODULE(_native, module) { tb::python::define(module); }
