#include "tuner/compile/variant_code.hpp"

#include <map>
#include <set>

#include "spaces/support/error.hpp"
#include "spaces/support/hash.hpp"
#include "tuner/compile/triton.hpp"
#include "tuner/compile/unit.hpp"
#include "tuner/files.hpp"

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

// Code objects that someone else has built, read once.
class PrebuiltCode final : public VariantCode {
 public:
  PrebuiltCode(const OperatorSource& origin, Variant variant)
      : folder_(origin.folder), variant_(std::move(variant)) {
    constexpr std::size_t most_files = 4096;
    std::set<std::string> paths{variant_.object};
    for (const Param& param : variant_.params) {
      for (const std::string& path : std::exchange(paths, {})) {
        for (const Value& value : param.values)
          paths.insert(fill_placeholders(path, {{param.name, value.to_string()}}));
        if (paths.size() > most_files)
          reject("{}: stands for more than the limit of {} files", variant_.object, most_files);
      }
    }
    for (const std::string& path : paths) {
      if (std::error_code error; !std::filesystem::exists(folder_ / path, error)) continue;
      std::string bytes = read_file(folder_ / path);
      if (!bytes.starts_with("\177ELF"))
        reject("{}: is no code object; take it out of its bundle, if it is in one",
               (folder_ / path).string());
      all_ = hash_id({all_, bytes});
      files_[path] = {hash_id({bytes}), std::move(bytes)};
    }
    if (files_.empty())
      reject("{}: there is no such file, for any value of the parameters",
             (folder_ / variant_.object).string());
  }

  [[nodiscard]] std::string code_id(const DeviceInfo& device, const Macros& macros,
                                    std::string_view /*maker*/) const override {
    const std::string path = fill_placeholders(variant_.object, macros);
    std::string id = hash_id({device.target, files_.contains(path) ? files_.at(path).hash : all_ + path});
    for (const std::string& kernel : variant_.kernels) id = hash_id({id, fill_placeholders(kernel, macros)});
    return id;
  }
  [[nodiscard]] std::variant<Unit, std::string> code(const DeviceInfo& /*device*/,
                                                     const Macros& macros) const override {
    const std::string path = fill_placeholders(variant_.object, macros);
    if (!files_.contains(path)) reject("{}: there is no such file", (folder_ / path).string());
    return files_.at(path).bytes;
  }
  [[nodiscard]] std::string maker() const override { return "a prebuilt file"; }
  [[nodiscard]] bool is_prebuilt() const override { return true; }

 private:
  struct File {
    std::string hash, bytes;
  };
  std::filesystem::path folder_;
  Variant variant_;
  std::map<std::string, File> files_;
  std::string all_;  // a hash of them
};

class TiedCode final : public VariantCode {
 public:
  TiedCode(std::string hash, std::shared_ptr<const VariantCode> code)
      : hash_(std::move(hash)), code_(std::move(code)) {}

  [[nodiscard]] std::string code_id(const DeviceInfo& device, const Macros& macros,
                                    std::string_view maker) const override {
    return hash_id({hash_, code_->code_id(device, macros, maker)});
  }
  [[nodiscard]] std::variant<Unit, std::string> code(const DeviceInfo& device,
                                                     const Macros& macros) const override {
    return code_->code(device, macros);
  }
  [[nodiscard]] std::string maker() const override { return code_->maker(); }
  [[nodiscard]] bool is_prebuilt() const override { return code_->is_prebuilt(); }

 private:
  std::string hash_;
  std::shared_ptr<const VariantCode> code_;
};

}  // namespace

std::unique_ptr<const VariantCode> tied_to(std::string hash, std::shared_ptr<const VariantCode> code) {
  return std::make_unique<TiedCode>(std::move(hash), std::move(code));
}

std::unique_ptr<const VariantCode> variant_code(const OperatorSource& origin, const Variant& variant) {
  if (variant.is_library()) return std::make_unique<LibraryCode>(variant.library);
  if (!variant.object.empty()) return std::make_unique<PrebuiltCode>(origin, variant);
  if (variant.is_triton()) return triton_code(origin, variant);
  return std::make_unique<Source>(origin, variant);
}

}  // namespace tb
