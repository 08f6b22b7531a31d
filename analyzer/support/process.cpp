#include "support/process.h"

#include "support/environment.h"
#include "support/error.h"
#include "support/files.h"
#include "support/keeper.h"
#include "support/memory.h"

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace ddplint {
namespace {

constexpr std::size_t kOutputKept = std::size_t{1} << 20;
constexpr std::size_t kProbeBytes = std::size_t{16} << 10;

/// Closes both ends on exec, so that the parent sees the end of the stream.
std::array<int, 2> makePipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0)
    throw InputError(std::string("cannot make a pipe: ") + std::strerror(errno));
  return ends;
}

std::string drain(int descriptor) {
  std::string text;
  std::array<char, 4096> buffer{};
  for (;;) {
    const ssize_t count = read(descriptor, buffer.data(), buffer.size());
    if (count < 0 && errno == EINTR)
      continue;
    if (count <= 0)
      break;
    text.append(buffer.data(), static_cast<std::size_t>(count));
    if (text.size() > 2 * kOutputKept)
      text.erase(0, text.size() - kOutputKept);
  }
  return text;
}

std::filesystem::path temporaryRoot() {
  const char *chosen = std::getenv("TMPDIR");
  return chosen != nullptr && *chosen != '\0' ? chosen : "/tmp";
}

/// A job may have left folders that not even their owner may change.
void removeTree(const std::filesystem::path &folder) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (fs::remove_all(folder, error); !error)
    return;
  for (fs::recursive_directory_iterator at(folder, error), end; at != end; at.increment(error))
    if (fs::is_directory(at->symlink_status(error)))
      fs::permissions(at->path(), fs::perms::owner_all, error);
  fs::remove_all(folder, error);
}

[[noreturn]] void refuseTemporaryRoot() {
  const std::string reason = std::strerror(errno);
  throw InputError("cannot write in the temporary folder " + temporaryRoot().string() + ": " +
                   reason + "; TMPDIR names another");
}

} // namespace

Process::Process(const std::vector<std::string> &command, const ProcessLimits &limits,
                 const ProcessSetup &setup)
    : name_(command.front()) {
  std::vector<std::string> words = command;
  std::vector<char *> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string &word : words)
    arguments.push_back(word.data());
  arguments.push_back(nullptr);

  memoryLimit(); // Settled before the fork, so that every program gets the same.
  const auto lock = holdOffQuitting();
  const auto output = makePipe();
  const auto failure = makePipe();
  const Launch launch{arguments.data(), output[1], failure[1], getpid(), limits, setup};
  const pid_t keeper = fork();
  if (keeper == 0)
    becomeKeeper(launch);
  reason_ = keeper < 0 ? std::strerror(errno) : "";
  close(output[1]);
  close(failure[1]);
  output_ = output[0];
  failure_ = failure[0];
  reaping_.emplace([this, keeper, parent = launch.parent] {
    // A later keeper has a copy of this action, and by then the id may be another process's.
    if (int status = 0; keeper > 0 && getpid() == parent && kill(keeper, SIGTERM) == 0 &&
                        waitpid(keeper, &status, 0) > 0)
      status_ = WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE;
  });
}

Process::~Process() {
  close(output_);
  close(failure_);
}

ProcessResult Process::finish() {
  reason_ += drain(failure_);
  std::string output = drain(output_);
  reaping_.reset(); // The pipe ends only once the keeper is exiting, so this stops nothing.
  if (!reason_.empty())
    throw InputError("cannot run " + name_ + ": " + reason_);
  return {status_, std::move(output)};
}

ProcessResult runProcess(const std::vector<std::string> &command, const ProcessLimits &limits,
                         const ProcessSetup &setup) {
  return Process(command, limits, setup).finish();
}

std::string findPython(const std::string &requested) {
  if (!requested.empty())
    return requested;
  if (std::string chosen = environmentValue("DDPLINT_PYTHON"); !chosen.empty())
    return chosen;
  std::error_code error;
  const std::filesystem::path beside = programFolder() / "python";
  return std::filesystem::exists(beside, error) ? beside.string() : "python3";
}

ScratchFolder::ScratchFolder() {
  const auto lock = holdOffQuitting();
  // Absolute, since ddplint and the job may both change their working folder.
  std::string pattern = std::filesystem::absolute(temporaryRoot()) / "ddplint-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr)
    refuseTemporaryRoot();
  path_ = pattern;
  removal_.emplace([this] { removeTree(path_); });
  requireRoom();
}

void ScratchFolder::requireRoom() const {
  const auto lock = holdOffQuitting();
  const std::filesystem::path probe = path_ / ".probe"; // Only a write shows a quota.
  const int descriptor = open(probe.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR);
  const bool written = descriptor >= 0 && writeAll(descriptor, std::string(kProbeBytes, '.'));
  if (descriptor < 0 || close(descriptor) != 0 || !written)
    refuseTemporaryRoot();
  unlink(probe.c_str());
}

} // namespace ddplint
