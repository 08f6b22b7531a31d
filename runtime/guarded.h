// No exception may cross the C interface.
#pragma once

#include <exception>
#include <string>

namespace ddplint::runtime {

inline thread_local std::string last_error;

/// Returns 0, or 1 after keeping the message of what `work` threw.
template <class Work> int guarded(Work work) noexcept {
  try {
    work();
    return 0;
  } catch (const std::exception &error) {
    last_error = error.what();
    return 1;
  }
}

} // namespace ddplint::runtime
