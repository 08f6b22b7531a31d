#include "support/environment.h"

#include <cstdlib>

#include <algorithm>
#include <array>
#include <unistd.h>

namespace ddplint {
namespace {

bool isPassing(std::string_view variable) {
  static constexpr std::array kStarts{"_=",           "OLDPWD=",        "SHLVL=",
                                      "COLUMNS=",     "LINES=",         "NO_COLOR=",
                                      "FORCE_COLOR=", "WINDOWID=",      "STY=",
                                      "TMUX",         "SSH_",           "TERM_SESSION_ID=",
                                      "XDG_SESSION_", "VSCODE_",        "PRE_COMMIT",
                                      "GIT_AUTHOR_",  "GIT_COMMITTER_", "GIT_INDEX_FILE=",
                                      "GIT_PREFIX=",  "GIT_EDITOR=",    "GIT_REFLOG_ACTION="};
  return std::ranges::any_of(kStarts,
                             [&](const char *start) { return variable.starts_with(start); });
}

std::vector<std::string> variablesIf(bool passing) {
  std::vector<std::string> variables;
  for (char **entry = environ; *entry != nullptr; ++entry)
    if (isPassing(*entry) == passing)
      variables.emplace_back(*entry);
  std::ranges::sort(variables);
  return variables;
}

} // namespace

std::vector<std::string> passingVariables() { return variablesIf(true); }

std::string lastingVariables() {
  std::string text;
  for (const std::string &variable : variablesIf(false))
    text.append(variable).push_back('\0');
  return text;
}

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
