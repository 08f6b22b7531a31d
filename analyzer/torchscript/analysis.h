// The static analysis of an archive, which needs neither Python nor libtorch.
#pragma once

#include "torchscript/archive.h"
#include "torchscript/program.h"

namespace ddplint::torchscript {

/// Throws InputError if the options do not fit the program.
Graph analyse(const Program &program, const ArchiveOptions &options);

} // namespace ddplint::torchscript
