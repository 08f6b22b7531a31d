#include "explain/dump_groups.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint::explain {
namespace {

constexpr const char *kDefaultGroup = "0";

/// The members of the rank's group of this name; null if no dump lists them.
const std::set<int> *listedWith(const LogFacts &facts, const std::string &name, int rank) {
  const auto lists = facts.members.find(name);
  if (name != kDefaultGroup && lists != facts.members.end())
    for (const auto &[text, ranks] : lists->second)
      if (ranks.contains(rank))
        return &ranks;
  return nullptr;
}

DumpedGroup gatherGroup(const LogFacts &facts, const GroupName &key, const std::set<int> *listed) {
  const bool is_default = key.name == kDefaultGroup;
  const auto belongs = [&](int rank) {
    return is_default || (listed != nullptr && listed->contains(rank));
  };
  DumpedGroup group{key.name};
  for (const auto &[rank, dump] : facts.dumps) {
    if (const auto found = dump.groups.find(key); found != dump.groups.end()) {
      if (belongs(rank) || listedWith(facts, key.name, rank) == listed)
        group.members[rank] = {found->second, found->second.back().sequence};
    } else if (dump.is_whole && belongs(rank))
      group.members[rank] = {};
    else if (is_default && dump.last_in_default_group)
      group.members[rank] = {{}, *dump.last_in_default_group};
  }
  return group;
}

} // namespace

std::vector<DumpedGroup> groupsInDumps(const LogFacts &facts) {
  std::map<GroupName, std::vector<const std::set<int> *>> lists;
  for (const auto &[rank, dump] : facts.dumps)
    for (const auto &[key, issued] : dump.groups)
      if (const auto *listed = listedWith(facts, key.name, rank);
          !llvm::is_contained(lists[key], listed))
        lists[key].push_back(listed);
  const std::vector<int> absent = ranksWithoutDump(facts);
  std::vector<DumpedGroup> groups;
  for (const auto &[key, all_listed] : lists)
    for (const std::set<int> *listed : all_listed) {
      DumpedGroup &group = groups.emplace_back(gatherGroup(facts, key, listed));
      for (const int rank : absent)
        if (key.name == kDefaultGroup || (listed != nullptr && listed->contains(rank)))
          group.without_dump.push_back(rank);
    }
  return groups;
}

std::vector<int> ranksWithoutDump(const LogFacts &facts) {
  std::vector<int> absent;
  if (facts.dumps.empty() || facts.dumps.contains(kUnknownRank))
    return absent;
  int highest = facts.dumps.rbegin()->first;
  for (const auto &[name, lists] : facts.members)
    for (const auto &[text, ranks] : lists)
      highest = std::max(highest, ranks.empty() ? 0 : *ranks.rbegin());
  for (int rank = 0; rank <= highest; ++rank)
    if (!facts.dumps.contains(rank))
      absent.push_back(rank);
  return absent;
}

} // namespace ddplint::explain
