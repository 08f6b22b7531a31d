// The things outside ddplint that an answer rests on, and their present states.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace ddplint {

/// A kind, a name and a state. python/ddplint/host/dependencies/journal.py lists the kinds.
struct Dependency {
  std::string kind;
  std::string name;
  std::string state;
};

/// Each field ends with a NUL, which no path or variable can hold.
std::vector<Dependency> parseDependencies(std::string_view text);
std::string formatDependencies(const std::vector<Dependency> &dependencies);

/// The first that is no longer as `settle` found it, or null.
const Dependency *firstChanged(const std::vector<Dependency> &dependencies);

/// Of the records of a Python that still runs, the first that is no longer as it saw it, or null.
const Dependency *firstOutdated(const std::vector<Dependency> &records,
                                const std::function<bool(const Dependency &)> &is_excused);

/// Turns what a capture saw into what the cache keeps. Returns why the answer cannot be kept, such
/// as a file that changed while the job ran, or an empty string.
std::string settle(std::vector<Dependency> &dependencies, const std::filesystem::path &python);

} // namespace ddplint
