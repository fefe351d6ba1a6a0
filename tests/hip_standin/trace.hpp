// Lets a test see calls that leave no other mark.
#pragma once

#include <cstdlib>
#include <fstream>
#include <string>

namespace standin {

inline void trace(const std::string& line) {
  if (const char* path = std::getenv("HIP_STANDIN_TRACE")) std::ofstream{path, std::ios::app} << line + '\n';
}

}  // namespace standin
