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

/// For a Python that runs `jobs` jobs. It times each itself, so this only ends one that is stuck.
ProcessLimits captureLimits(int timeout, std::size_t jobs);

/// The graph that a capture left in STEM.json. Throws InputError with STEM.error, or with whatever
/// Python printed if it left neither.
std::string readAnswer(const std::string &stem, const std::string &python,
                       const ProcessResult &result);

} // namespace ddplint
