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
  llvm::StringMap<std::pair<int, int>> inside; // Chosen, and not chosen.
  const auto count = [&](const std::string &name, bool is_chosen) {
    for (std::size_t dot = name.find('.'); dot != std::string::npos; dot = name.find('.', dot + 1))
      ++(is_chosen ? inside[name.substr(0, dot)].first : inside[name.substr(0, dot)].second);
  };
  for (const ReportedParameter &parameter : chosen)
    count(parameter.name, true);
  for (const ReportedParameter &parameter : all)
    if (!names.contains(parameter.name))
      count(parameter.name, false);

  std::vector<std::string> patterns;
  llvm::StringSet<> seen;
  for (const ReportedParameter &parameter : chosen) {
    std::string pattern = parameter.name;
    for (std::size_t dot = pattern.find('.'); dot != std::string::npos;
         dot = pattern.find('.', dot + 1)) {
      const auto [in, out] = inside[pattern.substr(0, dot)];
      // `all` lacks what is frozen. So a list's members are named by their numbers, and a module
      // gives way to a child that holds all of its chosen parameters.
      const bool has_sole_child =
          inside.lookup(pattern.substr(0, pattern.find('.', dot + 1))).first == in;
      if (in > 1 && out == 0 && !llvm::isDigit(pattern[dot + 1]) && !has_sole_child) {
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
