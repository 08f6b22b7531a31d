#pragma once

#include "explain/log_facts.h"
#include "explain/log_line.h"

#include <span>

namespace ddplint::explain {

/// Adds to `facts` the messages that begin in the first `count` of `lines`.
void matchMessages(std::span<const LogLine> lines, std::size_t count, const std::string &file,
                   LogFacts &facts);

} // namespace ddplint::explain
