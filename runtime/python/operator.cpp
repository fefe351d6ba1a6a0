#include "runtime/python/operator.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <set>

#include "runtime/python/overlap.hpp"
#include "spaces/definition/outline.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"

namespace tb::python {
namespace {

constexpr std::size_t most_prepared = 8192;

std::int64_t whole_number(nb::handle object, std::string_view name) {
  const nb::object index = nb::steal(PyNumber_Index(object.ptr()));
  std::int64_t number = 0;
  if (index.is_valid() && nb::try_cast(index, number) && number != dim_not_given) return number;
  PyErr_Clear();
  reject("{} is {}, and must be a whole number of 64 bits", name, nb::repr(object).c_str());
}

std::uint64_t scalar_bits(nb::handle object, DataType type, const std::string& name) {
  if (double real = 0; !is_integer(type)) {
    if (!nb::try_cast(object, real)) reject("{} is {}, and must be a number", name, nb::repr(object).c_str());
    return encode(type, real);
  }
  if (std::uint64_t large = 0; type == DataType::u64 && nb::try_cast(object, large)) return large;
  const std::int64_t number = whole_number(object, name);
  if (const auto [least, most] = range_of(type); number < least || number > most)
    reject("{} is {}, which does not fit in {}", name, number, name_of(type));
  return static_cast<std::uint64_t>(number);
}

// The keywords' names between spaces, and their values.
std::pair<std::string, std::vector<std::int64_t>> dims_of(const nb::kwargs& keywords) {
  std::pair<std::string, std::vector<std::int64_t>> dims;
  for (const auto [key, value] : keywords) {
    const auto name = nb::cast<std::string_view>(key);
    dims.first.append(name).append(" ");
    dims.second.push_back(whole_number(value, name));
  }
  return dims;
}

// Python cannot know when the last graph that holds a kernel is gone, so GPU code is never unloaded.
void keep_for_good(const std::shared_ptr<OpenBook>& book) {
  static auto* const books = new std::set<std::shared_ptr<OpenBook>>;
  books->insert(book);
}

}  // namespace

struct Operator::Request {
  Request(const Operator& op, const nb::args& arguments)
      : given(op.arguments_.size()), dims(op.definition().dims.size(), dim_not_given) {
    if (arguments.size() > given.size())
      reject("{}: {} arguments are given, and it takes {}", op.name(), arguments.size(), given.size());
    for (std::size_t index = 0; const nb::handle object : arguments) give(index++, object);
  }

  void give(std::size_t index, nb::handle object) {
    if (!object.is_none()) given[index].object = object;
  }

  void read_tensors(const Operator& op) {
    for (std::size_t index = 0; index < given.size(); ++index) {
      const Argument& argument = *op.arguments_[index];
      auto& [object, tensor] = given[index];
      if (!argument.is_tensor || !object.is_valid()) continue;
      tensor = reader.read(object, argument.name, argument.use != Use::in);
      if (first == nullptr) first = &given[index];
      if (tensor.place == first->tensor.place) continue;
      reject("{}: {} is on {}, and {} on {}", op.name(), argument.name, tensor.place.name(),
             op.arguments_[static_cast<std::size_t>(first - given.data())]->name, first->tensor.place.name());
    }
    if (first == nullptr) reject("{}: no tensor is given", op.name());
  }

  // All that a binding and a choice depend on.
  [[nodiscard]] std::string key() const {
    std::string bytes;
    bytes.reserve(256);
    const auto add = [&]<class T>(const T* items, std::size_t count = 1) {
      bytes.append(reinterpret_cast<const char*>(items), count * sizeof(T));
    };
    const std::array<std::int64_t, 4> head{reinterpret_cast<std::intptr_t>(first->object.type().ptr()),
                                           static_cast<std::int64_t>(first->tensor.place.backend),
                                           first->tensor.place.index, on_rows ? 1 : 0};
    add(&head);
    add(dims.data(), dims.size());
    for (const auto& [object, tensor] : given) {
      bytes += object.is_valid() ? static_cast<char>(tensor.rank) : '-';
      if (!object.is_valid()) continue;
      bytes += static_cast<char>(reinterpret_cast<std::uintptr_t>(tensor.address) % Layout::full_alignment);
      add(&tensor.element);
      add(tensor.extents.data(), tensor.rank);
      add(tensor.strides.data(), tensor.rank);
    }
    return bytes;
  }

  // Missing outputs are still null, and scalars at their defaults.
  void put_addresses(std::span<CallArgument> arguments, const Binding& binding) const {
    for (std::size_t index = 0; index < given.size(); ++index) {
      void* const address = given[index].tensor.address;
      arguments[index] = address != nullptr ? CallArgument{address} : binding.defaults[index];
    }
  }

  // Two tensors at one address are for the launch to judge, which knows where that is allowed.
  void refuse_overlaps(const Operator& op) const {
    for (std::size_t out = 0; out < given.size(); ++out) {
      const Tensor& written = given[out].tensor;
      if (written.address == nullptr || op.arguments_[out]->use == Use::in) continue;
      for (std::size_t other = 0; other < given.size(); ++other) {
        const Tensor& tensor = given[other].tensor;
        if (tensor.address == nullptr || tensor.address == written.address || !overlap(written, tensor))
          continue;
        reject("{}: {} is written, and overlaps {}", op.name(), op.arguments_[out]->name,
               op.arguments_[other]->name);
      }
    }
  }

  TensorReader reader;
  std::vector<Given> given;
  std::vector<std::int64_t> dims;
  const Given* first = nullptr;  // of the tensors
  bool on_rows = false;
};

Operator::Operator(std::shared_ptr<OpenBook> book, std::string name, std::string options, bool only_if_faster,
                   bool between, bool lone)
    : book_(std::move(book)),
      spec_{.name = std::move(name),
            .options = std::move(options),
            .only_if_faster = only_if_faster,
            .between = between,
            .lone = lone} {
  definition_ = bound(Backend::cpu).interface();
  if (definition_ == nullptr) return;
  for (const Argument& argument : definition_->args) {
    if (argument.from_caller) arguments_.push_back(&argument);
  }
}

const Definition& Operator::definition() const {
  return is_known() ? *definition_ : book_->catalog().interface(name());
}

const BoundOperator& Operator::bound(Backend backend, const std::string& dims) {
  if (backend != Backend::cpu) keep_for_good(book_);
  BoundOperator::Spec spec = spec_;
  spec.backend = backend;
  spec.dims = dims;
  return bound_.try_emplace({backend, dims}, book_, std::move(spec)).first->second;
}

nb::object Operator::call(const nb::args& arguments, const nb::kwargs& keywords) {
  if (definition_ == nullptr) return call_unknown(arguments, keywords);
  Request request{*this, arguments};
  for (const auto [key, value] : keywords) {
    const auto word = nb::cast<std::string_view>(key);
    const auto position = static_cast<std::size_t>(
        std::ranges::find(arguments_, word, [](const Argument* each) { return each->name; }) -
        arguments_.begin());
    if (position < arguments_.size()) {
      if (position < arguments.size()) reject("{}: {} is given twice", name(), word);
      request.give(position, value);
    } else if (const auto dim = find_named(definition_->dims, word)) {
      if (!value.is_none()) request.dims[*dim] = whole_number(value, word);
    } else {
      std::vector<std::string> known = names_of(definition_->dims);
      for (const Argument* argument : arguments_) known.push_back(argument->name);
      reject("{}: {}", name(), unknown_name("argument or dim", word, known));
    }
  }
  request.read_tensors(*this);
  return launch(*prepared_for(request), request);
}

nb::object Operator::call_on_rows(const nb::args& arguments) {
  Request request{*this, arguments};
  return launch(*prepared_on_rows(request), request);
}

bool Operator::takes_rows(const nb::args& arguments) {
  Request request{*this, arguments};
  const auto prepared = prepared_on_rows(request);
  if (!prepared->declined) return true;
  if (!spec_.only_if_faster || !book_->switches().record.empty()) launch(*prepared, request);
  return false;
}

std::shared_ptr<const Operator::Prepared> Operator::prepared_on_rows(Request& request) {
  request.on_rows = true;
  try {
    request.read_tensors(*this);
  } catch (const Error&) {
    return std::make_shared<Prepared>();
  }
  return prepared_for(request);
}

// With no definition, only dims that are given by name can be recorded.
nb::object Operator::call_unknown(const nb::args& arguments, const nb::kwargs& keywords) {
  nb::handle first = arguments.empty() ? nb::handle{} : arguments[0];
  nb::kwargs numbers;
  for (const auto [key, value] : keywords) {
    if (nb::hasattr(value, "__dlpack__")) {
      if (!first.is_valid()) first = value;
    } else if (PyIndex_Check(value.ptr()) != 0) {
      numbers[key] = value;
    }
  }
  const auto [names, dims] = dims_of(numbers);
  if (dims.empty()) {  // a record without dims would spoil the file
    if (!spec_.only_if_faster) static_cast<void>(definition());
    return nb::none();
  }
  if (!first.is_valid()) reject("{}: no tensor is given", name());
  TensorReader reader;
  const Place place = reader.read(first, "the first argument", /*is_written=*/false).place;
  const OnDevice on{place};
  static_cast<void>(bound(place.backend, names).launch({.dims = dims, .stream = reader.stream()}));
  return nb::none();
}

std::shared_ptr<const Operator::Prepared> Operator::prepared_for(const Request& request) {
  std::string key = request.key();
  if (const auto known = prepared_.find(key); known != prepared_.end()) return known->second;
  std::shared_ptr<const Prepared> made;
  try {
    made = std::make_shared<Prepared>(prepare(request));
  } catch (const Error& error) {
    if (!request.on_rows || error.kind() != ErrorKind::bad_input) throw;
    made = std::make_shared<Prepared>();
  }
  // Destroying them may run Python code, so they leave the member first.
  if (prepared_.size() >= most_prepared) static_cast<void>(std::exchange(prepared_, {}));
  return prepared_[std::move(key)] = made;
}

Operator::Prepared Operator::prepare(const Request& request) {
  const auto& [like, leader] = *request.first;
  const OnDevice on{leader.place};
  std::vector<Given> given = request.given;
  if (request.on_rows) given.front().tensor = as_rows(given.front().tensor);
  Prepared prepared{bind_tensors(*definition_, parse_settings(spec_.options),
                                 current_device(leader.place.backend).info(), given, request.dims),
                    &bound(leader.place.backend)};

  std::vector<CallArgument> arguments(given.size());
  request.put_addresses(arguments, prepared.binding);
  const Call call{prepared.binding.dims, prepared.binding.strides, arguments, nullptr, SIZE_MAX, {}};
  try {
    const ChosenPlan& plan = prepared.bound->lookup(call);
    prepared.declined = plan.declined;
    prepared.workspace_bytes = plan.workspace_bytes();
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::not_found) throw;
    return prepared;  // as if declined: the launch records the shape, and then fails in the same way
  }
  if (prepared.declined) return prepared;

  const nb::object allocator = framework_hook("allocator");
  for (auto [argument, type, extents] : prepared.binding.outputs) {
    if (request.on_rows) {
      extents.erase(extents.begin());
      extents.insert(extents.begin(), leader.extents.begin(), leader.extents.begin() + (leader.rank - 1));
    }
    if (type == DataType::i4) extents.back() = (extents.back() + 1) / 2;
    const nb::object make = allocator(like, extents, type == DataType::i4 ? "u8" : name_of(type));
    if (make.is_none()) {
      reject("{}: pass {}, since only PyTorch's and NumPy's outputs can be allocated", name(),
             arguments_[argument]->name);
    }
    prepared.make_outputs.push_back(make);
  }
  if (prepared.workspace_bytes > 0) {
    const nb::object make = allocator(like, nb::make_tuple(prepared.workspace_bytes), "u8");
    if (!make.is_none()) prepared.make_workspace = make;
  }
  return prepared;
}

nb::object Operator::launch(const Prepared& prepared, Request& request) const {
  if (prepared.bound == nullptr) return nb::none();
  const std::size_t count = arguments_.size();
  std::array<CallArgument, max_kernel_arguments> arguments;
  request.put_addresses(arguments, prepared.binding);
  Call call{prepared.binding.dims,  prepared.binding.strides, {arguments.data(), count}, nullptr, 0,
            request.reader.stream()};
  const OnDevice on{request.first->tensor.place};
  if (prepared.declined) {
    call.workspace_bytes = SIZE_MAX;
    static_cast<void>(prepared.bound->launch(call));
    return nb::none();
  }

  request.refuse_overlaps(*this);
  std::vector<nb::object> made;
  const auto allocate = [&](const nb::object& make) {
    static const std::string label = "a new tensor";
    return request.reader.read(made.emplace_back(make()), label, /*is_written=*/true, /*is_new=*/true)
        .address;
  };
  for (std::size_t output = 0; output < prepared.make_outputs.size(); ++output) {
    const std::size_t index = prepared.binding.outputs[output].argument;
    arguments[index].address = allocate(prepared.make_outputs[output]);
    request.given[index].object = made.back();
  }
  if (prepared.make_workspace.is_valid()) {  // freed at once: the allocator reuses it in stream order
    call.workspace = allocate(prepared.make_workspace);
    call.workspace_bytes = prepared.workspace_bytes;
  }
  nb::list written;
  for (std::size_t index = 0; index < count; ++index) {
    const Argument& argument = *arguments_[index];
    const nb::handle object = request.given[index].object;
    if (!object.is_valid()) continue;
    if (!argument.is_tensor)
      arguments[index].bits = scalar_bits(object, prepared.binding.types[index], argument.name);
    if (argument.is_tensor && argument.use != Use::in) written.append(object);
  }
  bool launched = false;
  {
    const nb::gil_scoped_release others_may_run;
    launched = prepared.bound->launch(call);
  }
  if (!launched) return nb::none();
  return written.size() == 1 ? nb::object{written[0]} : nb::tuple{written};
}

nb::object Operator::plan(const std::string& device, const nb::kwargs& dims) {
  const Place place = Place::parse(device);
  const auto [names, values] = dims_of(dims);
  const OnDevice on{place};
  const ChosenPlan chosen = bound(place.backend, names).choose({.dims = values, .workspace_bytes = SIZE_MAX});
  if (chosen.declined) return nb::none();
  if (!chosen.plan)
    return nb::make_tuple("default", "", "", "{}", "there is nothing to compute", 0, nb::none(), nb::none(),
                          nb::none());
  const Choice& choice = chosen.choice;
  const ConfigRow& config = *choice.kernel->config_row;
  const auto time = [&](std::optional<double> WinnerRow::* column) {
    return choice.winner != nullptr && choice.winner->*column ? nb::cast(*(choice.winner->*column))
                                                              : nb::none();
  };
  const BaselineRow* baseline = choice.winner != nullptr && choice.winner->us
                                    ? book_->catalog().contents().baseline(*choice.winner)
                                    : nullptr;
  return nb::make_tuple(name_of(choice.match), config.id, config.variant, config.params, choice.reason(),
                        chosen.workspace_bytes(), time(&WinnerRow::us), time(&WinnerRow::vendor_us),
                        baseline != nullptr ? nb::cast(*choice.winner->us * baseline->speed) : nb::none());
}

nb::list Operator::signature() const {
  const DeviceInfo any;
  nb::list roles;
  for (const auto& [argument, type, axes] :
       outline(definition(), any, make_options(definition(), parse_settings(spec_.options), any.fp8()))) {
    constexpr std::array uses{"in", "out", "inout"};
    const std::string scalar =
        std::string{type && is_integer(*type) ? "int" : "float"} + (argument->has_default ? "?" : "");
    const std::string role = argument->is_tensor ? uses.at(static_cast<std::size_t>(argument->use)) : scalar;
    roles.append(nb::make_tuple(argument->name, type ? role : "absent"));
  }
  for (const Dim& dim : definition().dims) roles.append(nb::make_tuple(dim.name, "dim"));
  return roles;
}

}  // namespace tb::python
