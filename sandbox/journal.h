// Records in ROOT/reads, if the command has made that file, what a script can have learnt from the
// real files. python/ddplint/host/dependencies/journal.py describes the records.
//
// A job never changes a real file, so what it sees follows from these and from what it did itself.
#pragma once

#include "view.h"

namespace ddplint::sandbox::journal {

/// The job opens it, or asks about its size and times.
void noteRead(const Bypass &bypass, Name name);

/// Only its type and permissions show, as for a folder on the way or a file that is overwritten.
void noteEntry(const Bypass &bypass, const std::string &path);

void noteListing(const Bypass &bypass, Name folder);

/// This thread is about to load a library. The loader opens files without a call that can be seen.
void expectLibraries();

/// The answer must not be kept.
void giveUp(const Bypass &bypass, const std::string &reason);

} // namespace ddplint::sandbox::journal
