#pragma once

#include <functional>
#include <string>
#include <thread>

namespace ddplint {

/// While it lives, a terminal on standard error shows `describe()` and the seconds so far.
/// Quick work shows nothing, and the line is erased at the end. Whole lines from `news` stay above
/// it. Another thread calls both.
class Progress {
public:
  using Text = std::function<std::string()>;
  explicit Progress(Text describe, Text news = nullptr);

private:
  std::jthread thread_;
};

} // namespace ddplint
