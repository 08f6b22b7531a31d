#include "cli/script_target.h"

#include "cli/progress.h"
#include "cli/python_command.h"
#include "graph/graph_file.h"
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

std::string lastLine(const fs::path &log) {
  constexpr std::streamoff kTail = 512;
  std::ifstream file(log, std::ios::ate);
  file.seekg(std::max<std::streamoff>(file.tellg() - kTail, 0));
  const std::string tail(std::istreambuf_iterator<char>(file), {});
  const llvm::StringRef text = llvm::StringRef(tail).rtrim();
  return text.empty() ? "starting the script" : text.substr(text.find_last_of("\r\n") + 1).str();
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

Graph captureScript(const LoadedTarget &script, const TargetOptions &options) {
  Sandbox sandbox;
  const std::string log = sandbox.stem(0) + ".log";
  std::vector<std::string> command =
      pythonCommand(options.python, "ddplint.explore.script_launcher");
  command.insert(command.end(),
                 {"--weights", options.weights, "--timeout", std::to_string(options.timeout),
                  "--overlay=" + script.overlay, "--", sandbox.folder(), script.target});
  {
    const Progress progress([&] { return lastLine(log); });
    sandbox.run(command, options.timeout);
  }
  if (!options.script_log.empty() && script.overlay.empty() && fs::exists(log))
    writeFile(options.script_log, readFile(log));
  return parseGraph(sandbox.answer(0));
}

} // namespace ddplint
