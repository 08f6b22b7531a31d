#pragma once

#include "support/process.h"

#include <string>
#include <vector>

namespace ddplint {

/// The command that runs a module of this ddplint's Python package in the interpreter that
/// `findPython(requested)` chooses, which need not have ddplint installed.
std::vector<std::string> pythonCommand(const std::string &requested, const std::string &module);

/// An environment's folder stands for the interpreter in it.
std::string interpreterOf(const std::string &requested);

} // namespace ddplint
