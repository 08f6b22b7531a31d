#include "support/keeper.h"

#include "support/descendants.h"
#include "support/files.h"
#include "support/memory.h"

#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fcntl.h>
#include <optional>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <utility>

namespace ddplint {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kSignalBase = 128;
constexpr timespec kPollInterval{.tv_nsec = 100'000'000};
/// For a program that was asked to stop: a compiler, for one, then removes its temporary files.
constexpr std::chrono::seconds kGrace(1);
/// It comes when ddplint's main thread ends. `getppid` changes only once its other threads have.
constexpr int kParentDeathSignal = SIGUSR2;

[[noreturn]] void failToStart(const Launch &launch) {
  writeAll(launch.failure, std::strerror(errno));
  _exit(EXIT_FAILURE);
}

[[noreturn]] void becomeProgram(const Launch &launch) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  for (const int number : {SIGPIPE, SIGXFSZ, kMemorySignal})
    std::signal(number, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, nullptr);
  // A crash leaves no core file in the project, and a system short of memory takes this first.
  const rlimit no_core{};
  setrlimit(RLIMIT_CORE, &no_core);
  writeAll(open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC), "1000");
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(launch.output, STDOUT_FILENO);
  dup2(launch.output, STDERR_FILENO);
  std::vector<std::string> variables = launch.setup.variables;
  for (std::string &variable : variables)
    putenv(variable.data());
  if (launch.setup.before_start)
    launch.setup.before_start();
  execvp(launch.arguments[0], launch.arguments);
  failToStart(launch);
}

class Keeper {
public:
  explicit Keeper(const Launch &launch) : launch_(launch) {}

  int run() {
    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    sigaddset(&awaited, SIGTERM);
    sigaddset(&awaited, kParentDeathSignal);
    sigprocmask(SIG_BLOCK, &awaited, nullptr);
    prctl(PR_SET_PDEATHSIG, kParentDeathSignal);
    if (!isOrphan()) {
      start();
      watch(awaited);
    }
    descendants_.killAll();
    // If ddplint is killed before it asks for the result, nothing else would clean up after it.
    while (!is_stopped_ && !isOrphan() && launch_.limits.is_waiting())
      is_stopped_ = waitForStop(awaited);
    if (isOrphan())
      Cleanup::runAll();
    return status_.value_or(kSignalBase + SIGKILL);
  }

private:
  bool isOrphan() const { return has_lost_parent_ || getppid() != launch_.parent; }

  /// Waits one interval at most. Returns whether ddplint has asked to stop, or has died.
  bool waitForStop(const sigset_t &awaited) {
    const int number = sigtimedwait(&awaited, nullptr, &kPollInterval);
    has_lost_parent_ |= number == kParentDeathSignal;
    return number == SIGTERM || number == kParentDeathSignal;
  }

  void start() {
    // Away from the terminal: Ctrl-C reaches only ddplint, and a prompt fails and does not wait.
    setpgid(0, 0);
    std::signal(SIGTTOU, SIG_IGN);
    ioctl(open("/dev/tty", O_RDONLY | O_CLOEXEC), TIOCNOTTY);
    program_ = fork();
    if (program_ < 0)
      failToStart(launch_);
    if (program_ == 0)
      becomeProgram(launch_);
    close(launch_.failure);
  }

  void watch(const sigset_t &awaited) {
    Clock::time_point began = Clock::now();
    Clock::time_point checked = began, last_chance = Clock::time_point::max();
    while (!reap() && Clock::now() < last_chance) {
      if (waitForStop(awaited)) {
        is_stopped_ = true;
        kill(program_, SIGTERM);
        last_chance = std::min(last_chance, Clock::now() + kGrace);
      }
      if (Clock::now() - checked < std::chrono::nanoseconds(kPollInterval.tv_nsec))
        continue;
      checked = Clock::now();
      const ProcessLimits &limits = launch_.limits;
      if (limits.is_waiting())
        began = checked;
      const std::vector<pid_t> processes = descendants_.list();
      if (std::chrono::duration<double>(checked - began).count() > limits.seconds)
        return giveUp("did not finish within " + std::to_string(std::lround(limits.seconds)) +
                      " s");
      if (processes.size() > limits.processes)
        return giveUp("had more than " + std::to_string(limits.processes) + " processes at once");
      limitMemory(processes);
    }
  }

  /// Returns whether the program has ended.
  bool reap() {
    int status = 0;
    for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;)
      if (ended == program_)
        status_ = WIFEXITED(status) ? WEXITSTATUS(status) : kSignalBase + WTERMSIG(status);
    return status_.has_value();
  }

  void giveUp(const std::string &reason) {
    descendants_.killAll();
    writeAll(launch_.output, std::string("\n") + launch_.arguments[0] + " " + reason + "\n");
  }

  /// Ends only the largest, since the others may serve other targets.
  void limitMemory(const std::vector<pid_t> &processes) {
    std::pair<std::uint64_t, pid_t> largest;
    for (const auto measure : {residentBytes, proportionalBytes}) {
      std::uint64_t total = 0;
      largest = {};
      for (const pid_t process : processes) {
        const std::uint64_t bytes = measure(process);
        total += bytes;
        largest = std::max(largest, {bytes, process});
      }
      if (total <= memoryLimit())
        return;
    }
    const bool is_repeat = std::exchange(victim_, largest.second) == largest.second;
    kill(victim_, is_repeat ? SIGKILL : kMemorySignal);
    if (!is_repeat)
      writeAll(victim_ == program_ ? launch_.output : STDERR_FILENO,
               "ddplint: a process was ended, since the run took " + pastMemoryLimit() + "\n");
  }

  const Launch &launch_;
  Descendants descendants_;
  pid_t program_ = 0;
  pid_t victim_ = 0;
  bool is_stopped_ = false;
  bool has_lost_parent_ = false;
  std::optional<int> status_;
};

} // namespace

void becomeKeeper(const Launch &launch) noexcept {
  std::set_new_handler(nullptr); // The watchdog's would wait for a lock that no thread here holds.
  _exit(Keeper(launch).run());
}

} // namespace ddplint
