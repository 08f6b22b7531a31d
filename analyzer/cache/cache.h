// Keeps what the front ends produced, for as long as everything that they read stays the same.
// It never throws: a cache that cannot be read or written only costs time. See docs/cache.md.
#pragma once

#include "config/target_options.h"

#include <filesystem>
#include <optional>

namespace ddplint {

class Cache {
public:
  /// `command` starts the front end; its first word is the interpreter. `variables` are those
  /// that count without being recorded as dependencies.
  Cache(const TargetOptions &options, const std::vector<std::string> &command,
        const std::string &variables = "");

  /// False when the user turned it off or its folder cannot be written, so recording is useless.
  bool canStore() const { return writable_; }

  std::optional<std::string> find(const std::string &target) const;

  /// `reads` is the file in which the front end recorded its dependencies.
  void store(const std::string &target, const std::string &answer,
             const std::filesystem::path &reads) const;

private:
  std::filesystem::path entryOf(const std::string &target) const;
  void prune() const;
  void say(const std::string &target, const std::string &what) const;

  std::filesystem::path folder_; ///< Empty when the cache is off.
  std::filesystem::path python_;
  std::string context_; ///< All that is known before the front end starts.
  bool writable_ = false;
  bool verbose_ = false;
};

} // namespace ddplint
