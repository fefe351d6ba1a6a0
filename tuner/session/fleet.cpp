#include "tuner/session/fleet.hpp"

#include <algorithm>
#include <charconv>
#include <future>

#include "db/keys.hpp"
#include "runtime/driver/chips.hpp"
#include "spaces/support/error.hpp"
#include "spaces/support/text.hpp"

namespace tb {
namespace {

using Offers = std::map<Backend, Offer>;

Offers survey_host(const Host& host, const DeviceChoice& choice, const Stop& stop) {
  Offers offers;
  for (const Backend backend : {Backend::hip, Backend::cuda, Backend::cpu}) {
    if (choice.backend.value_or(backend) == backend) offers[backend] = survey(host, backend, stop);
  }
  return offers;
}

bool is_usable(const Offer& offer) { return !offer.devices.empty() && !offer.compiler.empty(); }

std::string why_unusable(Backend backend, const Offer& offer) {
  return fmt::format("{}: {}", name_of(backend),
                     offer.devices.empty() ? offer.no_devices : offer.no_compiler);
}

std::vector<Backend> choose_backends(const std::vector<Offers>& hosts, const DeviceChoice& choice,
                                     Console& console) {
  std::vector<Backend> chosen;
  std::vector<std::string> reasons;
  const auto consider = [&](Backend backend) {
    if (std::ranges::any_of(hosts, [&](const Offers& offers) { return is_usable(offers.at(backend)); })) {
      chosen.push_back(backend);
    } else {
      reasons.push_back(why_unusable(backend, hosts.front().at(backend)));
    }
  };
  if (choice.backend) {
    consider(*choice.backend);
  } else {
    consider(Backend::hip);
    if (chosen.empty() || choice.all) consider(Backend::cuda);
    if (chosen.empty()) {
      console.note(fmt::format("No GPU is usable, so the CPU is used ({}; {})", reasons[0], reasons[1]));
      consider(Backend::cpu);
    }
  }
  if (chosen.empty()) fail(ErrorKind::device, "no device is usable: {}", reasons.back());
  return chosen;
}

std::vector<int> chosen_indices(Backend backend, const Offer& offer, const DeviceChoice& choice) {
  const auto count = static_cast<int>(offer.devices.size());
  std::vector<int> indices = choice.indices;
  for (int index = 0; choice.indices.empty() && index < (choice.all ? count : 1); ++index)
    indices.push_back(index);
  if (indices.back() >= count) {
    reject("--device: there is no {}:{}; {} has {}", name_of(backend), indices.back(), offer.machine,
           counted(count, "such device"));
  }
  return indices;
}

const DeviceModel& model_of(Fleet& fleet, const DeviceInfo& info, const std::string& compiler) {
  for (const DeviceModel& model : fleet.models) {
    if (is_same_model(model.info, info)) return model;
  }
  return fleet.models.emplace_back(DeviceModel{info, device_row(info), compiler});
}

}  // namespace

std::string DeviceModel::maker_of(const VariantCode& source) const {
  if (std::string own = source.maker(); !own.empty()) return own;
  const std::string library = source.library();
  return library.empty() ? compiler : libraries.contains(library) ? libraries.at(library) : "";
}

DeviceChoice parse_device_choice(std::string_view text) {
  if (text.empty() || text == "all") return {.all = !text.empty()};
  const auto refuse = [&] {
    reject("--device: {} is not cpu, all, or a list such as hip:4-7 or cuda:0,2", quote(text));
  };
  const auto number = [&](std::string_view digits) {
    int value = -1;
    const char* stop = std::from_chars(digits.data(), digits.data() + digits.size(), value).ptr;
    if (stop != digits.data() + digits.size() || value < 0 || value > 1023) refuse();
    return value;
  };
  const std::size_t colon = text.find(':');
  DeviceChoice choice{.backend = parse_backend(text.substr(0, colon))};
  if (!choice.backend) refuse();
  if (colon == std::string_view::npos) return choice;
  std::set<int> indices;
  for (const std::string_view part : split(text.substr(colon + 1), ", ")) {
    const int last = number(part.substr(part.find('-') + 1));
    const int first = number(part.substr(0, part.find('-')));
    if (first > last) refuse();
    for (int index = first; index <= last; ++index) indices.insert(index);
  }
  if (indices.empty()) refuse();
  choice.indices.assign(indices.begin(), indices.end());
  return choice;
}

Offer survey(const Host& host, Backend backend, const Stop& stop, bool with_devices) {
  try {
    return Worker{host, stop}.ask(SurveyRequest{backend, with_devices}, Seconds{120});
  } catch (const WorkerLost& lost) {
    const std::string cause = "while loading the driver, " + lost.message.substr(0, lost.message.find('\n'));
    return {.no_devices = cause, .no_compiler = cause};
  }
}

Fleet assemble_fleet(const std::vector<Host>& hosts, const DeviceChoice& choice, const Stop& stop,
                     Console& console) {
  std::vector<std::future<Offers>> pending;
  pending.reserve(hosts.size());
  for (const Host& host : hosts) {
    pending.push_back(std::async(std::launch::async, survey_host, host, choice, std::cref(stop)));
  }
  std::vector<Offers> offers;
  offers.reserve(hosts.size());
  for (auto& each : pending) offers.push_back(each.get());

  Fleet fleet;
  std::map<std::string, std::size_t> ranks_on;
  for (const Offers& each : offers) ++ranks_on[each.begin()->second.machine];
  std::set<std::string> taken;  // the ranks of one machine see the same GPUs
  const std::vector<Backend> backends = choose_backends(offers, choice, console);
  for (std::size_t rank = 0; rank < hosts.size(); ++rank) {
    Fleet::Builder builder{.host = hosts[rank]};
    for (const Backend backend : backends) {
      const Offer& offer = offers[rank].at(backend);
      const std::string place = hosts.size() > 1 ? fmt::format("{} (rank {}) ", offer.machine, rank) : "";
      if (!is_usable(offer)) {
        console.note(fmt::format("{}is not used: {}", place, why_unusable(backend, offer)));
        continue;
      }
      builder.compilers.push_back(offer.compiler);
      builder.workers =
          std::max<std::size_t>(1, static_cast<std::size_t>(offer.cores) / ranks_on[offer.machine]);
      for (const int index : chosen_indices(backend, offer, choice)) {
        const auto& [info, address] = offer.devices[static_cast<std::size_t>(index)];
        if (backend != Backend::cpu && !taken.insert(offer.machine + ' ' + address).second) continue;
        const std::string label =
            backend == Backend::cpu ? "cpu" : fmt::format("{}:{}", name_of(backend), index);
        fleet.members.push_back({&model_of(fleet, info, offer.compiler), hosts[rank], index, place + label});
        console.note(fmt::format("Using {}{}: {}", place, label, describe(info)));
      }
    }
    if (!builder.compilers.empty()) fleet.builders.push_back(std::move(builder));
  }
  return fleet;
}

void find_libraries(const std::set<std::string>& names, const Fleet& fleet, DeviceModel& model,
                    const Stop& stop, Console& console) {
  const auto member = std::ranges::find(fleet.members, &model, &Fleet::Member::model);
  for (const std::string& name : names) {
    const auto leave_out = [&](const std::string& why) {
      console.note_once(
          fmt::format("The algorithms of {} are not tried: {}", name, why.substr(0, why.find('\n'))));
    };
    try {
      const LibraryRequest request{model.info.backend, member->index, name};
      model.libraries[name] = Worker{member->host, stop}.ask(request, Seconds{120}).version;
    } catch (const Error& error) {
      leave_out(error.what());
    } catch (const WorkerLost& lost) {
      leave_out(lost.message);
    }
  }
}

void use_stored_names(Fleet& fleet, const std::vector<DeviceRow>& stored) {
  for (DeviceModel& model : fleet.models) {
    if (std::ranges::count(stored, model.row.id, &DeviceRow::id) != 0) continue;
    const auto same = std::ranges::find_if(stored, [&](const DeviceRow& row) {
      return is_same_model(model.info, {model.info.backend, row.target, row.name, row.compute_units}) &&
             std::ranges::none_of(fleet.models,
                                  [&](const DeviceModel& other) { return other.row.id == row.id; });
    });
    if (same == stored.end()) continue;
    model.info.name = same->name;
    model.row = device_row(model.info);
  }
}

Fleet fleet_for_target(const Host& host, std::string_view target, const Stop& stop) {
  const DeviceInfo info = typical_device(target);
  const Offer offer = survey(host, info.backend, stop, false);
  if (offer.compiler.empty())
    fail(ErrorKind::failure, "cannot compile for {}: {}", info.target, offer.no_compiler);
  Fleet fleet{.builders = {{host, {offer.compiler}, static_cast<std::size_t>(offer.cores)}}};
  model_of(fleet, info, offer.compiler);
  return fleet;
}

}  // namespace tb
