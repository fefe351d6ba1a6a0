#include "tuner/session/candidate.hpp"

#include "db/keys.hpp"
#include "spaces/problem/space.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/hash.hpp"

namespace tb {
namespace {

std::string describe_check(const Problem& problem, bool must_repeat) {
  std::string text = must_repeat ? "repeats" : "";
  const std::vector<Operand> operands = problem.operands();
  const std::vector<TestData> data = problem.test_data();
  for (std::size_t index = 0; index < operands.size(); ++index) {
    if (!operands[index].present) continue;
    const auto& [min, max, bound, scalar] = data[index];
    text += fmt::format(" {} {} {} {} {} {} {} {}", name_of(operands[index].type), operands[index].bytes, min,
                        max, bound.relative, bound.absolute, bound.of_rms, scalar);
  }
  return text;
}

Candidate essential(const Task& task, const Problem& problem, std::size_t variant, CompilePool& compilers) {
  return Candidate{task, problem, first_config(problem, variant), true}.submit(compilers);
}

}  // namespace

Config first_config(const Problem& problem, std::size_t variant) {
  auto config = Space{problem, variant}.first();
  if (!config) {
    reject("variant {} of {} must run every shape, and does not admit {}",
           problem.definition().variants[variant].name, problem.definition().name,
           shape_key(problem.definition(), problem.shape()));
  }
  return std::move(*config);
}

Candidate::Candidate(const Task& task, const Problem& problem, Config chosen, bool must_repeat)
    : op(task.op),
      model(task.model),
      config(std::move(chosen)),
      config_row(tb::config_row(task.definition(), config)) {
  std::string steps;
  try {
    macros = problem.macros(config);
    const VariantCode& source = *op->sources[config.variant];
    kernel =
        kernel_row(op->row.id, problem, config, source.code_id(model->info, macros, model->maker_of(source)));
    const Launch launch = problem.launch(config);
    steps = to_string(launch);
    for (const Step& step : launch.steps) check_geometry(model->info, step);
  } catch (const Error& error) {
    refusal = Build{status::over_limits, error.what()};
    steps += error.what();
  }
  fingerprint = hash_id({kernel.code, steps, describe_check(problem, must_repeat) + op->user_data});
}

Candidate& Candidate::submit(CompilePool& compilers) {
  if (!refusal) compiled = compilers.submit(*op->sources[config.variant], *model, macros);
  return *this;
}

bool Candidate::is_built() const {
  return refusal || compiled.wait_for(Seconds{0}) == std::future_status::ready;
}

CandidateCode Candidate::code(SharedDatabase& shared_database) const {
  CodeRow row =
      shared_database.read([&](const Database& database) { return database.get<CodeRow>(kernel.code); });
  return {op->row.json,  config_row.variant,          config_row.params,
          kernel.macros, std::move(row.object.bytes), row.compiler};
}

void Candidate::store(Database& database) const {
  database.add(config_row);
  database.add(kernel);
}

void store_fallback(Database& database, const Candidate& candidate, std::string_view role) {
  const FallbackRow row{candidate.model->row.id, candidate.op->row.op, candidate.kernel.options,
                        std::string{role}, candidate.kernel.id};
  // General and spare kernels differ in their configs. The others differ only where they bake in a shape.
  const char* same_purpose = role == role::general || role == role::spare ? "config = ?6 OR definition != ?7"
                                                                          : "macros = ?5 OR definition != ?7";
  database.remove<FallbackRow>(fmt::format("WHERE device = ?1 AND op = ?2 AND options = ?3 AND role = ?4 AND "
                                           "EXISTS (SELECT 1 FROM kernels WHERE id = kernel AND ({}))",
                                           same_purpose),
                               row.device, row.op, row.options, row.role, candidate.kernel.macros,
                               candidate.kernel.config, candidate.kernel.definition);
  candidate.store(database);
  database.add(row);
}

Essentials::Essentials(const Task& task, const Problem& problem, CompilePool& compilers)
    : plain(essential(task, problem, task.definition().plain, compilers)),
      reference(essential(task, problem, task.definition().reference, compilers)) {
  if (const auto variant = task.definition().prepare) prepare = essential(task, problem, *variant, compilers);
}

std::optional<std::string> Essentials::failure() const {
  for (const Candidate* each : {&reference, &plain, prepare ? &*prepare : nullptr}) {
    if (each == nullptr || each->build().status == status::ok) continue;
    return fmt::format("variant {} does not {}: {}", each->config_row.variant,
                       each->build().status == status::over_limits ? "launch" : "compile",
                       first_error(each->build().message));
  }
  return std::nullopt;
}

void Essentials::store(Database& database) const {
  store_fallback(database, reference, role::reference);
  if (prepare) store_fallback(database, *prepare, role::prepare);
}

}  // namespace tb
