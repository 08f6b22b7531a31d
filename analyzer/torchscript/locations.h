// Turns places in an archive into a graph's files, frames and stacks.
#pragma once

#include "torchscript/trace.h"

#include <map>

namespace ddplint::torchscript {

class Locations {
public:
  Locations(const Program &program, Graph &graph) : program_(program), graph_(graph) {}

  /// kNone if the archive has no line for the place.
  Id stackOf(const Trace &trace, Id place);
  /// The line of `__init__` that makes the member. An archive has no such lines, so this is kNone
  /// unless the source file is still there and matches it.
  Id definitionOf(const Member &member);

private:
  struct Line {
    std::string file;
    Frame frame;
  };

  void addLines(const Place &place, std::vector<Line> &lines);
  Id intern(const std::vector<Line> &lines);
  const std::vector<std::string> &sourceOf(const std::string &file);

  const Program &program_;
  Graph &graph_;
  std::map<Id, Id> by_place_;
  std::map<std::string, Id> files_;
  std::map<std::tuple<Id, int, int, int>, Id> frames_;
  std::map<Stack, Id> stacks_;
  std::map<std::string, std::vector<std::string>> sources_;
};

} // namespace ddplint::torchscript
