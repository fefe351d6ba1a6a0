// tunebook.Op: an operator with its options fixed, called with a framework's tensors on any device. The GIL
// guards its members, and is released for the launch.
#pragma once

#include <map>
#include <memory>
#include <unordered_map>

#include "runtime/python/binding.hpp"

namespace tb::python {

class Operator {
 public:
  Operator(std::shared_ptr<OpenBook> book, std::string name, std::string options, bool only_if_faster,
           bool between, bool lone);
  Operator(const Operator&) = delete;

  // Gives the outputs, or None if the call is declined.
  nb::object call(const nb::args& arguments, const nb::kwargs& keywords);
  // The same with F.linear's rules: the leading axes of the first tensor count rows, and are those of the
  // output too. What we cannot run is declined.
  nb::object call_on_rows(const nb::args& arguments);
  // Whether that would launch. If not, this counts as the declined call.
  bool takes_rows(const nb::args& arguments);

  // Chooses for a dense shape, and loads the code. None if it is declined.
  nb::object plan(const std::string& device, const nb::kwargs& dims);

  [[nodiscard]] const std::string& name() const { return spec_.name; }
  [[nodiscard]] bool is_known() const { return definition_ != nullptr; }  // to the book
  [[nodiscard]] const Definition& definition() const;                     // throws not_found if it is not
  // (name, role) of each argument and dim. Roles: in, out, inout, absent, int, float and dim; int? and float?
  // have defaults.
  [[nodiscard]] nb::list signature() const;

 private:
  struct Prepared {
    Binding binding;
    const BoundOperator* bound = nullptr;  // null: nothing is to be done but decline
    bool declined = true;
    std::vector<nb::object> make_outputs;
    nb::object make_workspace;  // may be null
    std::size_t workspace_bytes = 0;
  };
  struct Request;

  std::shared_ptr<const Prepared> prepared_on_rows(Request& request);
  std::shared_ptr<const Prepared> prepared_for(const Request& request);
  Prepared prepare(const Request& request);
  nb::object launch(const Prepared& prepared, Request& request) const;
  nb::object call_unknown(const nb::args& arguments, const nb::kwargs& keywords);
  const BoundOperator& bound(Backend backend, const std::string& dims = {});

  std::shared_ptr<OpenBook> book_;
  BoundOperator::Spec spec_;
  const Definition* definition_ = nullptr;
  std::vector<const Argument*> arguments_;  // those that are from_caller
  std::map<std::pair<Backend, std::string>, BoundOperator> bound_;
  std::unordered_map<std::string, std::shared_ptr<const Prepared>> prepared_;
};

}  // namespace tb::python
