#include "cli/progress.h"

#include "report/text.h"

#include <condition_variable>
#include <cstdio>
#include <unistd.h>

namespace ddplint {
namespace {

constexpr const char *kEraseLine = "\x1b[K";

void show(const std::stop_token &stop, const Progress::Text &describe, const Progress::Text &news) {
  using namespace std::chrono;
  std::mutex mutex;
  std::condition_variable_any stopped;
  std::unique_lock lock(mutex);
  const auto began = steady_clock::now();
  long shown = 0;
  while (!stopped.wait_for(lock, stop, milliseconds(100), [&] { return stop.stop_requested(); })) {
    if (const std::string lines = news ? news() : ""; !lines.empty())
      std::fprintf(stderr, "%s%s", kEraseLine, lines.c_str());
    // Wrapping is off and the cursor goes back, so whatever is written next covers the line.
    if (const long now = duration_cast<seconds>(steady_clock::now() - began).count();
        now > std::exchange(shown, now))
      std::fprintf(stderr, "%s\x1b[?7l%s (%ld s)\x1b[?7h\r", kEraseLine,
                   printable(describe()).c_str(), now);
  }
  if (shown > 0)
    std::fputs(kEraseLine, stderr);
}

} // namespace

Progress::Progress(Text describe, Text news) {
  const char *terminal = std::getenv("TERM");
  // pre-commit lends a terminal, but shows what was written only afterwards.
  if (isatty(STDERR_FILENO) != 0 && std::getenv("PRE_COMMIT") == nullptr &&
      (terminal == nullptr || std::string_view(terminal) != "dumb"))
    thread_ = std::jthread(show, std::move(describe), std::move(news));
}

} // namespace ddplint
