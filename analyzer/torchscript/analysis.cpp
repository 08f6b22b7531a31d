#include "torchscript/analysis.h"

#include "support/error.h"
#include "torchscript/executions.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include <numeric>

namespace ddplint::torchscript {
namespace {

using llvm::StringRef;

llvm::SmallVector<StringRef> stepsOf(StringRef path) {
  llvm::SmallVector<StringRef> steps;
  llvm::SplitString(path, steps, "[].'\"");
  return steps;
}

/// `wanted` is the start of the path, such as `0` or `[1].logits`, or one of its keys.
bool selects(StringRef wanted, StringRef path) {
  const auto given = stepsOf(wanted), steps = stepsOf(path);
  if (path.empty() || given.empty())
    return path.empty() && wanted == "0";
  if (given.size() == 1 && !llvm::all_of(given.front(), llvm::isDigit))
    return llvm::is_contained(steps, given.front());
  return given.size() <= steps.size() && std::equal(given.begin(), given.end(), steps.begin());
}

std::vector<bool> pickLosses(const Trace &trace, const std::vector<std::string> &wanted) {
  std::vector<bool> counts(trace.results.size(), wanted.empty());
  std::vector<std::string> paths;
  for (const Trace::Result &result : trace.results)
    if (const std::string path = result.path.empty() ? "0" : result.path;
        !llvm::is_contained(paths, path))
      paths.push_back(path);
  for (const std::string &each : wanted) {
    bool found = false;
    for (std::size_t index = 0; index < counts.size(); ++index)
      if (selects(each, trace.results[index].path))
        found = counts[index] = true;
    if (!found)
      throw InputError("--loss " + each + ": forward returns no such tensor; it returns " +
                       (paths.empty() ? "none" : llvm::join(paths, ", ")));
  }
  return counts;
}

std::string describeBuffers(const Program &program, const std::vector<Member> &members) {
  std::map<int, std::int64_t> sizes;
  for (const Member &member : members)
    if (member.role == StoredObject::Role::buffer) {
      const StoredTensor &buffer = program.tensors[member.tensor];
      sizes[buffer.dtype] += static_cast<std::int64_t>(
          std::accumulate(buffer.sizes.begin(), buffer.sizes.end(), 1.0, std::multiplies<>()));
    }
  std::vector<std::string> parts;
  parts.reserve(sizes.size());
  for (const auto &[dtype, size] : sizes)
    parts.push_back("dtype" + std::to_string(dtype) + "[" + std::to_string(size) + "]");
  return llvm::join(parts, " ");
}

void addParameters(const Program &program, const std::vector<Member> &members, Graph &graph) {
  graph.wrappers.emplace_back();
  for (const Member &member : members) {
    if (member.tensor == kNone || !program.tensors[member.tensor].requires_grad)
      continue;
    const bool registered = member.role == StoredObject::Role::parameter;
    if (registered)
      graph.wrappers.front().parameters.push_back(static_cast<Id>(graph.parameters.size()));
    graph.parameters.push_back(
        {member.name, registered ? Parameter::Owner::model : Parameter::Owner::plain_container});
  }
}

/// Says where the members that get no gradient are defined, and what guards those never used.
void addAttributes(const Trace &trace, const std::vector<Member> &members, Locations &locations,
                   Graph &graph) {
  std::vector<bool> used(trace.parameters.size());
  for (const Trace::Use &use : trace.uses)
    if (use.property.empty())
      used[use.parameter] = true;
  for (const Member &member : members) {
    std::vector<Trace::Mention> mentions;
    bool idle = true;
    for (std::size_t index = 0; index < trace.parameters.size(); ++index)
      if (StringRef name = trace.parameters[index].name;
          name.consume_front(member.name) && (name.empty() || name.front() == '.')) {
        mentions.push_back(trace.mentions[index]);
        idle = idle && !used[index];
      }
    if (mentions.empty())
      continue;
    Attribute attribute{member.name, locations.definitionOf(member)};
    const Trace::Mention &first = mentions.front();
    if (idle && llvm::all_of(mentions, [&](const Trace::Mention &each) {
          return each.guard == first.guard;
        })) {
      attribute.guard = locations.stackOf(trace, first.guard);
      attribute.mention = locations.stackOf(trace, first.use);
    }
    if (attribute.defined_at != kNone || attribute.guard != kNone)
      graph.attributes.push_back(attribute);
  }
}

/// What the archive has lost of the model that it was made from.
void addCaveats(const Program &program, Graph &graph) {
  if (llvm::any_of(program.sites, [](const Site &site) { return !site.traceback.empty(); }))
    graph.caveats.push_back({"the archive was traced, so it keeps one path and no torch.no_grad(); "
                             "check the eager job for the rest"});
  for (const StoredObject &object : program.objects)
    for (const auto &[name, slot] : llvm::zip(program.types[object.type].fields, object.slots))
      if (StringRef(name).contains("checkpoint") && slot.value.number == 1) {
        graph.caveats.push_back({name + " is on, but scripting drops checkpoints; "
                                        "check the eager job to see what they do"});
        return;
      }
}

} // namespace

Graph analyse(const Program &program, const ArchiveOptions &options) {
  Graph graph{.front_end = Graph::FrontEnd::torchscript, .torch_version = program.torch_version};
  const std::vector<Member> members = listMembers(program);
  addParameters(program, members, graph);
  addCaveats(program, graph);
  try {
    Trace trace = traceForward(program, options.inputs);
    Locations locations(program, graph);
    if (trace.sparse.test(trace.dense))
      graph.caveats.push_back(
          {"DDP does not recognise a scripted Embedding, so it expects a dense "
           "gradient even with sparse=True; the eager model has no such fault"});
    for (const Remark &limit : trace.limits)
      graph.limits.push_back({limit.message, locations.stackOf(trace, limit.stack)});
    for (const Remark &caveat : trace.caveats)
      graph.caveats.push_back({caveat.message, locations.stackOf(trace, caveat.stack)});
    addAttributes(trace, members, locations, graph);
    // Gradient may flow through what was not modelled, so the executions would show false failures.
    if (graph.limits.empty())
      addExecutions(trace, pickLosses(trace, options.loss), describeBuffers(program, members),
                    locations, graph);
  } catch (const TooComplex &error) {
    graph.limits.push_back({error.what()});
  }
  return graph;
}

} // namespace ddplint::torchscript
