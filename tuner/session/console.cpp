#include "tuner/session/console.hpp"

#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdio>
#include <map>

#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"

namespace tb {

Console::Console() : is_terminal_(::isatty(STDERR_FILENO) != 0) {}

Console::~Console() { erase_progress(); }

void Console::release_held_notes() {
  const std::scoped_lock lock{mutex_};
  std::fputs(std::exchange(held_, std::nullopt).value_or("").c_str(), stderr);
}

void Console::erase_progress() {
  const std::scoped_lock lock{mutex_};
  if (std::exchange(progress_shown_, false)) std::fputs("\r\033[K", stderr);
}

// A closed terminal or a full log must not end a night's run, so failures to write are ignored.
void Console::note(const std::string& text) {
  const std::scoped_lock lock{mutex_};
  erase_progress();
  if (held_) {
    *held_ += text + '\n';
  } else {
    std::fputs((text + '\n').c_str(), stderr);
  }
}

void Console::note_once(const std::string& text) {
  const std::scoped_lock lock{mutex_};
  if (said_.insert(text).second) note(text);
}

void Console::progress(const std::string& text) {
  const std::scoped_lock lock{mutex_};
  if (is_terminal_) {
    erase_progress();
    std::fputs(text.c_str(), stderr);
    progress_shown_ = true;
  } else if (const auto now = Clock::now(); now >= next_logged_) {
    next_logged_ = now + std::max<Clock::duration>(std::chrono::seconds{5}, (now - started_) / 20);
    std::fputs((text + '\n').c_str(), stderr);
  }
}

std::string format_duration(Seconds duration) {
  const long long seconds = std::llround(duration.count());
  if (seconds < 60) return fmt::format("{} s", seconds);
  if (seconds < 3600) return fmt::format("{} min {} s", seconds / 60, seconds % 60);
  return fmt::format("{} h {} min", seconds / 3600, seconds % 3600 / 60);
}

Seconds parse_duration(std::string_view text, std::string_view flag) {
  static const std::map<std::string, double, std::less<>> units{
      {"ms", 1e-3}, {"s", 1}, {"sec", 1}, {"m", 60}, {"min", 60}, {"h", 3600}, {"d", 86400}};
  constexpr double year = 365 * 86400.0;
  double seconds = 0;
  for (std::string_view rest = trim(text); !rest.empty();) {
    double number = 0;
    const auto [end, error] =
        std::from_chars(rest.data(), rest.data() + rest.size(), number, std::chars_format::fixed);
    rest.remove_prefix(static_cast<std::size_t>(end - rest.data()));
    const std::size_t unit_end = std::min(rest.find_first_of("0123456789."), rest.size());
    const bool bare = rest.empty() && seconds == 0;
    const auto unit = units.find(bare ? "s" : lower_case(trim(rest.substr(0, unit_end))));
    if (error != std::errc{} || unit == units.end() || number < 0) {
      seconds = 0;
      break;
    }
    seconds += number * unit->second;
    rest.remove_prefix(unit_end);
  }
  if (!(seconds > 0 && seconds <= year)) {
    reject("{}: {} is not a duration above zero, such as 30s, 5m or 8h", flag, quote(text));
  }
  return Seconds{seconds};
}

}  // namespace tb
