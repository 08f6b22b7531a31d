// The user's files with the edits accepted so far. Nothing reaches the disk before `save`.
#pragma once

#include "fix/splice.h"
#include "support/process.h"

#include <memory>

namespace ddplint {

/// The one name under which the workspace knows a file, whatever links lead to it.
std::string realPath(const std::string &path);

class Workspace {
public:
  explicit Workspace(std::vector<std::string> parser) : parser_(std::move(parser)) {}

  /// Null if the file cannot be read or is not Python. Valid until `accept` changes the file.
  const Source *source(const std::string &path);

  /// The source files under `root` and their imports, as `python -m ddplint.syntax` lists them.
  const std::string &listSources(const std::filesystem::path &root);

  /// A folder for `ddplint.host.overlay`, with the accepted edits and `trial` on top of them.
  std::string overlay(const Texts &trial);
  void accept(const Texts &texts);
  bool edited() const { return !edited_.empty(); }

  /// The folder that the patch's paths start from: the working folder, if it holds every file.
  std::filesystem::path patchRoot() const;
  std::string patch();
  /// Writes every edited file or none. Throws InputError if one has changed since it was read.
  void save() const;

private:
  /// Writes `text` to a new scratch file, and returns its path.
  std::string stash(std::string_view text);
  std::string askPython(std::vector<std::string> arguments);

  std::vector<std::string> parser_;
  ScratchFolder scratch_;
  int stashed_ = 0;
  Texts original_;
  Texts edited_;
  Texts listings_;
  std::map<std::string, std::unique_ptr<Source>> sources_;
};

} // namespace ddplint
