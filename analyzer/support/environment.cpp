#include "support/environment.h"

#include <cstdlib>

namespace ddplint {

namespace fs = std::filesystem;

std::string environmentValue(const char *name) {
  const char *value = std::getenv(name);
  return value != nullptr ? value : "";
}

fs::path programFolder() {
  std::error_code error;
  return fs::read_symlink("/proc/self/exe", error).parent_path();
}

std::vector<std::string> libraryFolders() {
  return {programFolder().parent_path() / "lib/ddplint", programFolder()};
}

fs::path userCacheFolder() {
  if (const fs::path base = environmentValue("XDG_CACHE_HOME"); base.is_absolute())
    return base / "ddplint";
  const fs::path home = environmentValue("HOME");
  return home.is_absolute() ? home / ".cache/ddplint" : fs::path();
}

} // namespace ddplint
