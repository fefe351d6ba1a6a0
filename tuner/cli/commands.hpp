// The commands of `tune`, one file each, and the flags that several share.
#pragma once

#include "tuner/cli/command.hpp"
#include "tuner/results/stored_shapes.hpp"

namespace tb {

void add_tuning(Command& root);
void add_devices(Command& root);
void add_ops(Command& root);
void add_shapes(Command& root);
void add_space(Command& root);
void add_show(Command& root);
void add_report(Command& root);
void add_replay(Command& root);
void add_query(Command& root);
void add_compile(Command& root);
void add_verify(Command& root);
void add_pack(Command& root);
void add_merge(Command& root);
void add_diff(Command& root);
void add_ban(Command& root);
void add_pin(Command& root);
void add_baseline(Command& root);
void add_run(Command& root);
void add_pretuned(Command& root);
void add_fit(Command& root);

inline void add_model_flags(Command& command, ShapeQuery& query) {
  command.option("--tp", query.tp, "Tensor-parallel ranks, for a model's config");
  command.option("--tokens", query.tokens, "Token counts, for a model's config");
  command.option("--for", query.engine, "vllm or transformers: the calls that this engine makes for a model");
  command.option("--block-size", query.block_size, "With --for vllm, the server's --block-size; default 16");
}

// --op, --shapes, the flags for a model, and a shape given as words.
struct ShapeFlags {
  std::string op;
  ShapeQuery query{.read_database = read_stored_shapes};
  std::vector<std::string> words;

  void add_to(Command& command) {
    command.option("--op", op, "A built-in operator's name, or a definition file");
    command.option("--shapes", query.files,
                   "Shape files, logs, models, databases, or names of bundled lists");
    add_model_flags(command, query);
    command.option("shape", words, "Shapes as words, as in m=1,16 n=8192 k=8192");
  }
};

}  // namespace tb
