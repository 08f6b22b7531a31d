// Keeps the programs that a job starts inside the sandbox, and finds those that the job built.
#include "journal.h"
#include "landlock.h"
#include "replace.h"
#include "view.h"

#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <elf.h>
#include <forward_list>
#include <string_view>
#include <sys/syscall.h>
#include <thread>

using namespace ddplint;
using namespace ddplint::sandbox;
using Words = char *const *;

namespace {

constexpr std::string_view kPreload = "LD_PRELOAD=", kSandbox = "DDPLINT_SANDBOX=";
/// The folder that `kHook` names must lead Python's path, or a script would run unobserved.
constexpr std::string_view kHook = "DDPLINT_HOOK=", kPythonPath = "PYTHONPATH=";

/// The list of libraries to preload, with this one in it.
std::string withThisLibrary(std::string_view libraries) {
  Dl_info own{};
  dladdr(reinterpret_cast<void *>(&withThisLibrary), &own);
  return libraries.find(own.dli_fname) != std::string_view::npos
             ? std::string(libraries)
             : std::string(own.dli_fname).append(" ").append(libraries);
}

/// Python's path with that folder first, since a launch script may have set one of its own.
std::string withFirst(std::string_view first, std::string_view folders) {
  if (folders.substr(0, folders.find(':')) == first)
    return std::string(folders);
  return std::string(first).append(folders.empty() ? "" : ":").append(folders);
}

/// `name` ends in `=`. Empty if it is not set.
std::string_view valueOf(std::string_view name, Words variables) {
  for (; variables != nullptr && *variables != nullptr; ++variables)
    if (const std::string_view variable = *variables; variable.starts_with(name))
      return variable.substr(name.size());
  return {};
}

/// The given variables, with those that load and direct this library and the hook put back.
class ChildEnvironment {
public:
  explicit ChildEnvironment(Words given) {
    for (Words each = given; each != nullptr && *each != nullptr; ++each)
      variables_.push_back(*each);
    if (const char *const view = folder()) {
      set(kPreload, withThisLibrary(valueOf(kPreload, given)));
      set(kSandbox, view);
      if (const std::string_view hook = valueOf(kHook, given); !hook.empty())
        set(kPythonPath, withFirst(hook, valueOf(kPythonPath, given)));
    }
    variables_.push_back(nullptr);
  }
  ChildEnvironment(const ChildEnvironment &) = delete;
  ChildEnvironment &operator=(const ChildEnvironment &) = delete;

  Words variables() const { return variables_.data(); }

private:
  void set(std::string_view name, std::string_view value) {
    std::erase_if(variables_, [&](std::string_view each) { return each.starts_with(name); });
    variables_.push_back(own_.emplace_front(name).append(value).data());
  }

  std::forward_list<std::string> own_;
  std::vector<char *> variables_;
};

/// For `system` and `popen`, which hand on this process's own variables.
void restoreVariables() {
  if (folder() == nullptr)
    return;
  const char *libraries = std::getenv("LD_PRELOAD");
  setenv("LD_PRELOAD", withThisLibrary(libraries != nullptr ? libraries : "").c_str(), 1);
  setenv("DDPLINT_SANDBOX", folder(), 1);
}

/// A real program or library keeps its own name, by which it finds its other files.
Place placeOfCode(const char *path) {
  const Name name{AT_FDCWD, path};
  return isPrivate(name) ? forReading(name) : Place(name);
}

/// As libc's search of $PATH, but in the view.
std::string findProgram(const char *name) {
  const char *const search = std::getenv("PATH");
  std::string_view folders = search != nullptr ? search : "/bin:/usr/bin";
  while (std::strchr(name, '/') == nullptr && !folders.empty()) {
    const std::string_view first = folders.substr(0, folders.find(':'));
    std::string path = std::string(first.empty() ? "." : first).append("/").append(name);
    if (struct stat status{}; stat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode) &&
                              access(path.c_str(), X_OK) == 0)
      return path;
    folders.remove_prefix(std::min(first.size() + 1, folders.size()));
  }
  return name;
}

/// Whether the program names no dynamic loader, and so would not load this library. The loader
/// itself and ldconfig, which finds libraries for ctypes and Triton, do not count.
bool isStatic(std::string_view path) {
  const std::string_view name = path.substr(path.rfind('/') + 1);
  if (folder() == nullptr || name.starts_with("ldconfig") || name.starts_with("ld-"))
    return false;
  const std::string start = textOf(std::string(path));
  Elf64_Ehdr header{};
  start.copy(reinterpret_cast<char *>(&header), sizeof header);
  if (!start.starts_with(ELFMAG) || header.e_ident[EI_CLASS] != ELFCLASS64 ||
      header.e_phoff + header.e_phnum * sizeof(Elf64_Phdr) > start.size())
    return false;
  for (std::size_t index = 0; index < header.e_phnum; ++index) {
    Elf64_Phdr segment{};
    start.copy(reinterpret_cast<char *>(&segment), sizeof segment,
               header.e_phoff + index * sizeof segment);
    if (segment.p_type == PT_INTERP)
      return false;
  }
  return true;
}

/// Only Landlock keeps a static program from the user's files.
bool mayRunStatic(const char *path) {
  const Bypass bypass;
  journal::giveUp(bypass, std::string("it runs the static program ") + path);
  if (access((bypass.root + "/no-landlock").c_str(), F_OK) != 0)
    return true;
  dprintf(STDERR_FILENO, "ddplint: %s is a static program, which is not run without Landlock\n",
          path);
  return false;
}

/// Landlock knows only port numbers, and so cannot tell the job's own from others. A static program
/// gets none.
void forbidNetwork() {
  const long version = landlock::version();
  if (version >= landlock::kTcpSince)
    landlock::Rules({.network = landlock::kConnectTcp |
                                (version >= landlock::kUdpSince ? landlock::kSendUdp : 0)})
        .enforce();
}

/// Returns whether this process may go on to become the program.
bool prepareToBecome(const char *path) {
  if (!isStatic(path))
    return true;
  forbidNetwork();
  return mayRunStatic(path);
}

/// The arguments of `execl`, with the null that ends them.
std::vector<char *> wordsOf(char *first, va_list *rest) {
  std::vector<char *> words{first};
  while (words.back() != nullptr)
    words.push_back(va_arg(*rest, char *)); // NOLINT(clang-analyzer-valist.Uninitialized)
  return words;
}

/// Never freed, since `dlopen` must end in a jump.
__attribute__((noinline)) const char *libraryToLoad(const char *path) {
  if (path != nullptr && std::strchr(path, '/') != nullptr) {
    const Place place = forReading({AT_FDCWD, path}); // Which also tells the journal.
    if (isPrivate({AT_FDCWD, path}))
      path = strdup(place.path());
  }
  journal::expectLibraries();
  return path;
}

} // namespace

REPLACE(int, execve, const char *path, Words words, Words variables) {
  if (!prepareToBecome(path))
    return failWith(EACCES);
  return static_cast<int>(syscall(SYS_execve, placeOfCode(path).path(), words,
                                  ChildEnvironment(variables).variables()));
}

REPLACE(int, execvpe, const char *name, Words words, Words variables) {
  const std::string path = findProgram(name);
  if (!prepareToBecome(path.c_str()))
    return failWith(EACCES);
  return ORIGINAL(execvpe)(placeOfCode(path.c_str()).path(), words,
                           ChildEnvironment(variables).variables());
}

REPLACE(int, posix_spawn, pid_t *child, const char *path, void *actions, void *flags, Words words,
        Words variables) {
  int error = EACCES;
  const auto spawn = [&] {
    error = ORIGINAL(posix_spawn)(child, placeOfCode(path).path(), actions, flags, words,
                                  ChildEnvironment(variables).variables());
  };
  if (!isStatic(path))
    spawn();
  else if (mayRunStatic(path)) // Landlock binds only the thread that asks, and its children.
    std::thread([&] { forbidNetwork(), spawn(); }).join();
  return error;
}

REPLACE(int, posix_spawnp, pid_t *child, const char *name, void *actions, void *flags, Words words,
        Words variables) {
  const std::string path = findProgram(name);
  if (path.find('/') == std::string::npos)
    return ENOENT;
  return replaced_posix_spawn(child, path.c_str(), actions, flags, words, variables);
}

// libc's variants reach its own functions directly, past the replacements above.
// clang-format off
REPLACE(int, execv, const char *p, Words words) { return replaced_execve(p, words, environ); }
REPLACE(int, execvp, const char *p, Words words) { return replaced_execvpe(p, words, environ); }
REPLACE(int, execl, const char *p, char *first, ...) { va_list rest; va_start(rest, first); const auto words = wordsOf(first, &rest); va_end(rest); return replaced_execv(p, words.data()); }
REPLACE(int, execlp, const char *p, char *first, ...) { va_list rest; va_start(rest, first); const auto words = wordsOf(first, &rest); va_end(rest); return replaced_execvp(p, words.data()); }
REPLACE(int, system, const char *command) { restoreVariables(); return ORIGINAL(system)(command); }
REPLACE(FILE *, popen, const char *command, const char *mode) { restoreVariables(); return ORIGINAL(popen)(command, mode); }
// These open or enter the path in the child, where libc calls none of the replacements.
REPLACE(int, posix_spawn_file_actions_addopen, void *actions, int descriptor, const char *p, int flags, mode_t mode) { return ORIGINAL(posix_spawn_file_actions_addopen)(actions, descriptor, forOpening(AT_FDCWD, p, flags).path(), flags, mode); }
REPLACE(int, posix_spawn_file_actions_addchdir_np, void *actions, const char *p) { return ORIGINAL(posix_spawn_file_actions_addchdir_np)(actions, forReading({AT_FDCWD, p}).path()); }
// clang-format on

// The loader searches the folders of whichever library its return address is in, so this must
// compile to a jump. cmake/sandbox.cmake sees to that.
REPLACE(void *, dlopen, const char *path, int flags) {
  return ORIGINAL(dlopen)(libraryToLoad(path), flags);
}
