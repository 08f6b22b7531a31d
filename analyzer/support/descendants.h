#pragma once

#include <map>
#include <sys/types.h>
#include <vector>

namespace ddplint {

/// The processes below this one. From the moment that it is made, orphans stay below this one too,
/// even those that have left the session.
class Descendants {
public:
  Descendants();

  std::vector<pid_t> list();

  /// Returns once none is left.
  void killAll();

private:
  bool isBelow(pid_t process);

  std::map<pid_t, bool> known_; ///< So that a busy machine's processes are each read only once.
};

} // namespace ddplint
