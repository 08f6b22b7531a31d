// libFuzzer's way in. The build defines READER as one of the functions in readers.h.
#include "fuzz/readers.h"

#include <cstdint>

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t *data, std::size_t size) {
  ddplint::fuzz::READER({reinterpret_cast<const char *>(data), size});
  return 0;
}
