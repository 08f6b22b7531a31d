#include "support/watchdog.h"

#include "support/error.h"
#include "support/files.h"
#include "support/memory.h"

#include <llvm/Support/ErrorHandling.h>

#include <array>
#include <atomic>
#include <csignal>
#include <ctime>
#include <limits>
#include <memory>
#include <thread>
#include <unistd.h>

namespace ddplint {
namespace {

constexpr timespec kWatchInterval{.tv_nsec = 100'000'000};

// Never destroyed, since the watchdog's thread still runs while the program exits.
auto &quit_mutex = *new std::recursive_mutex;
auto &cleanups = *new std::list<std::function<void()>>;
auto &on_interrupt = *new std::function<bool()>;
std::atomic<bool> was_interrupted = false;
std::atomic<double> own_deadline = std::numeric_limits<double>::infinity();
/// Given back when memory runs out, because cleaning up needs a little.
void *spare_memory = nullptr;

double ownSeconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

[[noreturn]] void quit(std::string_view message) {
  quit_mutex.lock();
  std::set_new_handler(nullptr);
  std::free(spare_memory);
  Cleanup::runAll();
  writeAll(STDERR_FILENO, message);
  _exit(kCouldNotTell);
}

[[noreturn]] void quitForMemory() { quit("error: ddplint ran out of memory\n"); }

void onCrash(int) {
  writeAll(STDERR_FILENO, "error: this is a fault in ddplint: it crashed\n");
  _exit(kCouldNotTell);
}

void reportCrashes() {
  static std::array<char, 1 << 16> room; // The crash may be that the stack is full.
  const stack_t stack{.ss_sp = room.data(), .ss_size = room.size()};
  sigaltstack(&stack, nullptr);
  struct sigaction action {};
  action.sa_handler = onCrash;
  action.sa_flags = SA_ONSTACK;
  for (const int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT})
    sigaction(number, &action, nullptr);
}

bool windsUp() {
  const auto lock = holdOffQuitting();
  return on_interrupt && !was_interrupted.exchange(true) && on_interrupt();
}

[[noreturn]] void watch(sigset_t stops) {
  for (;;) {
    if (const int number = sigtimedwait(&stops, nullptr, &kWatchInterval);
        number > 0 && !(number == SIGINT && windsUp()))
      quit("error: interrupted\n");
    if (ownSeconds() > own_deadline)
      quit("error: the analysis did not finish in time; --timeout sets the limit\n");
    if (residentBytes(getpid()) > memoryLimit())
      quit("error: the analysis took " + pastMemoryLimit() + "\n");
  }
}

} // namespace

void startWatchdog() {
  // A closed pipe or too large a file is then a failed write, which is reported.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  std::signal(SIGCHLD, SIG_DFL); // If the caller ignores it, no child's status can be read.
  reportCrashes();
  spare_memory = std::malloc(std::size_t{1} << 20);
  std::set_new_handler(quitForMemory);
  llvm::install_bad_alloc_error_handler([](void *, const char *, bool) { quitForMemory(); });

  sigset_t stops;
  sigemptyset(&stops);
  for (const int number : {SIGINT, SIGTERM, SIGHUP})
    if (struct sigaction now{}; sigaction(number, nullptr, &now) == 0 && now.sa_handler != SIG_IGN)
      sigaddset(&stops, number); // One that is ignored, as under nohup, stays so.
  pthread_sigmask(SIG_BLOCK, &stops, nullptr);
  std::thread(watch, stops).detach();
}

void limitOwnTime(double seconds) { own_deadline = ownSeconds() + seconds; }

std::unique_lock<std::recursive_mutex> holdOffQuitting() { return std::unique_lock(quit_mutex); }

bool wasInterrupted() { return was_interrupted; }

OnInterrupt::OnInterrupt(std::function<bool()> wind_up) {
  const auto lock = holdOffQuitting();
  on_interrupt = std::move(wind_up);
}

OnInterrupt::~OnInterrupt() {
  const auto lock = holdOffQuitting();
  on_interrupt = nullptr;
}

Cleanup::Cleanup(std::function<void()> action) {
  const auto lock = holdOffQuitting();
  action_ = cleanups.insert(cleanups.begin(), std::move(action));
}

Cleanup::~Cleanup() {
  const auto lock = holdOffQuitting();
  (*action_)();
  cleanups.erase(action_);
}

void Cleanup::runAll() {
  for (const std::function<void()> &action : cleanups)
    action();
}

} // namespace ddplint
