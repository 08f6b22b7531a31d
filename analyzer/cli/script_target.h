// A training script's command line as a target: "run" and its shell-quoted arguments.
#pragma once

#include "cli/targets.h"

#include <functional>

namespace ddplint {

/// How many values one of ddplint's own options takes; nothing if it has no such option.
using OwnOptions = std::function<std::optional<int>(const std::string &)>;

/// Replaces what follows `run` by ddplint's own options and one target, which holds torchrun's
/// options, the script and its arguments.
std::vector<std::string> splitRunArguments(const std::vector<std::string> &words,
                                           const OwnOptions &own);

/// Each word after a space, quoted as for a shell.
std::string shellWords(const std::vector<std::string> &words);

Capture scriptCapture(const std::string &target, const TargetOptions &options);

/// Gives the script its graph, its judgement or both. Throws InputError.
void captureScript(LoadedTarget &script, const TargetOptions &options, const LoadContext &context);

} // namespace ddplint
