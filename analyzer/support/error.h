#pragma once

#include <stdexcept>

namespace ddplint {

/// The exit code for bad usage, a failure of ours, and an analysis that gave up.
inline constexpr int kCouldNotTell = 2;

/// Something wrong with what the user gave us. The message names the cause and is shown as it is.
class InputError : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

} // namespace ddplint
