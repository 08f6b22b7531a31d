// What a target's text on the command line means.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

namespace ddplint {

enum class TargetKind : std::uint8_t { job, script, graph, archive };

/// A library's model is a job. Throws InputError if the target names nothing that can be checked.
TargetKind kindOf(const std::string &target);

/// Whether the target is a training script's command line: "run" and its shell-quoted arguments.
bool isRunTarget(const std::string &target);

/// Whether the target is a library's model, such as `hf:gpt2`, with any options after it.
bool isLibraryTarget(const std::string &target);

/// The file or module of a target such as `job.py:function`, or the script of a command line.
std::string fileOfTarget(const std::string &target);

/// The name of a job's function.
std::string functionOfTarget(const std::string &target);

/// One spelling for a target: its file, as found from `folder`, goes through `rename`, and the
/// default function is left out. A target that names no file stays as it is.
std::string normalTarget(const std::string &target, const std::filesystem::path &folder,
                         const std::function<std::string(const std::filesystem::path &)> &rename);

} // namespace ddplint
