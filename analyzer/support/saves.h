// Waits for the user to save a source or a configuration file.
#pragma once

#include <filesystem>

namespace ddplint {

class Saves {
public:
  /// Watches `project` and the folders below it, but no hidden ones and no virtual environment.
  /// Throws InputError if the system refuses.
  explicit Saves(const std::filesystem::path &project);
  ~Saves();
  Saves(const Saves &) = delete;
  Saves &operator=(const Saves &) = delete;

  /// Also watches this one folder.
  void add(const std::filesystem::path &folder) const;

  /// Returns when a file has been saved since construction, and the editor has gone quiet.
  void wait() const;

private:
  bool readEvents() const;

  int events_;
};

} // namespace ddplint
