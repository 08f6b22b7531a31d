#include "support/files.h"

#include "support/error.h"

#include <cerrno>
#include <cstring>
#include <fstream>
#include <sstream>
#include <unistd.h>

namespace ddplint {

std::string readFile(const std::filesystem::path &path) {
  std::ifstream in(path, std::ios::binary);
  if (!in)
    throw InputError("cannot read " + path.string() + ": " + std::strerror(errno));
  std::ostringstream text;
  text << in.rdbuf();
  return std::move(text).str();
}

void writeFile(const std::filesystem::path &path, std::string_view text) {
  const std::string aside = path.string() + "." + std::to_string(getpid()) + ".tmp";
  std::ofstream out(aside, std::ios::binary);
  out << text;
  out.close();
  if (out && std::rename(aside.c_str(), path.c_str()) == 0)
    return;
  const std::string reason = std::strerror(errno);
  std::remove(aside.c_str());
  throw InputError("cannot write " + path.string() + ": " + reason);
}

} // namespace ddplint
