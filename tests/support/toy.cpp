#include "tests/support/toy.hpp"

#include <sqlite3.h>

#include <fstream>
#include <thread>

#include "spaces/support/text.hpp"
#include "tuner/support/process.hpp"

namespace tb::test {
namespace {

namespace fs = std::filesystem;

constexpr const char* plain_source = R"(
extern "C" __global__ void plain(const float* x, float* y, float* z, long long n) {
  const long long i = blockIdx.x * 64LL + threadIdx.x;
  if (i >= n) return;
  y[i] += 2 * x[i];
  z[i] = x[i] + 3;
})";

// The numbers are those of Kind.
constexpr const char* tuned_source = R"(
__device__ int launches;
extern "C" __global__ void tuned(float* x, float* y, float* z, long long n, long long kind, long long slow) {
  const long long i = blockIdx.x * 64LL + threadIdx.x;
  if (i >= n) return;
  y[i] += 2 * x[i];
  if (kind == 1 ? i < n / 2 : kind != 2 || i >= n / 2) z[i] = x[i] + 3;
  if (i > 0) return;
  if (kind == 3) z[n] = 0;
  if (kind == 4) *reinterpret_cast<volatile float*>(slow + 8) = 0;
  if (kind == 6) x[0] = 5;
  if (kind == 7 && (n == 3 || n == 4)) z[0] = 0;
  if (kind == 9) z[0] = __int_as_float(__float_as_int(z[0]) ^ (++launches & 1));
  volatile float* own = y;
  for (long long step = 0; kind == 5 || step < slow * 1000; ++step) *own = *own;
})";

constexpr const char* toy_definition = R"json({
  "name": "toy", "dims": ["n"], "bytes": "16 * n",
  "args": [{"name": "x", "type": "f32", "shape": ["n"], "use": "in"},
           {"name": "y", "type": "f32", "shape": ["n"], "use": "inout"},
           {"name": "z", "type": "f32", "shape": ["n"], "use": "out"},
           {"name": "n", "type": "i64"}],
  "variants": {
    "plain": {"source": "plain.hip", "launch": [{"kernel": "plain", "grid": ["ceil_div(n, 64)"], "block": [64]}]},
    "tuned": {"source": "tuned.hip", "launch_only": ["KIND", "SLOW"],
              "launch": [{"kernel": "tuned", "grid": ["ceil_div(n, 64)"], "block": [64],
                          "shared": "2 ** 24 if KIND == 8 else 0",
                          "args": ["x", "y", "z", "n", "KIND", "SLOW"]}]}}})json";

std::string content_or_nothing(const fs::path& path) {
  std::ostringstream content;
  content << std::ifstream{path}.rdbuf();
  return content.str();
}

}  // namespace

Toy::Toy() {
  fs::create_directory(temporary_);
  write_file("plain.hip", plain_source);
  write_file("tuned.hip", tuned_source);
  define({sound}, {0, 1});
  write_shapes({100});
}

void Toy::define(const std::vector<int>& kinds, const std::vector<int>& slows) {
  auto definition = nlohmann::ordered_json::parse(toy_definition);
  definition["variants"]["tuned"]["params"] = {{"KIND", kinds}, {"SLOW", slows}};
  write_file("toy.json", definition.dump());
}

void Toy::write_shapes(const std::vector<int>& sizes) {
  write_file("shapes.json", json::array({{{"n", sizes}}}).dump());
}

void Toy::edit(const std::string& path, const std::string& from, const std::string& to) {
  std::string text = read_file(path);
  write_file(path, text.replace(text.find(from), from.size(), to));
}

std::vector<std::string> Toy::words(const std::string& command) const {
  std::vector<std::string> result{"TMPDIR=" + temporary_};
  const std::string line = variables_ + " " + command;
  for (const std::string_view word : split(line, " "))
    result.push_back(word == "tune" ? this_program().replace_filename("tune").string() : std::string{word});
  return result;
}

Finished Toy::succeed(const std::string& command) const {
  Finished finished = run(command);
  EXPECT_EQ(finished.status, 0) << command << '\n' << finished.errors;
  return finished;
}

json Toy::json_of(const std::string& command) const {
  return json::parse(succeed(command + " --json").output);
}

std::string Toy::tuning(const std::string& flags) const {
  return "tune --op toy.json --shapes shapes.json --strategy exhaustive --device " + device_ + " " + flags;
}

std::vector<json> Toy::trials(const std::string& database) const {
  auto all = json_of("tune show --trials " + database).get<std::vector<json>>();
  std::erase_if(all, [](const json& trial) { return trial.at("variant") != "tuned"; });
  return all;
}

std::vector<std::string> Toy::ask(const std::string& sql, const std::string& database) {
  std::vector<std::string> values;
  sqlite3* connection = nullptr;
  sqlite3_open_v2(database.c_str(), &connection, SQLITE_OPEN_READONLY, nullptr);
  sqlite3_busy_timeout(connection, 10'000);
  const auto take = [](void* to, int, char** row, char**) {
    static_cast<std::vector<std::string>*>(to)->emplace_back(*row != nullptr ? *row : "");
    return 0;
  };
  sqlite3_exec(connection, sql.c_str(), take, &values, nullptr);
  sqlite3_close(connection);
  return values;
}

std::size_t Toy::count(const std::string& sql, const std::string& database) {
  return ask("SELECT 1 FROM " + sql, database).size();
}

std::vector<pid_t> Toy::processes(const std::string& word) const {
  std::vector<pid_t> found;
  for (const auto& entry : fs::directory_iterator{"/proc"}) {
    const auto pid = static_cast<pid_t>(std::strtol(entry.path().filename().c_str(), nullptr, 10));
    if (pid > 0 && content_or_nothing(entry.path() / "cmdline").find(word) != std::string::npos &&
        content_or_nothing(entry.path() / "environ").find("TMPDIR=" + temporary_) != std::string::npos) {
      found.push_back(pid);
    }
  }
  return found;
}

std::vector<std::string> Toy::files_in(const std::string& folder) {
  std::vector<std::string> names;
  for (const auto& entry : fs::directory_iterator{folder}) names.push_back(entry.path().filename());
  std::ranges::sort(names);
  return names;
}

void Toy::expect_nothing_left_behind() const {
  EXPECT_TRUE(eventually([&] { return processes().empty(); }));
  EXPECT_THAT(files_in(temporary_), IsEmpty());
}

bool Toy::eventually(const std::function<bool()>& condition) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::minutes{2};
  while (!condition()) {
    if (std::chrono::steady_clock::now() > end) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds{5});
  }
  return true;
}

}  // namespace tb::test
