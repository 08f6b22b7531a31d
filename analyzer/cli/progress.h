#pragma once

#include <functional>
#include <string>
#include <thread>

namespace ddplint {

/// While it lives, a terminal on standard error shows `describe()` and the seconds so far.
/// Quick work shows nothing, and the line is erased at the end. Another thread calls `describe`.
class Progress {
public:
  explicit Progress(std::function<std::string()> describe);

private:
  std::jthread thread_;
};

} // namespace ddplint
