#include "support/sandbox.h"

#include "sandbox/landlock.h"
#include "support/environment.h"
#include "support/error.h"
#include "support/files.h"

#include <llvm/ADT/StringExtras.h>

#include <llvm/ADT/StringRef.h>

#include <cerrno>
#include <chrono>
#include <cstring>
#include <fstream>
#include <sys/stat.h>

namespace ddplint {
namespace {

namespace fs = std::filesystem;

constexpr const char *kSandboxLibrary = "libddplint_sandbox.so";
constexpr double kSecondsToImport = 300;

/// A name for the library that LD_PRELOAD can hold, which it splits at spaces and colons.
fs::path preloadableLibrary(const fs::path &root) {
  const auto can_preload = [](const fs::path &path) {
    return path.string().find_first_of(" :") == std::string::npos;
  };
  std::error_code error;
  for (const fs::path folder : libraryFolders()) {
    fs::path library = folder / kSandboxLibrary;
    if (!fs::exists(library, error))
      continue;
    if (can_preload(library))
      return library;
    if (fs::create_symlink(library, root / kSandboxLibrary, error); !error && can_preload(root))
      return root / kSandboxLibrary;
    throw InputError("cannot set up the sandbox: the path of " + library.string() +
                     " has a space or a colon, and no link in " + root.parent_path().string() +
                     " can stand for it; TMPDIR names another folder");
  }
  throw InputError(std::string("cannot set up the sandbox: ") + kSandboxLibrary +
                   " is missing; reinstall ddplint");
}

/// See python/ddplint/host/bytecode.py.
fs::path bytecodeFolder() {
  fs::path folder = userCacheFolder() / "__pycache__";
  std::error_code error;
  if (folder.is_absolute())
    fs::create_directories(folder, error);
  return folder.is_absolute() && access(folder.c_str(), W_OK) == 0 ? folder : fs::path();
}

/// Lets a process write to terminals, GPUs and the like, but not to disks or others' memory.
void allowDevices(const landlock::Rules &rules) {
  std::error_code error;
  for (const fs::directory_entry &entry : fs::directory_iterator("/dev", error))
    if (const fs::path name = entry.path().filename();
        !entry.is_symlink(error) && !entry.is_block_file(error) && name != "shm" &&
        name != "mqueue" && name != "hugepages")
      rules.allow(entry.path().c_str(), landlock::kWriteFile | landlock::kTruncate);
}

void touch(const fs::path &file) {
  const auto lock = holdOffQuitting(); // Or it could be made while its folder is removed.
  const std::ofstream made(file, std::ios::app);
}

std::string textOrNothing(const fs::path &file) {
  std::ifstream stream(file);
  return {std::istreambuf_iterator<char>(stream), {}};
}

} // namespace

Sandbox::Sandbox(Peers peers)
    : peers_(peers), root_(fs::canonical(scratch_.path())), library_(preloadableLibrary(root_)),
      bytecode_(bytecodeFolder()) {
  const auto lock = holdOffQuitting(); // Or these could be made after the folder is removed.
  for (const char *part : {"files", "gone", "made"})
    if (std::error_code error; !fs::create_directories(root_ / "start.view" / part, error))
      throw InputError("cannot set up the sandbox in " + root_.string() + ": " + error.message());
}

bool Sandbox::isOver(std::size_t task) const {
  std::error_code error;
  return fs::exists(stem(task) + ".json", error) || fs::exists(stem(task) + ".error", error);
}

std::string Sandbox::activity(std::size_t task) const {
  return textOrNothing(stem(task) + ".status");
}

std::string Sandbox::takePreview(std::size_t task) const {
  touch(root_ / "wants-previews");
  std::error_code error;
  fs::rename(stem(task) + ".preview", stem(task) + ".seen", error);
  return error ? "" : textOrNothing(stem(task) + ".seen");
}

bool Sandbox::interrupt() const {
  touch(root_ / "interrupted");
  return !activity(0).empty();
}

void Sandbox::recordReads() const { touch(reads()); }

void Sandbox::run(const std::vector<std::string> &python, double seconds) {
  if (wasInterrupted())
    throw InputError("interrupted");
  start(python, {.seconds = kSecondsToImport + seconds});
  finish();
}

void Sandbox::standBy(const std::vector<std::string> &python, double seconds) {
  recordReads();
  touch(root_ / "standby");
  start(python, {.seconds = kSecondsToImport + seconds, .is_waiting = [saved = root_ / "saved"] {
                   return access(saved.c_str(), F_OK) != 0;
                 }});
}

bool Sandbox::resume(const std::vector<std::string> &targets, double timeout) {
  const std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();
  writeFile(root_ / "saved", std::to_string(now.count() + timeout) + '\0' +
                                 llvm::join(targets, llvm::StringRef("\0", 1)));
  finish();
  return fs::exists(root_ / "resumed") && !fs::exists(root_ / "declined");
}

void Sandbox::start(const std::vector<std::string> &python, const ProcessLimits &limits) {
  python_ = python.front();
  process_ =
      std::make_unique<Process>(python, limits, ProcessSetup{variables(), [this] { confine(); }});
}

void Sandbox::finish() {
  const ProcessResult result = process_->finish();
  scratch_.requireRoom();
  last_words_ = llvm::StringRef(result.output).trim().str();
  if (last_words_.empty())
    last_words_ = python_ + " ended with status " + std::to_string(result.status);
}

std::string Sandbox::answer(std::size_t task) const {
  const std::string error_file = stem(task) + ".error", answer_file = stem(task) + ".json";
  if (const std::string error = fs::exists(error_file) ? readFile(error_file) : ""; !error.empty())
    throw InputError(error);
  if (!fs::exists(answer_file))
    throw InputError(last_words_);
  return readFile(answer_file);
}

std::vector<std::string> Sandbox::variables() const {
  const std::string others = environmentValue("LD_PRELOAD");
  return {"LD_PRELOAD=" + library_.string() + (others.empty() ? "" : " " + others),
          "DDPLINT_SANDBOX=" + (root_ / "start.view").string(),
          "DDPLINT_LIBRARIES=" + llvm::join(libraryFolders(), "\n"),
          "DDPLINT_BYTECODE=" + bytecode_.string()};
}

/// Runs in the process that is about to become Python. sandbox/state.h describes the two files.
void Sandbox::confine() const {
  using namespace landlock;
  const auto note = [&](const char *name, const std::string &text) {
    writeAll(open((root_ / name).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR), text);
  };
  note("keeper", std::to_string(getppid()));
  for (const std::string &variable : passingVariables())
    unsetenv(variable.substr(0, variable.find('=')).c_str());

  const long known = version();
  if (known < kMovesSince) // Before that, no rule could allow a move between folders.
    return note("no-landlock", known < 0 ? std::strerror(errno) : "it takes Linux 5.19");
  const auto since = [&](Since first, std::uint64_t bits) { return known >= first ? bits : 0; };
  const std::uint64_t changes = kWriteFile | kChangeFolder | since(kTruncationSince, kTruncate);
  // NCCL hands descriptors to the other ranks of a node over abstract sockets.
  const std::uint64_t outside = kSignals | (peers_ == Peers::torchrun ? 0 : kAbstractSockets);
  const Rules rules({.files = changes | since(kSocketFilesSince, kUseSocketFile),
                     .outside = since(kScopesSince, outside)});
  rules.allow(root_.c_str(), changes);
  rules.allow(bytecode_.c_str(), changes);
  rules.allow("/proc", kWriteFile | kTruncate);
  allowDevices(rules);
  if (peers_ != Peers::simulated) {
    rules.allow("/dev", kWriteFile); // The driver makes some of its devices on first use.
    rules.allow("/dev/shm", changes);
  }
  for (const char *folder : kSystemSockets)
    rules.allow(folder, kUseSocketFile);
  if (!rules.enforce())
    note("no-landlock", std::strerror(errno));
}

} // namespace ddplint
