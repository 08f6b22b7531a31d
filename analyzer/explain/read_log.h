// Streams a log and collects what it says.
//
// Nearly all of a long log is of no interest, so each line is only searched for a few short words.
// The lines around such a word are cleaned (log_line.h), sorted by writer (passage.h) and matched
// against torch's messages (messages.h).
#pragma once

#include "explain/log_facts.h"

#include <istream>
#include <string>

namespace ddplint::explain {

/// Reads a file, every file under a folder, or standard input for `-`. Throws InputError.
LogFacts readLog(const std::string &path);

/// Adds a log or a Flight Recorder dump to `facts`. `rank` is for the lines that name none; a dump
/// takes its rank from `name`. Throws InputError with the reason if it is neither, or is damaged.
void readStream(std::istream &stream, const std::string &name, int rank, LogFacts &facts);

} // namespace ddplint::explain
