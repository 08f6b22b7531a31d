#include "report/names.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/ADT/StringSet.h>

#include <map>
#include <set>

namespace ddplint {
namespace {

std::string joinRanges(const std::set<long> &numbers, const char *through, const char *separator) {
  std::vector<std::string> ranges;
  for (auto first = numbers.begin(); first != numbers.end();) {
    auto last = first;
    while (std::next(last) != numbers.end() && *std::next(last) == *last + 1)
      ++last;
    const bool pair = *last == *first + 1;
    ranges.push_back(std::to_string(*first) +
                     (first == last ? "" : (pair ? separator : through) + std::to_string(*last)));
    first = std::next(last);
  }
  return llvm::join(ranges, separator);
}

/// Each name becomes the shortest prefix under which every parameter is chosen.
std::vector<std::string> starModules(const std::vector<ReportedParameter> &chosen,
                                     const std::vector<ReportedParameter> &all) {
  llvm::StringSet<> names;
  for (const ReportedParameter &parameter : chosen)
    names.insert(parameter.name);
  llvm::StringMap<int> inside;
  for (const ReportedParameter &parameter : chosen)
    for (std::size_t dot = parameter.name.find('.'); dot != std::string::npos;
         dot = parameter.name.find('.', dot + 1))
      ++inside[parameter.name.substr(0, dot)];
  llvm::StringMap<bool> whole;
  const auto isWhole = [&](const std::string &prefix) {
    const auto [entry, added] = whole.try_emplace(prefix);
    if (added)
      entry->second = llvm::all_of(all, [&](const ReportedParameter &parameter) {
        return !parameter.name.starts_with(prefix) || names.contains(parameter.name);
      });
    return entry->second;
  };

  std::vector<std::string> patterns;
  llvm::StringSet<> seen;
  for (const ReportedParameter &parameter : chosen) {
    std::string pattern = parameter.name;
    for (std::size_t dot = pattern.find('.'); dot != std::string::npos;
         dot = pattern.find('.', dot + 1)) {
      const int count = inside.lookup(pattern.substr(0, dot));
      // `all` lacks what is frozen. So a list's members are named by their numbers, and a module
      // gives way to a child that holds all of its chosen parameters.
      const bool has_sole_child =
          inside.lookup(pattern.substr(0, pattern.find('.', dot + 1))) == count;
      if (count > 1 && !llvm::isDigit(pattern[dot + 1]) && !has_sole_child &&
          isWhole(pattern.substr(0, dot + 1))) {
        pattern = pattern.substr(0, dot) + ".*";
        break;
      }
    }
    if (seen.insert(pattern).second)
      patterns.push_back(pattern);
  }
  return patterns;
}

} // namespace

std::vector<std::string> groupNames(const std::vector<ReportedParameter> &chosen,
                                    const std::vector<ReportedParameter> &all) {
  using Shape = std::pair<std::string, std::string>; // What stands before and after a number.
  llvm::MapVector<Shape, std::set<long>, std::map<Shape, unsigned>> shapes;
  for (const std::string &pattern : starModules(chosen, all)) {
    llvm::SmallVector<llvm::StringRef> parts;
    llvm::StringRef(pattern).split(parts, '.');
    int number = 0;
    const auto *found =
        llvm::find_if(parts, [&](llvm::StringRef part) { return !part.getAsInteger(10, number); });
    if (found == parts.end())
      shapes[{pattern, ""}];
    else
      shapes[{std::string(pattern.data(), found->begin()), std::string(found->end())}].insert(
          number);
  }
  std::vector<std::string> groups;
  for (const auto &[shape, numbers] : shapes) {
    const std::string list = joinRanges(numbers, "..", ",");
    groups.push_back(shape.first + (numbers.size() > 1 ? "{" + list + "}" : list) + shape.second);
  }
  return groups;
}

std::string groupIndices(const std::vector<ReportedParameter> &chosen) {
  std::set<long> indices;
  for (const ReportedParameter &parameter : chosen)
    if (parameter.index != kNone)
      indices.insert(parameter.index);
  return joinRanges(indices, "-", ", ");
}

} // namespace ddplint
