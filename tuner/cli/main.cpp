#include <string_view>

#include "tuner/cli/commands.hpp"
#include "tuner/worker/service.hpp"

int main(int argc, char** argv) {
  using namespace tb;
  if (argc == 2 && std::string_view{argv[1]} == "worker") return run_worker(make_service());
  const auto describe = [](Command& root) {
    add_tuning(root);
    add_devices(root);
    add_ops(root);
    add_shapes(root);
    add_space(root);
    add_show(root);
    add_report(root);
    add_replay(root);
    add_query(root);
    add_compile(root);
    add_verify(root);
    add_pack(root);
    add_merge(root);
    add_diff(root);
    add_ban(root);
    add_pin(root);
    add_baseline(root);
    add_run(root);
    add_pretuned(root);
    add_fit(root);
  };
  return static_cast<int>(Command::main(argc, argv, describe));
}
