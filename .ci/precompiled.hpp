// What most files would parse and instantiate again, compiled once for the sanitizers' build and clang-tidy.
// fmt is left out, since the HIP stand-in builds it in another way.
#include <gmock/gmock.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <filesystem>
#include <fstream>
#include <future>
#include <nlohmann/json.hpp>
#include <random>
#include <ranges>
#include <set>
#include <thread>
#include <unordered_map>
#include <variant>

inline std::string precompiled_uses(const std::string& text) {
  using Json = nlohmann::ordered_json;
  Json json = Json::parse(text);
  json["list"].push_back(Json{{"text", text}, {"number", 1.0}, {"count", std::int64_t{1}}});
  for (const auto& [key, value] : json.items()) json[key] = value.at(key).get<std::string>();
  return json == json[text] ? text : json.dump();
}
