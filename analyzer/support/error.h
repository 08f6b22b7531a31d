#pragma once

#include <stdexcept>

namespace ddplint {

/// Something wrong with what the user gave us. The message names the cause and is shown as it is.
class InputError : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

} // namespace ddplint
