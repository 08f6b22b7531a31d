#include "cli/script_target.h"

#include "cache/cache.h"
#include "cache/packing.h"
#include "cli/progress.h"
#include "cli/python_command.h"
#include "graph/graph_file.h"
#include "judge/judge.h"
#include "support/environment.h"
#include "support/error.h"
#include "support/files.h"
#include "support/sandbox.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include <fstream>

namespace ddplint {
namespace {

namespace fs = std::filesystem;

/// Every other option of torchrun takes a value.
bool isTorchrunFlag(std::string option) {
  static constexpr std::array kFlags{
      "-m",         "--module",  "--standalone",        "--no-python",
      "--run-path", "--use-env", "--virtual-local-rank"};
  std::ranges::replace(option, '_', '-');
  return llvm::is_contained(kFlags, option);
}

std::string quote(const std::string &word) {
  const auto is_plain = [](char c) {
    return llvm::isAlnum(c) || llvm::StringRef("@%+=:,./-_").contains(c);
  };
  if (!word.empty() && llvm::all_of(word, is_plain))
    return word;
  std::string quoted = "'";
  for (const char c : word)
    quoted += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return quoted + "'";
}

fs::path logOf(const Sandbox &sandbox) { return sandbox.stem(0) + ".log"; }

std::string lastLine(const fs::path &log) {
  constexpr std::streamoff kTail = 512;
  std::ifstream file(log, std::ios::ate);
  file.seekg(std::max<std::streamoff>(file.tellg() - kTail, 0));
  const std::string tail(std::istreambuf_iterator<char>(file), {});
  const llvm::StringRef text = llvm::StringRef(tail).rtrim();
  std::string line;
  for (llvm::StringRef rest = text.substr(text.find_last_of("\r\n") + 1); !rest.empty();) {
    const auto [plain, escape] = rest.split("\x1b[");
    line += plain;
    rest = escape.drop_until(llvm::isAlpha).substr(1);
  }
  return line.empty() ? "starting the script" : line;
}

std::string describeScript(const std::string &activity, const fs::path &log) {
  return (activity.empty() ? "" : "exploring " + activity + " | ") + lastLine(log);
}

std::string previewOf(const LoadedTarget &script, const Sandbox &sandbox,
                      const LoadContext &context) {
  try {
    const std::string text = sandbox.takePreview(0);
    return text.empty() ? "" : context.preview(script.target, parseGraph(text));
  } catch (const InputError &) { // The report will say what is wrong with the graph.
    return "";
  }
}

/// The capture may have run out of time or memory, and then deserves another try.
bool mayBeBadLuck(const Gap &gap) {
  return gap.kind == Gap::Kind::stopped || gap.kind == Gap::Kind::raised;
}

/// The answer has a graph on each line. The report is of the first launch that is not clean.
Graph chooseLaunch(llvm::StringRef answer) {
  llvm::SmallVector<llvm::StringRef> lines;
  answer.split(lines, '\n', -1, false);
  for (std::size_t index = 0;; ++index) {
    Graph graph = parseGraph(lines.empty() ? "" : lines[index].str());
    graph.coverage.launch = static_cast<int>(index) + 1;
    graph.coverage.launches = static_cast<int>(lines.size());
    if (index + 1 >= lines.size() || exitCode({buildReport("", graph, Setting::plain)}) != 0)
      return graph;
  }
}

} // namespace

std::string shellWords(const std::vector<std::string> &words) {
  std::string text;
  for (const std::string &word : words)
    text += ' ' + quote(word);
  return text;
}

std::vector<std::string> splitRunArguments(const std::vector<std::string> &words,
                                           const OwnOptions &own) {
  std::vector<std::string> ours;
  std::vector<std::string> theirs;
  auto word = words.begin();
  while (word != words.end() && word->starts_with('-') && *word != "--") {
    const std::size_t equals = word->find('=');
    const std::optional<int> values = own(word->substr(0, equals));
    const bool has_value = equals == std::string::npos && values.value_or(!isTorchrunFlag(*word));
    for (int count = has_value ? 2 : 1; count > 0 && word != words.end(); --count)
      (values ? ours : theirs).push_back(*word++);
  }
  if (word != words.end() && (*word != "--" || word + 1 != words.end())) {
    theirs.insert(theirs.end(), word, words.end());
    ours.push_back("run" + shellWords(theirs));
  }
  return ours;
}

Capture scriptCapture(const std::string &target, const TargetOptions &options) {
  std::vector<std::string> command =
      pythonCommand(options.python, "ddplint.explore.script_launcher");
  command.insert(command.end(),
                 {"--weights", options.weights, "--timeout", std::to_string(options.timeout)});
  return {std::move(command), {target}, options.timeout};
}

void captureScript(LoadedTarget &script, const TargetOptions &options, const LoadContext &context) {
  Capture capture = scriptCapture(script.target, options);
  const Cache cache(options, capture.command, lastingVariables());
  const bool is_trial = !script.overlay.empty();
  if (const auto answer =
          is_trial || !options.script_log.empty() ? std::nullopt : cache.find(script.target)) {
    std::string_view rest = *answer;
    auto judged = packing::take<JudgedScript>(rest);
    if (context.needs_graphs)
      script.graph = chooseLaunch(rest);
    else
      script.judged = std::move(judged);
    return;
  }

  const auto show = [&](const Sandbox &running) {
    return Progress([&] { return describeScript(running.activity(0), logOf(running)); },
                    [&] { return context.preview ? previewOf(script, running, context) : ""; });
  };
  const bool may_store = !is_trial && cache.canStore();
  std::unique_ptr<Sandbox> sandbox =
      context.standbys != nullptr ? context.standbys->run(capture, capture.targets, show) : nullptr;
  if (!sandbox) {
    sandbox = std::make_unique<Sandbox>();
    if (may_store)
      sandbox->recordReads();
    capture.command.push_back("--overlay=" + script.overlay);
    const Progress progress = show(*sandbox);
    const OnInterrupt stop([&] { return context.survives_interrupt && sandbox->interrupt(); });
    sandbox->run(capture.commandIn(*sandbox), capture.seconds());
  }
  const fs::path log = logOf(*sandbox);
  if (!options.script_log.empty() && !is_trial && fs::exists(log))
    writeFile(options.script_log, readFile(log));
  const std::string answer = sandbox->answer(0);
  const Graph &graph = script.graph.emplace(chooseLaunch(answer));
  if (!may_store || llvm::any_of(graph.gaps, mayBeBadLuck))
    return;
  // A script chooses its own setting, so no option changes this.
  JudgedScript judged{buildReport(script.target, graph, Setting::plain), ownSources(graph)};
  std::string packed;
  packing::append(packed, judged);
  cache.store(script.target, packed + answer, sandbox->reads());
  if (!context.needs_graphs)
    script.judged = std::move(judged);
}

} // namespace ddplint
