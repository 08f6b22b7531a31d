// What each fuzzer does with its input: read it, then use what was read as a command would.
// An InputError is a refusal, and is swallowed. Any other exception is a finding.
#pragma once

#include <string_view>

namespace ddplint::fuzz {

/// Each returns whether the input was accepted.
bool graph(std::string_view text);
bool log(std::string_view text);
/// A Flight Recorder dump, pickled or as JSON.
bool dump(std::string_view text);
bool baseline(std::string_view text);

} // namespace ddplint::fuzz
