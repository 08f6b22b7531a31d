// Reads what torch's Flight Recorder writes: one rank's latest collectives, as a pickle or as JSON.
#pragma once

#include "explain/log_facts.h"

#include <llvm/ADT/StringRef.h>

namespace ddplint::explain {

/// Both judge by the start of a file.
bool isPickle(llvm::StringRef start);
bool isDump(llvm::StringRef start);

/// Adds the dump of `rank` to `facts`. Throws InputError with the reason, and then adds nothing.
void readDump(llvm::StringRef bytes, const std::string &file, int rank, LogFacts &facts);

} // namespace ddplint::explain
