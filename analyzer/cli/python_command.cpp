#include "cli/python_command.h"

#include "support/environment.h"
#include "support/files.h"

#include <llvm/ADT/StringExtras.h>

namespace ddplint {
namespace {

namespace fs = std::filesystem;

/// Where the package that belongs to this program can be, the likeliest first.
std::vector<fs::path> packageFolders() {
  std::vector<fs::path> folders;
  if (const char *search = std::getenv("PYTHONPATH"))
    for (const llvm::StringRef folder : llvm::split(search, ':'))
      if (!folder.empty())
        folders.emplace_back(folder.str());
  std::error_code error;
  const fs::path prefix = programFolder().parent_path();
  std::vector<fs::path> sites{prefix}; // As `pip install --target` lays it out.
  for (const char *library : {"lib", "lib64"})
    for (const fs::directory_entry &entry : fs::directory_iterator(prefix / library, error))
      if (entry.path().filename().string().starts_with("python3"))
        sites.insert(sites.end(), {entry.path() / "site-packages", entry.path() / "dist-packages"});
  for (const fs::path &site : sites) {
    if (fs::exists(site / "ddplint-" DDPLINT_VERSION ".dist-info", error))
      folders.push_back(site);
    if (const fs::path link = site / "ddplint.pth"; fs::exists(link, error)) // From ./dev.
      folders.emplace_back(llvm::StringRef(readFile(link)).trim().str());
  }
  return folders;
}

} // namespace

std::string interpreterOf(const std::string &requested) {
  const fs::path chosen = findPython(requested);
  std::error_code error;
  return fs::exists(chosen / "bin/python", error) ? chosen / "bin/python" : chosen;
}

std::vector<std::string> pythonCommand(const std::string &requested, const std::string &module) {
  std::error_code error;
  for (const fs::path &folder : packageFolders())
    if (const fs::path start = folder / "ddplint/start.py"; fs::exists(start, error))
      return {interpreterOf(requested), fs::absolute(start), module};
  return {interpreterOf(requested), "-m", module};
}

} // namespace ddplint
