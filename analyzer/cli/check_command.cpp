#include "cli/check_command.h"

#include "cli/fix_reports.h"
#include "cli/rule_command.h"
#include "cli/silencing.h"
#include "graph/graph_file.h"
#include "judge/judge.h"
#include "report/formats.h"
#include "report/text.h"
#include "support/environment.h"
#include "support/error.h"
#include "support/files.h"
#include "support/saves.h"
#include "support/watchdog.h"

#include <llvm/ADT/STLExtras.h>

#include <iostream>
#include <set>
#include <sstream>
#include <unistd.h>

namespace ddplint {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> sourcesOf(const LoadedTarget &loaded) {
  if (loaded.judged)
    return loaded.judged->sources;
  return loaded.graph ? ownSources(*loaded.graph) : std::vector<std::string>();
}

class Checker {
public:
  explicit Checker(const CheckOptions &options)
      : options_(options),
        save_graph_(options.save_graph.empty() ? fs::path() : fs::absolute(options.save_graph)),
        project_(openProject(options.project)) {
    // An option whose value is forgotten takes the next word, which is often the user's code.
    if (!save_graph_.empty() && save_graph_.extension() != ".json")
      throw InputError("--save-graph takes a file that ends in .json, not " + options.save_graph);
    if (const std::string &log = options.project.target.script_log; log.ends_with(".py"))
      throw InputError("--script-log would overwrite the Python file " + log);
    if (!save_graph_.empty() && project_.targets.size() != 1)
      throw InputError("--save-graph takes one target");
    if (options.write_baseline && project_.baseline.empty())
      throw InputError("with --isolated, --write-baseline needs --baseline FILE");
    if (std::error_code error;
        project_.baseline_named && !options.write_baseline && !fs::exists(project_.baseline, error))
      throw InputError("the baseline " + project_.baseline.string() +
                       " does not exist; --write-baseline makes it");
    if (!project_.baseline.empty() && !options.write_baseline)
      baseline_.emplace(project_.baseline);
  }

  int run(Standbys *standbys = nullptr) {
    std::vector<LoadedTarget> loaded = loadConfigured(
        project_.targets, {.survives_interrupt = !options_.write_baseline &&
                                                 !options_.fix.wanted() && !options_.watch,
                           .preview = std::bind_front(&Checker::preview, this),
                           .needs_graphs = !save_graph_.empty() || options_.fix.wanted(),
                           .standbys = standbys});
    if (wasInterrupted() &&
        llvm::none_of(loaded, [](const auto &each) { return each.graph.has_value(); }))
      throw InputError("interrupted");
    for (const auto &[each, configured] : llvm::zip(loaded, project_.targets)) {
      reports_.push_back(judge(each, configured.selection, configured.options.setting()));
      sources_.push_back(sourcesOf(each));
      if (each.graph && !save_graph_.empty())
        writeFile(save_graph_, formatGraph(*each.graph));
    }
    if (options_.fix.wanted()) {
      const std::string patch = fixReports(std::move(loaded), reports_, project_, options_.fix,
                                           std::bind_front(&Checker::judge, this));
      if (options_.fix.diff)
        return finalCode(printPatch(patch, reports_));
    }
    addStaleComments(project_, sources_, baseline_, reports_);
    if (options_.write_baseline)
      return writeBaseline();
    print();
    if (wasInterrupted())
      throw InputError("interrupted");
    return finalCode(exitCode(reports_));
  }

  const Project &project() const { return project_; }

  /// The user's files that each target ran.
  const std::vector<std::vector<std::string>> &sources() const { return sources_; }

private:
  int finalCode(int code) const { return options_.exit_zero && code == 1 ? 0 : code; }

  TargetReport judge(const LoadedTarget &loaded, const Selection &selection,
                     Setting setting) const {
    if (!loaded.graph && !loaded.judged)
      return {.target = loaded.target, .error = loaded.error};
    TargetReport report =
        loaded.judged ? loaded.judged->report : buildReport(loaded.target, *loaded.graph, setting);
    silenceFindings(report, selection, baseline_, loaded.overlay);
    return report;
  }

  /// A line for each error in a script's graph so far that has not had one yet.
  std::string preview(const std::string &target, const Graph &graph) {
    const ConfiguredTarget &configured =
        *std::ranges::find(project_.targets, target, &ConfiguredTarget::target);
    const TargetReport report = judge({.target = target, .graph = graph}, configured.selection,
                                      configured.options.setting());
    std::ostringstream lines;
    for (const Finding &finding : report.findings)
      if (report.appliesToJob(finding) && finding.severity == Severity::error &&
          previewed_.insert(finding.rule + shortPlace(finding.location.place)).second)
        writeConciseFinding(lines << "so far: ", report, finding, false);
    return lines.str();
  }

  int writeBaseline() const {
    for (TargetReport accepted : reports_) {
      accepted.findings.clear();
      if (const std::string why = whyUndecided(accepted); !why.empty())
        throw InputError("the baseline is left as it was, since " + accepted.target +
                         " cannot be checked: " + why);
    }
    const std::size_t count = Baseline(project_.baseline).record(reports_);
    std::cout << "recorded " << counted(count, "finding") << " in "
              << shortPath({project_.baseline}) << '\n';
    return 0;
  }

  void print() const {
    const std::string &format = options_.output_format;
    if (format == "json")
      writeJson(std::cout, reports_);
    else if (format == "sarif")
      writeSarif(std::cout, reports_, {DDPLINT_VERSION, rulePage});
    else if (format == "github")
      writeGithub(std::cout, reports_);
    else if (format == "concise")
      writeConcise(std::cout, reports_, wantsColour());
    else
      writeFull(std::cout, reports_, wantsColour());
  }

  const CheckOptions &options_;
  fs::path save_graph_; ///< Made absolute before opening the project changes the working folder.
  Project project_;
  std::optional<Baseline> baseline_;
  std::vector<TargetReport> reports_;
  std::set<std::string> previewed_;
  std::vector<std::vector<std::string>> sources_;
};

/// The configuration is read anew each time. A mistake in it ends only the first round.
[[noreturn]] void watch(const CheckOptions &options) {
  const fs::path start = fs::current_path();
  std::stringbuf report;
  std::cout.rdbuf(&report); // main() restores the stream, and would write only at the end.
  openProject(options.project);
  const fs::path project = fs::current_path();
  std::set<fs::path> source_folders{project};
  Standbys standbys(options.project.target.verbose);
  for (;;) {
    const Saves saves(project);
    fs::current_path(start);
    try {
      Checker checker(options);
      checker.run(&standbys);
      for (const std::vector<std::string> &files : checker.sources())
        for (const fs::path file : files)
          source_folders.insert(file.parent_path());
      for (const fs::path &folder : source_folders)
        saves.add(folder);
      standbys.prepare(capturesOf(checker.project()), source_folders);
    } catch (const InputError &error) {
      std::cerr << "error: " << error.what() << '\n';
    }
    if (!writeAll(STDOUT_FILENO, report.view()))
      throw std::system_error(errno, std::generic_category(), "cannot write to standard output");
    report.str("");
    std::cerr << "\nwaiting for changes; Ctrl-C ends\n\n";
    saves.wait();
  }
}

} // namespace

bool wantsColour() {
  if (!environmentValue("NO_COLOR").empty())
    return false;
  return !environmentValue("FORCE_COLOR").empty() ||
         (isatty(STDOUT_FILENO) != 0 && environmentValue("TERM") != "dumb");
}

int runCheck(const CheckOptions &options) {
  if (options.watch)
    watch(options);
  return Checker(options).run();
}

} // namespace ddplint
