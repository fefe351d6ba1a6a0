// Finds what other shapes and other devices have shown, to start a shape's search from.
#pragma once

#include <map>
#include <mutex>
#include <set>

#include "tuner/session/context.hpp"
#include "tuner/session/task.hpp"

namespace tb {

class Precedents {
 public:
  // Starts with the shapes that have a winner in the database.
  Precedents(SharedDatabase& shared_database, const std::deque<Operator>& operators);

  void add(const Task& task);

  // The nearest few of the same operator and options, with their trials.
  std::vector<Precedent> near(const Task& task);

 private:
  // Ordered by the last dims first, which puts the token counts of one weight matrix side by side.
  struct Point {
    std::vector<std::int64_t> reversed_dims;
    std::string device;
    friend auto operator<=>(const Point&, const Point&) = default;
  };
  void insert(const Definition& definition, const Shape& shape, const std::string& device);
  Precedent load(const Task& task, const Point& point);

  SharedDatabase& shared_database_;
  std::mutex mutex_;
  std::map<std::pair<std::string, std::string>, std::set<Point>> points_;  // by operator and options
  std::map<std::string, std::optional<Config>> configs_;                   // by id
};

}  // namespace tb
