#include "tuner/ship/verification.hpp"

#include "db/keys.hpp"
#include "tuner/compile/signatures.hpp"

namespace tb {
namespace {

// Empty if the kernel cannot run this shape on this device.
std::optional<Problem> problem_for(const Catalog& catalog, const KernelRow& kernel, const std::string& shape,
                                   const DeviceInfo& device) {
  const Definition& definition = catalog.definition(kernel.definition);
  Problem problem{definition, device, make_shape(definition, parse_settings(shape), device.fp8())};
  const Config config = catalog.config(kernel);
  if (!problem.admits(config) || macros_key(problem.macros(config)) != kernel.macros) return std::nullopt;
  return problem;
}

std::optional<CandidateCode> code_for(const Catalog& catalog, const std::string& kernel_id,
                                      const std::string& shape, const DeviceInfo& device) {
  const Contents& contents = catalog.contents();
  const KernelRow& kernel = contents.kernels.at(kernel_id);
  if (!problem_for(catalog, kernel, shape, device)) return std::nullopt;
  const Definition& definition = catalog.definition(kernel.definition);
  const ConfigRow& row = contents.configs.at(kernel.config);
  return CandidateCode{definition.text,
                       row.variant,
                       row.params,
                       kernel.macros,
                       contents.code.at(kernel.code).object.bytes,
                       contents.code.at(kernel.code).compiler};
}

std::optional<CandidateCode> fallback_for(const Catalog& catalog, const WinnerRow& winner,
                                          std::string_view role, const DeviceInfo& device) {
  const std::string& options = catalog.contents().kernels.at(winner.kernel).options;
  for (const FallbackRow& row : catalog.contents().fallbacks) {
    if (row.device != winner.device || row.op != winner.op || row.options != options || row.role != role)
      continue;
    if (auto candidate = code_for(catalog, row.kernel, winner.shape, device)) return candidate;
  }
  return std::nullopt;
}

}  // namespace

void check_launch_steps(const Catalog& catalog, std::vector<Verdict>& verdicts) {
  const Contents& contents = catalog.contents();
  for (Verdict& verdict : verdicts) {
    const WinnerRow& winner = *verdict.winner;
    const DeviceInfo device = catalog.device(winner.device);
    std::vector<const KernelRow*> kernels{&contents.kernels.at(winner.kernel)};
    for (const FallbackRow& row : contents.fallbacks) {
      if (row.device == winner.device && row.op == winner.op && row.options == kernels[0]->options)
        kernels.push_back(&contents.kernels.at(row.kernel));
    }
    for (const KernelRow* kernel : kernels) {
      const auto problem = problem_for(catalog, *kernel, winner.shape, device);
      const auto misfit = problem ? find_misfit(*problem, catalog.config(*kernel),
                                                contents.code.at(kernel->code).object.bytes)
                                  : std::nullopt;
      if (!misfit) continue;
      verdict = {&winner, std::string{status::compile_error},
                 fmt::format("{}: {}", contents.configs.at(kernel->config).variant, *misfit)};
      break;
    }
  }
}

Verdict verify_winner(const Catalog& catalog, const WinnerRow& winner, const DeviceInfo& info,
                      DeviceWorker& device, const VerifySettings& settings) {
  const auto candidate = code_for(catalog, winner.kernel, winner.shape, info);
  if (!candidate) return {&winner, std::string{skipped}, "it would not be chosen on this device"};
  const Definition& definition = catalog.definition(catalog.contents().kernels.at(winner.kernel).definition);
  const bool has_own_data =
      std::ranges::any_of(definition.args, [](const Argument& each) { return !each.fill.empty(); });
  auto reference = fallback_for(catalog, winner, role::reference, info);
  if (!reference) return {&winner, std::string{skipped}, "the file has no reference for it"};
  StageRequest stage{winner.shape, std::move(*reference), {}, has_own_data ? settings.data_folder : ""};
  if (auto prepare = fallback_for(catalog, winner, role::prepare, info))
    stage.prepare.push_back(std::move(*prepare));
  device.set_stage(std::move(stage));
  try {
    const Outcome outcome =
        device.ask(TrialRequest{*candidate, TrialRequest::check_only, settings.must_repeat});
    Verdict verdict{&winner, outcome.status, outcome.message};
    const KernelRow& kernel = catalog.contents().kernels.at(winner.kernel);
    const bool is_of_library =
        catalog.definition(kernel.definition).variants[catalog.config(kernel).variant].is_library();
    if (is_of_library && outcome.status == status::over_limits)
      verdict.status = skipped;  // ours runs instead
    const auto timed = settings.time_again && outcome.status == status::ok
                           ? device.ask(FinalsRequest{{*candidate}})
                           : std::nullopt;
    if (timed) verdict.us = timed->times.front().us;
    if (timed && timed->vendor_us > 0) verdict.vendor_us = timed->vendor_us;
    return verdict;
  } catch (const ShapeFailed& failed) {
    if (has_own_data && failed.kind == ErrorKind::bad_input) {
      return {&winner, std::string{skipped},
              "its test data is not in the file, and --data must name the definition's folder: " +
                  failed.message};
    }
    return {&winner, std::string{failed.kind == ErrorKind::out_of_memory ? skipped : status::crashed},
            failed.message};
  }
}

}  // namespace tb
