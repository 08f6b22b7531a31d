#include "support/process.h"

#include "support/error.h"

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

namespace ddplint {
namespace {

constexpr std::size_t kOutputKept = std::size_t{1} << 20;
constexpr int kSignalBase = 128;

constexpr int kCouldNotTell = 2;

volatile std::sig_atomic_t running_child = 0;
volatile std::sig_atomic_t interrupted = 0;

/// The first signal lets a child clean up after itself. The second does not wait.
void onStopSignal(int) {
  if (running_child > 0 && interrupted == 0) {
    interrupted = 1;
    kill(running_child, SIGTERM);
    return;
  }
  constexpr std::string_view kMessage = "error: interrupted\n";
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kMessage.data(), kMessage.size());
  _exit(kCouldNotTell);
}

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
  close(descriptor);
  return text;
}

[[noreturn]] void becomeCommand(char *const *arguments, int output, int failure) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  std::signal(SIGPIPE, SIG_DFL);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  execvp(arguments[0], arguments);
  const char *reason = std::strerror(errno);
  [[maybe_unused]] const ssize_t written = write(failure, reason, std::strlen(reason));
  _exit(EXIT_FAILURE);
}

} // namespace

void handleSignals() {
  std::signal(SIGPIPE, SIG_IGN); // A closed pipe is then a failed write, which is reported.
  for (const int number : {SIGINT, SIGTERM, SIGHUP})
    if (std::signal(number, onStopSignal) == SIG_IGN)
      std::signal(number, SIG_IGN); // As under nohup.
}

ProcessResult runProcess(const std::vector<std::string> &command) {
  std::vector<std::string> words = command;
  std::vector<char *> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string &word : words)
    arguments.push_back(word.data());
  arguments.push_back(nullptr);

  const auto output = makePipe();
  const auto failure = makePipe();
  const pid_t child = fork();
  if (child == 0)
    becomeCommand(arguments.data(), output[1], failure[1]);
  running_child = child;
  const std::string fork_failure = child < 0 ? std::strerror(errno) : "";
  close(output[1]);
  close(failure[1]);
  const std::string reason = fork_failure + drain(failure[0]);

  ProcessResult result;
  result.output = drain(output[0]);
  int status = 0;
  while (child > 0 && waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  running_child = 0;
  if (interrupted != 0)
    throw StopRequested();
  if (!reason.empty())
    throw InputError("cannot run " + command.front() + ": " + reason);
  result.status = WIFEXITED(status) ? WEXITSTATUS(status) : kSignalBase + WTERMSIG(status);
  return result;
}

std::string findPython(const std::string &requested) {
  if (!requested.empty())
    return requested;
  if (const char *chosen = std::getenv("DDPLINT_PYTHON"); chosen != nullptr && *chosen != '\0')
    return chosen;
  std::error_code error;
  const auto beside =
      std::filesystem::read_symlink("/proc/self/exe", error).parent_path() / "python";
  return !error && std::filesystem::exists(beside, error) ? beside.string() : "python3";
}

ScratchFolder::ScratchFolder() {
  std::error_code error;
  std::string pattern = (std::filesystem::temp_directory_path(error) / "ddplint-XXXXXX").string();
  if (error || mkdtemp(pattern.data()) == nullptr)
    throw InputError("cannot make a temporary folder: " +
                     (error ? error.message() : std::strerror(errno)));
  path_ = pattern;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

} // namespace ddplint
