// The command line. CLI11 is slow to compile, so this is the only file that includes it.
#include "cli/check_command.h"
#include "cli/explain_command.h"
#include "cli/graph_command.h"
#include "cli/init_command.h"
#include "cli/rule_command.h"
#include "cli/script_target.h"
#include "cli/verify_command.h"
#include "support/error.h"
#include "support/files.h"
#include "support/memory.h"
#include "support/watchdog.h"

#include <CLI/CLI.hpp>

#include <cstring>
#include <fcntl.h>
#include <iostream>
#include <sstream>
#include <unistd.h>

namespace ddplint {
namespace {

void addTargetOptions(CLI::App &command, TargetOptions &options) {
  command.add_flag("--find-unused-parameters", options.find_unused_parameters,
                   "The job passes find_unused_parameters=True");
  command.add_flag("--static-graph", options.static_graph, "The job passes static_graph=True");
  command
      .add_option("--strategy", options.strategy,
                  "Shard the job's model block by block, in place of wrapping it in DDP")
      ->check(CLI::IsMember(std::vector<std::string>(kShardings.begin(), kShardings.end())));
  command
      .add_option("--loss", options.loss,
                  "An output that counts as loss, by index, key or path; may be repeated")
      ->allow_extra_args(false);
  command
      .add_option("--input", options.inputs,
                  "An archive's argument: NAME, NAME=None or NAME=SHAPE[:DTYPE]; may be repeated")
      ->allow_extra_args(false);
  command
      .add_option("--weights", options.weights,
                  "Large tensors: hollow (no memory), real, or real only if small and needed")
      ->check(CLI::IsMember({"auto", "hollow", "real"}))
      ->capture_default_str();
  command.add_option("--timeout", options.timeout, "Seconds that one job or script may take")
      ->check(CLI::PositiveNumber)
      ->capture_default_str();
  command
      .add_option_function<std::uint64_t>(
          "--max-memory", setMemoryLimit,
          "Such as 8G; by default, nine tenths of what the machine has to spare")
      ->transform(CLI::AsSizeValue(false).description(""))
      ->type_name("SIZE")
      ->envname("DDPLINT_MAX_MEMORY");
  command.add_option("--python", options.python,
                     "The interpreter that has your torch, or its environment");
  command.add_option("--cache-dir", options.cache_dir,
                     "Keep answers here, not in ~/.cache/ddplint");
  command.add_flag("--no-cache", options.no_cache, "Neither read nor write cached answers");
  command.add_flag("-v,--verbose", options.verbose, "Say what the cache did with each target");
}

void addLibraryOptions(CLI::App &command, std::vector<std::string> &words) {
  const char *group = "Library targets";
  const auto add = [&](const std::string &name, const char *description) {
    const auto keep = [&words, prefix = name + "="](const std::vector<std::string> &values) {
      for (const std::string &value : values)
        words.push_back(prefix + value);
    };
    command.add_option_function<std::vector<std::string>>(name, keep, description)
        ->allow_extra_args(false)
        ->group(group);
  };
  add("--task", "The head of an hf: model, such as causal-lm or base");
  add("--freeze", "Freeze a module, or the parameters that match a pattern; may be repeated");
  add("--set", "KEY=VALUE in the model's configuration; may be repeated");
  add("--batch-size", "Of the made-up inputs; 2 by default");
  add("--length", "Tokens in each made-up text; 128 by default");
  command
      .add_flag_callback(
          "--gradient-checkpointing", [&words] { words.emplace_back("--gradient-checkpointing"); },
          "Switch on the model's own checkpointing")
      ->group(group);
}

void addProjectOptions(CLI::App &command, ProjectOptions &options) {
  if (command.get_name() != "run")
    addLibraryOptions(command, options.library_options);
  addTargetOptions(command, options.target);
  command.get_option("--weights")->each([&](const auto &) { options.weights_given = true; });
  command.get_option("--timeout")->each([&](const auto &) { options.timeout_given = true; });
  CLI::Option *config =
      command.add_option("--config", options.config, "Read [tool.ddplint] from this file");
  command.add_flag("--isolated", options.isolated, "Use no pyproject.toml and no default baseline")
      ->excludes(config);
}

void addSilencingOptions(CLI::App &command, CheckOptions &options) {
  command
      .add_option("--select", options.project.select,
                  "Show only RULE or RULE:PARAMETER_PATTERN; may be repeated")
      ->delimiter(',')
      ->allow_extra_args(false);
  command
      .add_option("--ignore", options.project.ignore,
                  "Hide RULE or RULE:PARAMETER_PATTERN; may be repeated")
      ->delimiter(',')
      ->allow_extra_args(false);
  command.add_option("--baseline", options.project.baseline,
                     "The file of accepted findings, instead of ddplint-baseline.json");
  command.add_flag("--write-baseline", options.write_baseline, "Accept the present findings");
  command.add_flag("--exit-zero", options.exit_zero,
                   "Exit with 0 on findings; errors still give 2");
}

void addFixOptions(CLI::App &command, FixOptions &options) {
  command.add_flag("--show-fixes", options.show,
                   "Try each finding's fixes, and show those that work");
  command.add_flag("--fix", options.apply, "Apply the safe fixes, and report what is left");
  command.add_flag("--diff", options.diff,
                   "Print what --fix would change as a patch; edit nothing");
  command.add_flag("--unsafe-fixes", options.unsafe,
                   "With --fix or --diff, also take fixes that may change training");
}

void addCheckOptions(CLI::App &command, CheckOptions &options) {
  addProjectOptions(command, options.project);
  addSilencingOptions(command, options);
  addFixOptions(command, options.fix);
  command.get_option("--diff")->excludes("--write-baseline");
  command.add_option("--output-format", options.output_format)
      ->check(CLI::IsMember({"full", "concise", "json", "sarif", "github"}))
      ->capture_default_str();
  command.add_option("--save-graph", options.save_graph,
                     "Also write the target's graph to this .json file");
  CLI::Option *watch =
      command.add_flag("--watch", options.watch, "Check again whenever a file is saved");
  for (const char *writing : {"--fix", "--diff", "--write-baseline", "--save-graph"})
    watch->excludes(writing);
}

/// The arguments in CLI11's order, with a `run` command line made into one target.
std::vector<std::string> argumentsOf(const CLI::App &app, std::vector<std::string> words) {
  const CLI::App *command = nullptr;
  for (const CLI::App *each : app.get_subcommands({}))
    if (!words.empty() && each->get_name() == words.front())
      command = each;
  const auto own = [&](const std::string &name) -> std::optional<int> {
    const CLI::Option *option = command->get_option_no_throw(name);
    return option != nullptr ? std::optional(option->get_expected_min()) : std::nullopt;
  };
  auto run = words.begin();
  while (command != nullptr && run != words.end() && *run != "run")
    run += run + 1 != words.end() && run->starts_with('-') && own(*run).value_or(0) > 0 ? 2 : 1;
  if (command != nullptr && run != words.end() && run + 1 != words.end()) {
    const std::vector<std::string> rest = splitRunArguments({run + 1, words.end()}, own);
    words.erase(run == words.begin() ? run + 1 : run, words.end());
    words.insert(words.end(), rest.begin(), rest.end());
  }
  std::ranges::reverse(words);
  return words;
}

void addVerifyOptions(CLI::App &command, VerifyOptions &options) {
  command.add_option("targets", options.project.targets, "As for check, except for a saved graph");
  addProjectOptions(command, options.project);
  command.add_flag("--all-settings", options.all_settings,
                   "Run all three settings, and not only the job's own");
  command.add_option("--steps", options.steps, "Steps in a run; a witness may need more")
      ->check(CLI::Range(3, 1'000'000))
      ->capture_default_str();
  command
      .add_option("--ranks", options.launch.ranks,
                  "Ranks to start; by default those of the launch, up to 8")
      ->check(CLI::Range(2, 1024));
  command.add_option("--backend", options.launch.backend, "auto is NCCL if there is a GPU")
      ->check(CLI::IsMember({"auto", "nccl", "gloo"}))
      ->capture_default_str();
  command
      .add_option("--stall-timeout", options.launch.stall_timeout,
                  "Seconds in which no rank moves before that counts as a hang")
      ->check(CLI::Range(0.5, 1e6))
      ->capture_default_str();
  command.add_option("--with-fix", options.fix,
                     "Run with the fix of this name, such as freeze or touch; no file is edited");
  command.add_flag("--measure-find-unused", options.measure_find_unused,
                   "Time what find_unused_parameters adds to a step");
  command.add_option("--output-format", options.output_format)
      ->check(CLI::IsMember({"full", "json"}))
      ->capture_default_str();
}

int run(int argc, char **argv) {
  CLI::App app("Predicts how a PyTorch job will fail under data-parallel training.", "ddplint");
  app.set_version_flag("--version", "ddplint " DDPLINT_VERSION);
  app.require_subcommand(1);
  int code = 0;

  CheckOptions check;
  CLI::App &check_command =
      *app.add_subcommand("check", "Predict what DDP will do with each target");
  check_command.add_option("targets", check.project.targets,
                           "job.py[:function], package.module:function, model.pt, graph.json, "
                           "hf:NAME, timm:NAME or torchvision:NAME; "
                           "by default, those in pyproject.toml");
  addCheckOptions(check_command, check);
  check_command.callback([&] { code = runCheck(check); });

  CLI::App &run_command =
      *app.add_subcommand("run", "Check a training script, in place of torchrun");
  run_command
      .add_option("script", check.project.targets,
                  "SCRIPT ARGS, -m MODULE ARGS or -- COMMAND, after any of torchrun's options")
      ->required();
  addCheckOptions(run_command, check);
  for (const char *name :
       {"--find-unused-parameters", "--static-graph", "--strategy", "--loss", "--input"})
    run_command.remove_option(run_command.get_option(name)); // The script says these itself.
  run_command.add_option("--script-log", check.project.target.script_log,
                         "Keep what the script prints in this file");
  run_command.callback([&] { code = runCheck(check); });

  ExplainOptions explain;
  CLI::App &explain_command =
      *app.add_subcommand("explain", "Turn a failed job's log into names and causes");
  explain_command
      .add_option("log", explain.log, "A file, a folder of per-rank files, or - for standard input")
      ->required();
  explain_command.add_option("target", explain.project.targets, "The job's model, as for check")
      ->expected(1)
      ->allow_extra_args(false);
  addProjectOptions(explain_command, explain.project);
  explain_command.add_option("--output-format", explain.output_format)
      ->check(CLI::IsMember({"full", "json"}))
      ->capture_default_str();
  explain_command.callback([&] { code = runExplain(explain); });

  VerifyOptions verify;
  CLI::App &verify_command = *app.add_subcommand("verify", "Replay the predictions on real ranks");
  addVerifyOptions(verify_command, verify);
  verify_command.callback([&] { code = runVerify(verify); });

  ProjectOptions drawn;
  std::string picture = "model.html";
  CLI::App &graph_command = *app.add_subcommand("graph", "Draw where gradient stops");
  graph_command.add_option("target", drawn.targets, "As for check")
      ->required()
      ->expected(1)
      ->allow_extra_args(false);
  graph_command.add_option("-o,--output", picture, "A .html or .dot file")->capture_default_str();
  addProjectOptions(graph_command, drawn);
  graph_command.callback([&] { code = runGraph(drawn, picture); });

  std::vector<std::string> listed;
  CLI::App &init_command = *app.add_subcommand("init", "Start a configuration in pyproject.toml");
  init_command.add_option("targets", listed, "By default, every file that defines job()");
  init_command.callback([&] { code = runInit(listed); });

  std::string rule;
  CLI::App &rule_command = *app.add_subcommand("rule", "Show a rule's page, or list the rules");
  rule_command.add_option("name", rule);
  rule_command.callback([&] { code = runRule(rule); });

  try {
    app.parse(argumentsOf(app, {argv + 1, argv + argc}));
  } catch (const CLI::ParseError &error) {
    return app.exit(error) == 0 ? 0 : kCouldNotTell;
  }
  return code;
}

/// The exit code, and the error if there was one.
std::pair<int, std::string> runOrFail(int argc, char **argv) {
  try {
    startWatchdog();
    return {run(argc, argv), ""};
  } catch (const InputError &error) {
    return {kCouldNotTell, error.what()};
  } catch (const std::system_error &error) {
    return {kCouldNotTell, error.what()};
  } catch (const std::exception &error) {
    return {kCouldNotTell, std::string("this is a fault in ddplint: ") + error.what()};
  }
}

} // namespace
} // namespace ddplint

int main(int argc, char **argv) {
  // If a standard stream is closed, one of our own files would take its number.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    if (fcntl(stream, F_GETFD) < 0)
      open("/dev/null", O_RDONLY);

  // Written in one piece, so that giving up leaves no half report and a failure has its reason.
  std::stringbuf output;
  std::streambuf *const original = std::cout.rdbuf(&output);
  auto [code, error] = ddplint::runOrFail(argc, argv);
  std::cout.rdbuf(original);
  if (!ddplint::writeAll(STDOUT_FILENO, output.view()) && error.empty())
    error = std::string("cannot write to standard output: ") + std::strerror(errno);
  if (error.empty())
    return code;
  std::cerr << "error: " << error << '\n';
  return ddplint::kCouldNotTell;
}
