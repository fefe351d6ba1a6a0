#include "runtime/python/communicator.hpp"

#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"

namespace tb::python {
namespace {

std::int64_t elements_of(const Tensor& tensor, std::string_view op, std::string_view name) {
  std::int64_t count = 1;
  for (std::size_t axis = tensor.rank; axis-- > 0; count *= tensor.extents[axis]) {
    if (count > 0 && tensor.extents[axis] > 1 && tensor.strides[axis] != count)
      reject("{}: {} must be contiguous", op, name);
  }
  return count;
}

}  // namespace

TensorCommunicator::TensorCommunicator(std::shared_ptr<OpenBook> book, Place place,
                                       const RankGroup::Spec& spec, const std::string& options)
    : place_(place) {
  const OnDevice on{place_};
  communicator_.emplace(std::move(book), place_.backend, spec, options);
}

void TensorCommunicator::connect(std::string_view tickets) {
  const OnDevice on{place_};
  communicator_->connect(tickets);
}

void TensorCommunicator::launch(const std::string& op, std::int64_t n, nb::handle x, nb::handle y) {
  TensorReader reader;
  const std::array tensors{reader.read(x, "x", /*is_written=*/false),
                           reader.read(y, "y", /*is_written=*/true)};
  const OnDevice on{place_};
  const auto& wanted = communicator_->sized(op, n).tensors;
  for (std::size_t index = 0; const Tensor& tensor : tensors) {
    const char* name = index == 0 ? "x" : "y";
    const auto [type, elements] = wanted[index++];
    if (tensor.place != place_)
      reject("{}: {} is on {}, and the communicator on {}", op, name, tensor.place.name(), place_.name());
    if (type_name(tensor.element) != name_of(type))
      reject("{}: {} holds {}, and must hold {}", op, name, type_name(tensor.element), name_of(type));
    if (const std::int64_t count = elements_of(tensor, op, name); count != elements)
      reject("{}: {} has {} elements, and must have {}", op, name, count, elements);
  }
  stream_ = reader.stream();
  const nb::gil_scoped_release other_ranks_may_run;
  communicator_->launch(op, n, tensors[0].address, tensors[1].address, stream_);
}

void TensorCommunicator::check() const {
  const OnDevice on{place_};
  const nb::gil_scoped_release other_ranks_may_run;
  communicator_->check(stream_);
}

}  // namespace tb::python
