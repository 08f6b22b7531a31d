// Where the sandbox keeps its state. All of it is on disk, so every process of a job shares it.
//
// $DDPLINT_SANDBOX names the folder of one view. The folder above it is the root: it belongs to the
// command, holds all its views, and is read and written as it is. python/ddplint/host/sandbox.py
// makes the views, and analyzer/support/sandbox.cpp the root.
//
//   ROOT/keeper        the id of the process that all others of the command are below
//   ROOT/no-landlock   why the kernel does not back this library up, if it does not
//   ROOT/reads         what a script has read, for the cache: see journal.h
//   VIEW/files/        mirrors `/`, with whatever was written
//   VIEW/gone/         a marker for each real path that was deleted
//   VIEW/changes       grows by a byte with each change to those two
//   VIEW/made/         a marker for each port, socket name and System V key that the job made
//   VIEW/trusted       a line for each library that may connect anywhere: how its file name starts
//   VIEW/launch-PID    a marker for each process that waited for ranks with no observer in it
#pragma once

#include <string>

namespace ddplint::sandbox {

/// The view's folder; null when the sandbox is off, and during a Bypass.
const char *folder();

/// While it lives, this thread's calls go straight to libc. It leaves `errno` as it found it.
/// Make one only where `folder()` is not null.
class Bypass {
public:
  Bypass();
  ~Bypass();
  Bypass(const Bypass &) = delete;
  Bypass &operator=(const Bypass &) = delete;

  const std::string view;
  const std::string root;

private:
  int errno_;
};

/// Notes that the job made the port, socket name or key that `what` describes.
void noteMade(const std::string &what);
bool wasMade(const std::string &what);

/// Notes that this process takes part in a launch, unless ddplint's Python observes it.
void noteLaunch();

/// The start of a small file; empty if it cannot be read.
std::string textOf(const std::string &path);

/// Empty if `path` is no symbolic link.
std::string linkAt(const std::string &path);

/// A path that leads to what the descriptor has open.
std::string nameOf(int descriptor);

/// For a replaced function: -1 with `errno` set, or 0 if there is no error.
int failWith(int error);

} // namespace ddplint::sandbox
