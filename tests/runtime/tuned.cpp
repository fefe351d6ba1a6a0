#include "tests/runtime/tuned.hpp"

#include <unistd.h>

#include "spaces/support/error.hpp"
#include "tuner/files.hpp"
#include "tuner/support/process.hpp"

namespace tb::test {
namespace {

const std::filesystem::path source_folder = std::filesystem::current_path();

struct Databases {
  std::string folder =
      std::filesystem::temp_directory_path() / ("tunebook-runtime-" + std::to_string(::getpid()));
  ~Databases() { std::filesystem::remove_all(folder); }
};

std::string database_for(Backend backend) {
  static const Databases databases;
  const std::string device{name_of(backend)};
  std::string path = databases.folder + "/" + device + ".db";
  if (std::filesystem::exists(path)) return path;
  std::filesystem::create_directories(databases.folder);
  const auto tune = [&](std::vector<std::string> words) {
    words.insert(words.begin(),
                 {"tune", "--db", path, "--device", backend == Backend::cpu ? device : device + ":0"});
    output_of(words);
  };
  tune({"--op", "gemm", "m=40", "n=64", "k=128", "--evals", "1"});
  tune({"--op", operators_folder() / "sums.json", "--shapes", operators_folder() / "shapes.json", "--evals",
        "1"});  // `split`, and not `plain`
  return path;
}

}  // namespace

std::string output_of(std::vector<std::string> words) {
  words.front() = this_program().replace_filename(words.front());
  const Finished finished = run_program(words);
  EXPECT_EQ(finished.status, 0) << finished.errors << finished.output;
  return finished.output;
}

std::filesystem::path operators_folder() { return source_folder / "tests/runtime/operators"; }

void Tuned::SetUp() {
  open_or_skip();
  if (!IsSkipped()) path_ = database_for(backend_);
}

void Tuned::open_or_skip() const {
  ::setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 1);  // for ranks that share the GPU
  ::setenv("ROCM_PATH", *TUNEBOOK_STANDIN != '\0' ? TUNEBOOK_STANDIN : "/nonexistent", 1);
  ::setenv("HIP_STANDIN_DEVICES", "mi308x,mi300x", 1);
  ::setenv("HIP_STANDIN_PCI_DOMAIN", std::to_string(::getpid()).c_str(), 1);
  try {
    open_device(backend_, 0);
  } catch (const Error& error) {
    GTEST_SKIP() << error.what();
  }
}

tb_backend Tuned::backend() const {
  return backend_ == Backend::cpu    ? TB_BACKEND_CPU
         : backend_ == Backend::cuda ? TB_BACKEND_CUDA
                                     : TB_BACKEND_HIP;
}

std::vector<float> Tuned::run_sums(const tunebook::Op& sums, std::int64_t rows, std::int64_t columns,
                                   float value) const {
  const tunebook::DeviceMemory x{backend(), std::vector(rows * columns, value)};
  const tunebook::DeviceMemory total{backend(), std::vector(rows, -1.0F)};
  const tunebook::DeviceMemory workspace{backend(), std::vector(rows * 4 + 64, 7.0F)};
  sums({rows, columns}, {x.data(), total.data(), 2.0F, 1}, {nullptr, workspace.data(), workspace.size()});
  return total.download<float>();
}

INSTANTIATE_TEST_SUITE_P(Backends, TunedOnEach, testing::Values(Backend::cpu, Backend::hip, Backend::cuda),
                         [](const auto& each) { return std::string{name_of(each.param)}; });

}  // namespace tb::test
