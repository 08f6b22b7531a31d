// Ends the command from outside its work: on Ctrl-C, past a limit, or on a crash. Each gives a
// message and exit code 2, and all but a crash first stop our processes and remove our folders.
#pragma once

#include <functional>
#include <list>
#include <mutex>

namespace ddplint {

/// Call before any other thread starts.
void startWatchdog();

/// From now on, the processor time that this program may itself use. Its children do not count.
void limitOwnTime(double seconds);

/// While it is held, the watchdog waits. For work that must not be left half done.
[[nodiscard]] std::unique_lock<std::recursive_mutex> holdOffQuitting();

/// Whether Ctrl-C was pressed, and an OnInterrupt has let the command go on to its report.
bool wasInterrupted();

/// While it lives, the first Ctrl-C calls `wind_up`, and ends the command only if that returns
/// false.
class OnInterrupt {
public:
  explicit OnInterrupt(std::function<bool()> wind_up);
  ~OnInterrupt();
  OnInterrupt(const OnInterrupt &) = delete;
  OnInterrupt &operator=(const OnInterrupt &) = delete;
};

/// Runs when this object ends or the watchdog quits, whichever is first.
class Cleanup {
public:
  explicit Cleanup(std::function<void()> action);
  ~Cleanup();
  Cleanup(const Cleanup &) = delete;
  Cleanup &operator=(const Cleanup &) = delete;

  /// Newest first. It takes no lock, so that a fork which has outlived the command can call it.
  static void runAll();

private:
  std::list<std::function<void()>>::iterator action_;
};

} // namespace ddplint
