#include "tuner/compile/variant_code.hpp"

#include "spaces/support/hash.hpp"
#include "tuner/compile/unit.hpp"

namespace tb {
namespace {

// The kernels are in the library, so all that is stored is the algorithm's name, which is the last macro.
class LibraryCode final : public VariantCode {
 public:
  explicit LibraryCode(std::string library) : library_(std::move(library)) {}

  [[nodiscard]] std::string code_id(const DeviceInfo& device, const Macros& macros,
                                    std::string_view maker) const override {
    return hash_id({library_, maker, device.target, macros.empty() ? "" : macros.back().second});
  }
  [[nodiscard]] std::variant<Unit, std::string> code(const DeviceInfo& /*device*/,
                                                     const Macros& macros) const override {
    return macros.back().second;
  }
  [[nodiscard]] std::string library() const override { return library_; }

 private:
  std::string library_;
};

}  // namespace

std::unique_ptr<const VariantCode> variant_code(const OperatorSource& origin, const Variant& variant) {
  if (variant.is_library()) return std::make_unique<LibraryCode>(variant.library);
  return std::make_unique<Source>(origin, variant);
}

}  // namespace tb
