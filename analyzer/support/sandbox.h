// The one way in which the user's own code is started: see docs/sandbox.md.
#pragma once

#include "support/process.h"

#include <cstdint>
#include <memory>

namespace ddplint {

/// Who the processes in a sandbox have to talk to.
enum class Peers : std::uint8_t {
  simulated, ///< Only each other.
  real,      ///< Each other, as real ranks, and so through NCCL's shared memory too.
  torchrun,  ///< The real ranks of other ddplints as well.
};

/// A folder in which a Python runs tasks, each of which leaves N.json or N.error, and N.log.
/// python/ddplint/host/tasks.py is the other end.
class Sandbox {
public:
  /// Throws InputError if it cannot be set up.
  explicit Sandbox(Peers peers = Peers::simulated);

  /// The one place in which the Python and all that it starts really write.
  const std::filesystem::path &folder() const { return root_; }
  /// A task's files, without their endings.
  std::string stem(std::size_t task) const { return root_ / std::to_string(task); }
  bool isOver(std::size_t task) const;

  // python/ddplint/host/interim.py is the other end of these three.
  /// What the task says that it is exploring; empty before it has begun to.
  std::string activity(std::size_t task) const;
  /// The task's graph so far, once; empty if there is no new one. Tasks make them from the first
  /// call on.
  std::string takePreview(std::size_t task) const;
  /// Asks the tasks to answer with what they have. Returns false if none has begun to explore.
  bool interrupt() const;

  /// Makes the sandbox record in reads() what the Python and all that it starts read.
  void recordReads() const;
  std::filesystem::path reads() const { return root_ / "reads"; }

  /// `seconds` is what the tasks may take together. The Python times each itself, so this only ends
  /// one that is stuck. Throws InputError if it cannot start, or fills the disk.
  void run(const std::vector<std::string> &python, double seconds);

  // python/ddplint/host/standby.py is the other end of these two, which together stand for run().
  /// Starts the Python, which imports its libraries and waits. It records what it reads.
  void standBy(const std::vector<std::string> &python, double seconds);
  /// Lets it run `targets`, for `timeout` seconds each. Returns false if it could not use its head
  /// start, and then its answers mean nothing.
  bool resume(const std::vector<std::string> &targets, double timeout);

  /// Throws InputError with the task's error, or with whatever Python printed if it left nothing.
  std::string answer(std::size_t task) const;

private:
  std::vector<std::string> variables() const;
  void confine() const;
  void start(const std::vector<std::string> &python, const ProcessLimits &limits);
  void finish();

  Peers peers_;
  ScratchFolder scratch_;
  std::filesystem::path root_;
  std::filesystem::path library_;
  std::filesystem::path bytecode_; ///< Empty if the user has no cache that can be written.
  std::string python_;
  std::unique_ptr<Process> process_;
  std::string last_words_;
};

} // namespace ddplint
