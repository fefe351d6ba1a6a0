#include "tuner/cli/command.hpp"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <charconv>

#include "spaces/support/descriptor.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"
#include "tunebook/tunebook.h"
#include "tuner/worker/stop.hpp"

namespace tb {
namespace {

constexpr const char* examples = R"(Examples:
  tune --op gemm --shapes llama70b.json      Tune a bundled list of shapes
  tune --shapes config.json --tp 8           Tune every operator of a model
  tune --op gemm m=1,16 n=8192 k=8192        Tune shapes given as words
  tune show tunebook.db                      List the winners
  tune pack tunebook.db -o app.db            Write the file to ship)";

std::int64_t parse_count(const std::string& flag, std::string_view text, std::int64_t least) {
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || end != text.data() + text.size() || number < least) {
    reject("{}: {} is not a whole number of {} or more", flag, quote(text), least);
  }
  return number;
}

Exit complain(Exit status, const char* message) {
  std::fprintf(stderr, "tune: %s\n", message);
  return status;
}

// The root's own positional words are a shape, so a mistyped command would be taken for one.
void refuse_unknown_command(const CLI::App& app, std::string_view word) {
  if (word.starts_with('-') || word.find('=') != std::string_view::npos) return;
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  if (std::ranges::count(names, word) == 0) reject("{}", unknown_name("command", word, names));
}

}  // namespace

Exit Command::main(int argc, char** argv, const std::function<void(Command& root)>& describe) {
  CLI::App app{"Tunes GPU kernels for your shapes, and keeps the winners in one file.", "tune"};
  try {
    Shared shared;
    Command root{app, shared};
    describe(root);
    app.set_version_flag("--version", std::string{"tune "} + tb_version());
    app.require_subcommand(0, 1);
    app.footer(examples);  // after the commands were added, which would inherit it
    if (argc < 2) {
      std::fputs(app.help().c_str(), stderr);
      return Exit::bad_input;
    }
    if (std::string_view{argv[1]} == "help") throw CLI::CallForHelp{};
    refuse_unknown_command(app, argv[1]);
    app.parse(argc, argv);
    CLI::App* chosen = app.get_subcommands().empty() ? &app : app.get_subcommands().front();
    if (chosen != &app && chosen->get_name() != argv[1])  // they would be read as tuning's, and do nothing
      reject("put {} after the command {}", argv[1], chosen->get_name());
    const Exit status =
        std::ranges::find(shared.bodies, chosen, &decltype(shared.bodies)::value_type::first)->second();
    if (std::fflush(stdout) != 0)
      fail(ErrorKind::failure, "cannot write the output: {}", last_system_error());
    return status;
  } catch (const CLI::Success& help) {
    app.exit(help);
    return Exit::success;
  } catch (const CLI::ParseError& error) {
    return complain(Exit::bad_input, fmt::format("{}; see --help", error.what()).c_str());
  } catch (const Stopped&) {
    return complain(Exit::interrupted, "interrupted");
  } catch (const Error& error) {
    const bool is_users = error.kind() == ErrorKind::bad_input || error.kind() == ErrorKind::bad_database;
    return complain(is_users ? Exit::bad_input : Exit::failure, error.what());
  } catch (const std::exception& error) {
    return complain(Exit::failure, error.what());
  }
}

Command Command::subcommand(const std::string& name, const std::string& help) {
  return {*app_->add_subcommand(name, help), *shared_};
}

void Command::option(const std::string& name, std::string& value, const std::string& help, Need need) {
  const auto take = [&value](const CLI::results_t& words) {
    value = words.back();
    return true;
  };
  app_->add_option(name, take, help)->required(need == Need::required)->type_name("TEXT")->default_str(value);
}

void Command::option(const std::string& name, std::vector<std::string>& values, const std::string& help,
                     Need need) {
  const auto take = [&values](const CLI::results_t& words) {
    values = words;
    return true;
  };
  app_->add_option(name, take, help)
      ->required(need == Need::required)
      ->type_name("TEXT")
      ->expected(1, -1)
      ->allow_extra_args();
}

void Command::option(const std::string& name, std::optional<std::int64_t>& value, const std::string& help,
                     std::int64_t least) {
  const auto take = [&value, name, least](const CLI::results_t& words) {
    value = parse_count(name, words.back(), least);
    return true;
  };
  app_->add_option(name, take, help)->type_name("N");
}

void Command::option(const std::string& name, std::vector<std::int64_t>& values, const std::string& help) {
  const auto take = [&values, name](const CLI::results_t& words) {
    for (const auto part : split(words.back(), ", ")) values.push_back(parse_count(name, part, 1));
    return !values.empty();
  };
  app_->add_option(name, take, help)->type_name("N,N");
}

void Command::flag(const std::string& name, bool& value, const std::string& help) {
  app_->add_flag(name, value, help);
}

void Command::on_run(std::function<Exit()> body) { shared_->bodies.emplace_back(app_, std::move(body)); }

}  // namespace tb
