// Reads users' files and the built-in ones, and writes files so that they appear whole or not at all.
#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace tb {

struct EmbeddedFile {
  std::string_view path;  // relative to the source tree: "kernels/gemm/plain.hip"
  std::string_view content;
};

// The JSON files under spaces/ and all of kernels/, as they were at build time, sorted by path.
std::span<const EmbeddedFile> embedded_files();
std::optional<std::string_view> find_embedded(const std::filesystem::path& path);

constexpr std::size_t max_input_file_bytes = std::size_t{256} << 20;

// Rejects a file that is missing, unreadable or over the limit.
std::string read_file(const std::filesystem::path& path, std::size_t limit = max_input_file_bytes);

inline bool is_gzipped(std::string_view content) { return content.starts_with("\x1f\x8b"); }

// Whether it is an SQLite file, of whichever program. Not for a database that this process is writing.
bool is_database(const std::filesystem::path& path);

// Only a database may replace a database.
enum class FileMode : unsigned { writable = 0666, read_only = 0444 };
enum class IfExists : bool { replace, keep };
void write_file(const std::filesystem::path& path, std::string_view content,
                FileMode mode = FileMode::writable, IfExists if_exists = IfExists::replace);

}  // namespace tb
