#include "tuner/files.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

#include "spaces/support/descriptor.hpp"
#include "spaces/support/error.hpp"

namespace tb {
namespace {

constexpr std::string_view sqlite_header{"SQLite format 3\0", 16};

}  // namespace

std::optional<std::string_view> find_embedded(const std::filesystem::path& path) {
  const auto files = embedded_files();
  const auto found = std::ranges::find(files, path.lexically_normal().string(), &EmbeddedFile::path);
  if (found == files.end()) return std::nullopt;
  return found->content;
}

std::string read_file(const std::filesystem::path& path, std::size_t limit) {
  const Descriptor file{::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  if (!file) reject("{}: cannot be read: {}", path.string(), last_system_error());
  std::error_code not_regular;
  const auto known_size = std::filesystem::file_size(path, not_regular);
  std::string content;
  std::array<char, 65536> block{};
  while (std::max<std::size_t>(not_regular ? 0 : known_size, content.size()) <= limit) {
    const auto count = ::read(file.get(), block.data(), block.size());
    if (count == 0) return content;
    if (count > 0) content.append(block.data(), static_cast<std::size_t>(count));
    if (count < 0 && errno != EINTR) reject("{}: cannot be read: {}", path.string(), last_system_error());
  }
  reject("{}: is larger than the limit of {} MiB", path.string(), limit >> 20);
}

bool is_database(const std::filesystem::path& path) {
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) return false;
  const Descriptor file{::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  std::string start(sqlite_header.size(), ' ');
  return ::read(file.get(), start.data(), start.size()) > 0 && start == sqlite_header;
}

void write_file(const std::filesystem::path& path, std::string_view content, FileMode mode,
                IfExists if_exists) {
  namespace fs = std::filesystem;
  const auto expect = [&](bool succeeded, ErrorKind kind = ErrorKind::failure) {
    if (!succeeded) fail(kind, "{}: cannot be written: {}", path.string(), last_system_error());
  };
  if (fs::is_other(path) || fs::is_directory(path)) {  // a pipe or a terminal cannot be replaced
    const Descriptor stream{::open(path.c_str(), O_WRONLY | O_CLOEXEC)};
    expect(stream && stream.write_all(content), ErrorKind::bad_input);
    return;
  }
  if (!content.starts_with(sqlite_header) && is_database(path))
    reject("{}: is a database, and would be lost; name another file", path.string());
  for (const std::string_view suffix : {"-wal", "-shm", "-journal"}) {
    const std::string& name = path.native();
    if (name.ends_with(suffix) && is_database(name.substr(0, name.size() - suffix.size())))
      reject("{}: is the name of a database's journal; name another file", name);
  }
  // The draft has no name until it is whole, so a kill leaves nothing behind. Network file systems have
  // no such files.
  const fs::path target = fs::weakly_canonical(fs::absolute(path));
  const std::string draft = fmt::format("{}.{}.tmp", target.string(), ::getpid());
  const auto permissions = static_cast<unsigned>(mode);
  Descriptor file{::open(target.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, permissions)};
  const bool nameless = static_cast<bool>(file);
  if (!nameless)
    file = Descriptor{::open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, permissions)};
  expect(static_cast<bool>(file), ErrorKind::bad_input);
  const std::unique_ptr<const char, int (*)(const char*)> remove_draft{draft.c_str(), ::unlink};
  expect(file.write_all(content) && ::fsync(file.get()) == 0);

  const std::string whole = nameless ? fmt::format("/proc/self/fd/{}", file.get()) : draft;
  const auto name_as = [&](const char* name) {
    return ::linkat(AT_FDCWD, whole.c_str(), AT_FDCWD, name, AT_SYMLINK_FOLLOW) == 0;
  };
  if (name_as(target.c_str()) || (errno == EEXIST && if_exists == IfExists::keep)) return;
  expect((!nameless || name_as(draft.c_str())) && ::rename(draft.c_str(), target.c_str()) == 0);
}

}  // namespace tb
