#include "cli/progress.h"

#include "report/text.h"

#include <condition_variable>
#include <cstdio>
#include <unistd.h>

namespace ddplint {
namespace {

constexpr const char *kEraseLine = "\x1b[K";

void show(const std::stop_token &stop, const std::function<std::string()> &describe) {
  std::mutex mutex;
  std::condition_variable_any stopped;
  std::unique_lock lock(mutex);
  int seconds = 0;
  while (
      !stopped.wait_for(lock, stop, std::chrono::seconds(1), [&] { return stop.stop_requested(); }))
    // Wrapping is off and the cursor goes back, so whatever is written next covers the line.
    std::fprintf(stderr, "%s\x1b[?7l%s (%d s)\x1b[?7h\r", kEraseLine, printable(describe()).c_str(),
                 ++seconds);
  if (seconds > 0)
    std::fputs(kEraseLine, stderr);
}

} // namespace

Progress::Progress(std::function<std::string()> describe) {
  const char *terminal = std::getenv("TERM");
  // pre-commit lends a terminal, but shows what was written only afterwards.
  if (isatty(STDERR_FILENO) != 0 && std::getenv("PRE_COMMIT") == nullptr &&
      (terminal == nullptr || std::string_view(terminal) != "dumb"))
    thread_ = std::jthread(show, std::move(describe));
}

} // namespace ddplint
