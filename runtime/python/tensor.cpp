#include "runtime/python/tensor.hpp"

#include <charconv>

#include "runtime/driver/gpu_device.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"

namespace tb::python {
namespace {

using Code = nb::dlpack::dtype_code;

// DLPackExchangeAPI of DLPack 1.3. The functions return 0, or set a Python error.
struct Exchange {
  std::uint32_t major_version, minor_version;
  const void *earlier_table, *allocate, *export_owned, *import_owned;
  int (*view)(PyObject* object, nb::dlpack::dltensor* tensor);  // may be null
  int (*current_stream)(std::int32_t device_type, std::int32_t device_id, void** stream);
};

struct Framework {
  const Exchange* exchange = nullptr;
  bool is_torch = false;
};

Framework framework_of(nb::handle object) {
  const nb::handle type = object.type();
  static auto* const known = new std::vector<std::pair<nb::object, Framework>>;  // outlives Python
  for (const auto& [each, framework] : *known) {
    if (each.is(type)) return framework;
  }
  constexpr const char* capsule_name = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  const Exchange* table = nullptr;
  if (PyCapsule_IsValid(capsule.ptr(), capsule_name) != 0)
    table = static_cast<const Exchange*>(PyCapsule_GetPointer(capsule.ptr(), capsule_name));
  if (table != nullptr && (table->major_version != 1 || table->view == nullptr)) table = nullptr;
  const Framework framework{table, nb::cast<bool>(framework_hook("is_torch")(object))};
  if (constexpr std::size_t most_types = 32; known->size() < most_types)
    known->emplace_back(nb::borrow(type), framework);
  return framework;
}

// DLPack shows a tensor's memory, and nothing of what PyTorch keeps beside it.
void ask_torch(nb::handle object, const std::string& name, bool is_written) {
  static const nb::handle is_neg = nb::str("is_neg").release();
  static const nb::handle before_write = framework_hook("before_write").release();
  if (object.attr(is_neg)().is(Py_True)) reject("{} is a negated view; pass its resolve_neg()", name);
  if (is_written && !before_write(object).is(Py_True))
    reject("{} is written, and requires a gradient; use torch.no_grad(), or tunebook.functional", name);
}

Place place_of(nb::dlpack::device device, const std::string& name) {
  switch (device.device_type) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value:
    case nb::device::rocm_host::value:
      return {};
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value:
      return {Backend::cuda, device.device_id};
    case nb::device::rocm::value:
      return {Backend::hip, device.device_id};
    default:
      reject("{} is not on a CPU, or an NVIDIA or AMD GPU (its DLPack device type is {})", name,
             device.device_type);
  }
}

Tensor tensor_of(const nb::dlpack::dltensor& view, const std::string& name) {
  Tensor tensor{static_cast<std::byte*>(view.data) + view.byte_offset, place_of(view.device, name),
                view.dtype, static_cast<std::size_t>(view.ndim)};
  if (tensor.rank > max_rank) reject("{} has {} axes, and at most {} are allowed", name, view.ndim, max_rank);
  std::int64_t dense_stride = 1;
  for (std::size_t axis = tensor.rank; axis-- > 0;) {
    tensor.extents[axis] = view.shape[axis];
    tensor.strides[axis] = view.strides != nullptr ? view.strides[axis] : dense_stride;
    dense_stride *= view.shape[axis];
  }
  return tensor;
}

[[noreturn]] void refuse_export(const std::string& name, const nb::python_error& error) {
  const std::string cause = nb::str(error.value()).c_str();
  reject("{} cannot be read as a tensor: {}", name, cause.substr(0, cause.find('\n')));
}

}  // namespace

Place Place::parse(std::string_view text) {
  const std::size_t colon = text.find(':');
  const std::string_view number = colon == std::string_view::npos ? "0" : text.substr(colon + 1);
  const auto backend = parse_backend(text.substr(0, colon));
  int index = 0;
  const auto [end, error] = std::from_chars(number.data(), number.data() + number.size(), index);
  if (!backend || error != std::errc{} || end != number.data() + number.size())
    reject("device {} is not cpu, cuda:N or hip:N", quote(text));
  return {*backend, index};
}

std::string Place::name() const {
  return backend == Backend::cpu ? "cpu" : fmt::format("{}:{}", name_of(backend), index);
}

Tensor TensorReader::read(nb::handle object, const std::string& name, bool is_written, bool is_new) {
  const auto [exchange, is_torch] = framework_of(object);
  if (is_torch && !is_new) ask_torch(object, name, is_written);
  if (exchange == nullptr) return read_slowly(object, name, is_written);
  nb::dlpack::dltensor view;
  if (exchange->view(object.ptr(), &view) != 0) refuse_export(name, nb::python_error{});
  const Tensor tensor = tensor_of(view, name);
  if (!stream_ && tensor.place.backend != Backend::cpu &&
      exchange->current_stream(view.device.device_type, view.device.device_id, &stream_.emplace().handle) !=
          0)
    throw nb::python_error{};
  return tensor;
}

Tensor TensorReader::read_slowly(nb::handle object, const std::string& name, bool is_written) {
  nb::object exported;
  try {
    exported = framework_hook("export")(
        object, stream_ ? nb::cast(reinterpret_cast<std::uintptr_t>(stream_->handle)) : nb::none());
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;
    refuse_export(name, error);
  }
  const nb::object capsule = exported[0];
  nb::ndarray<nb::ro>& array = exported_.emplace_back();
  if (nb::ndarray<> writable; is_written) {
    if (!nb::try_cast(capsule, writable, /*convert=*/false)) reject("{} is written, and is read-only", name);
    array = nb::ndarray<nb::ro>{writable};
  } else if (!nb::try_cast(capsule, array, /*convert=*/false)) {
    reject("{} cannot be read as a tensor: its __dlpack__ gives no DLPack capsule", name);
  }
  nb::dlpack::dltensor view{const_cast<void*>(array.data()),
                            {array.device_type(), array.device_id()},
                            static_cast<std::int32_t>(array.ndim()),
                            array.dtype(),
                            const_cast<std::int64_t*>(array.shape_ptr()),
                            const_cast<std::int64_t*>(array.stride_ptr())};
  if (const nb::object code = exported[1]; !code.is_none()) view.dtype.code = nb::cast<std::uint8_t>(code);
  stream_ = Stream{reinterpret_cast<void*>(nb::cast<std::uintptr_t>(exported[2]))};
  return tensor_of(view, name);
}

std::string type_name(nb::dlpack::dtype element) {
  const int bits = element.bits;
  switch (element.lanes == 1 ? static_cast<Code>(element.code) : Code{255}) {
    case Code::Int:
      return fmt::format("i{}", bits);
    case Code::UInt:
      return fmt::format("u{}", bits);
    case Code::Float:
      return fmt::format("f{}", bits);
    case Code::Bfloat:
      return fmt::format("bf{}", bits);
    case Code::Float8_E4M3FN:
      return "e4m3fn";
    case Code::Float8_E4M3FNUZ:
      return "e4m3fnuz";
    case Code::Float8_E5M2:
      return "e5m2";
    case Code::Bool:
      return "bool";
    default:
      return fmt::format("DLPack type {} of {} bits", int{element.code}, bits * element.lanes);
  }
}

nb::object framework_hook(const char* name) {
  static const nb::handle frameworks = nb::module_::import_("tunebook._frameworks").release();
  return frameworks.attr(name);
}

OnDevice::OnDevice(Place place) {
  if (place.backend == Backend::cpu) return;
  const GpuApi& api = gpu_api(place.backend);
  int current = 0;
  const bool has_one = api.current_ordinal(&current) == gpu::success;  // a new thread has no CUDA context
  if (has_one && current == place.index) return;
  open_device(place.backend, place.index);
  if (has_one) before_ = {place.backend, current};
}

OnDevice::~OnDevice() {
  try {
    if (before_) open_device(before_->backend, before_->index);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a failed device shows at the caller's next use
  }
}

}  // namespace tb::python
