// The process groups in Flight Recorder dumps, and each rank's part in them.
#pragma once

#include "explain/log_facts.h"

#include <span>

namespace ddplint::explain {

/// One rank's part in one process group.
struct Member {
  std::span<const Issued> issued;
  std::int64_t last = 0; ///< The number of the last collective that it issued.
};

/// Groups are one only if they agree in name, backend and members.
struct DumpedGroup {
  std::string name;
  /// By rank. One whose dump no longer reaches back to this group is left out.
  std::map<int, Member> members;
  std::vector<int> without_dump;
};

/// The result refers to `facts`.
std::vector<DumpedGroup> groupsInDumps(const LogFacts &facts);

std::vector<int> ranksWithoutDump(const LogFacts &facts);

} // namespace ddplint::explain
