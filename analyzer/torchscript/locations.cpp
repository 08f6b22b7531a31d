#include "torchscript/locations.h"

#include "support/affixes.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringRef.h>

#include <filesystem>
#include <fstream>

namespace ddplint::torchscript {
namespace {

using llvm::StringRef;

bool isInstalled(StringRef file) {
  return file.contains("/site-packages/") || file.contains("/dist-packages/");
}

bool belongsToTorch(StringRef file) {
  return file.contains("-packages/torch/") || file.contains("/torch/nn/") ||
         file.contains("/torch/autograd/") || file.contains("/torch/jit/");
}

std::size_t indentOf(StringRef line) { return line.size() - line.ltrim().size(); }

bool defines(StringRef line, const std::string &name) {
  line = line.trim();
  if (line.consume_front("self." + name))
    return startsWith(line, ":") || (startsWith(line.ltrim(), "=") && !endsWith(line, "= None"));
  return (startsWith(line, "self.register_") || startsWith(line, "self.add_module")) &&
         (line.contains("(\"" + name + "\"") || line.contains("('" + name + "'"));
}

/// The position of the line that defines `name` in the class that opens at `start`.
std::optional<std::size_t> findInClass(const std::vector<std::string> &source, std::size_t start,
                                       const std::string &name) {
  for (std::size_t index = start + 1; index < source.size(); ++index) {
    const StringRef line = source[index];
    if (startsWith(line.ltrim(), "class ") && indentOf(line) <= indentOf(source[start]))
      break;
    if (defines(line, name))
      return index;
  }
  return std::nullopt;
}

Frame wholeLine(std::size_t number, StringRef function, StringRef text) {
  return {kNone,
          static_cast<int>(number),
          text.empty() ? 0 : static_cast<int>(indentOf(text)) + 1,
          text.empty() ? 0 : static_cast<int>(text.rtrim().size()) + 1,
          function.str(),
          text.rtrim().str()};
}

} // namespace

const std::vector<std::string> &Locations::sourceOf(const std::string &file) {
  const auto [entry, added] = sources_.try_emplace(file);
  std::error_code error;
  if (added && endsWith(file, ".py") && std::filesystem::is_regular_file(file, error)) {
    std::ifstream stream(file);
    for (std::string line; std::getline(stream, line);)
      entry->second.push_back(line);
  }
  return entry->second;
}

void Locations::addLines(const Place &place, std::vector<Line> &lines) {
  if (place.site == kNone)
    return;
  const Site &site = program_.sites[place.site];
  if (site.traceback.empty()) {
    const StringRef text = StringRef(site.text).rtrim();
    const int end = std::min(site.column + site.length, static_cast<int>(text.size()) + 1);
    lines.push_back({site.file,
                     {kNone, site.line, site.column, end, program_.functions[place.function].name,
                      text.str()}});
  }
  // Each line of a traceback reads `file(number): function`.
  for (StringRef rest = site.traceback; !rest.empty(); rest = rest.split('\n').second) {
    const auto [where, function] = rest.split('\n').first.rsplit("): ");
    const auto [file, digits] = where.rsplit('(');
    std::size_t number = 0;
    if (digits.getAsInteger(10, number) || number == 0)
      continue;
    if (file.contains("/torch/jit/")) // Beyond here is the script that called the tracer.
      break;
    const auto &source = sourceOf(file.str());
    lines.push_back(
        {file.str(), wholeLine(number, function,
                               number <= source.size() ? StringRef(source[number - 1]) : "")});
  }
}

Id Locations::intern(const std::vector<Line> &lines) {
  Stack stack;
  for (auto [path, frame] : lines) {
    frame.file = files_.emplace(path, graph_.files.size()).first->second;
    if (static_cast<std::size_t>(frame.file) == graph_.files.size())
      graph_.files.push_back({path, isInstalled(path)});
    const auto [entry, added] = frames_.emplace(
        std::tuple(frame.file, frame.line, frame.column, frame.end_column), graph_.frames.size());
    if (added)
      graph_.frames.push_back(frame);
    stack.push_back(entry->second);
  }
  if (stack.empty())
    return kNone;
  const auto [entry, added] = stacks_.emplace(stack, graph_.stacks.size());
  if (added)
    graph_.stacks.push_back(stack);
  return entry->second;
}

Id Locations::stackOf(const Trace &trace, Id place) {
  if (const auto known = by_place_.find(place); known != by_place_.end())
    return known->second;
  std::vector<Line> lines;
  for (Id at = place; at != kNone; at = trace.places[at].caller)
    addLines(trace.places[at], lines);
  const auto internal = [](const Line &line) { return belongsToTorch(line.file); };
  // If the model is torch's own, its lines are better than none.
  if (!llvm::all_of(lines, internal))
    llvm::erase_if(lines, internal);
  return by_place_[place] = intern(lines);
}

Id Locations::definitionOf(const Member &member) {
  const Type &owner = program_.types[program_.objects[member.owner].type];
  const std::string class_name = StringRef(owner.name).rsplit('.').second.str();
  const std::string name = member.name.substr(member.name.rfind('.') + 1);
  for (const Id method : owner.methods) {
    const Id site_id = program_.functions[method].returns_at;
    if (site_id == kNone || belongsToTorch(program_.sites[site_id].file))
      continue;
    const Site &site = program_.sites[site_id];
    const auto &source = sourceOf(site.file);
    const auto line = static_cast<std::size_t>(site.line);
    if (line == 0 || line > source.size() ||
        !startsWith(StringRef(source[line - 1]).trim(), StringRef(site.text).trim()))
      continue;
    // Try the owner's own class, and then the one that it has the method from.
    std::vector<std::size_t> classes;
    std::optional<std::size_t> enclosing;
    for (std::size_t index = 0; index < source.size(); ++index)
      if (StringRef text = StringRef(source[index]).ltrim(); text.consume_front("class ")) {
        if (startsWith(text, class_name + "("))
          classes.push_back(index);
        if (index < line)
          enclosing = index;
      }
    if (enclosing)
      classes.push_back(*enclosing);
    for (const std::size_t start : classes)
      if (const auto found = findInClass(source, start, name))
        return intern({{site.file, wholeLine(*found + 1, "__init__", source[*found])}});
  }
  return kNone;
}

} // namespace ddplint::torchscript
