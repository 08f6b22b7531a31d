#include "cli/targets.h"

#include "cache/cache.h"
#include "cli/progress.h"
#include "cli/python_command.h"
#include "cli/script_target.h"
#include "graph/gaps.h"
#include "graph/graph_file.h"
#include "support/error.h"
#include "support/files.h"
#include "support/sandbox.h"
#include "torchscript/analysis.h"
#include "torchscript/file_kind.h"
#include "torchscript/reader_launch.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint {
namespace {

namespace fs = std::filesystem;

template <class Load> void attempt(LoadedTarget &loaded, Load load) {
  try {
    load();
  } catch (const InputError &error) {
    loaded.error = error.what();
  }
}

/// Only what libtorch read is cached. The analysis looks into source files, so it runs each time.
Graph loadArchive(const std::string &archive, const TargetOptions &options) {
  using namespace torchscript;
  requireArchive(archive);
  const Progress progress([&] { return "reading " + archive; });
  std::vector<std::string> probe = pythonCommand(options.python, "ddplint.host.dependencies");
  const Cache cache(options, probe);
  std::optional<std::string> program = cache.find(archive);
  if (!program) {
    const ScratchFolder folder;
    const fs::path reads = folder.path() / "reads";
    probe.insert(probe.end(), {reads, archive});
    const bool keyed = cache.canStore() && runProcess(probe).status == 0;
    program = runReader(archive, probe.front());
    if (keyed)
      cache.store(archive, *program, reads);
  }
  return analyse(parseProgram(*program), {probe.front(), options.loss, options.inputs});
}

std::string describeCaptures(const std::vector<LoadedTarget *> &jobs, const Sandbox &sandbox) {
  std::vector<std::size_t> waiting;
  for (std::size_t index = 0; index < jobs.size(); ++index)
    if (!sandbox.isOver(index))
      waiting.push_back(index);
  const std::size_t shown = waiting.empty() ? jobs.size() - 1 : waiting.front();
  const std::string activity = sandbox.activity(shown);
  return "[" + std::to_string(jobs.size() - waiting.size()) + "/" + std::to_string(jobs.size()) +
         "] running " + jobs[shown]->target + (activity.empty() ? "" : ", " + activity);
}

/// An overlay is a trial of a fix.
bool isCacheable(const LoadedTarget *job) { return job->overlay.empty(); }

std::vector<std::string> jobCommand(const TargetOptions &options) {
  std::vector<std::string> command = pythonCommand(options.python, "ddplint.explore");
  command.insert(command.end(),
                 {"--weights", options.weights, "--timeout", std::to_string(options.timeout)});
  if (!options.strategy.empty())
    command.push_back("--strategy=" + options.strategy);
  for (const std::string &output : options.loss)
    command.push_back("--loss=" + output);
  return command;
}

Capture jobCapture(std::vector<std::string> targets, const TargetOptions &options,
                   bool records_reads) {
  Capture capture{jobCommand(options), std::move(targets), options.timeout};
  if (records_reads)
    capture.command.emplace_back("--record-reads");
  return capture;
}

std::vector<std::string> targetsOf(const std::vector<LoadedTarget *> &jobs) {
  std::vector<std::string> targets(jobs.size());
  std::ranges::transform(jobs, targets.begin(), &LoadedTarget::target);
  return targets;
}

/// All jobs that the cache cannot answer go to one Python, which then imports torch once.
void captureJobs(std::vector<LoadedTarget *> &jobs, const TargetOptions &options,
                 const LoadContext &context) {
  const Cache cache(options, jobCommand(options));
  Capture capture =
      jobCapture(targetsOf(jobs), options, cache.canStore() && llvm::any_of(jobs, isCacheable));
  llvm::erase_if(jobs, [&](LoadedTarget *job) {
    if (const auto answer = isCacheable(job) ? cache.find(job->target) : std::nullopt)
      job->graph = parseGraph(*answer);
    return job->graph.has_value();
  });
  if (jobs.empty())
    return;

  const auto show = [&](const Sandbox &running) {
    return Progress([&] { return describeCaptures(jobs, running); });
  };
  std::unique_ptr<Sandbox> sandbox =
      context.standbys != nullptr ? context.standbys->run(capture, targetsOf(jobs), show) : nullptr;
  if (!sandbox) {
    sandbox = std::make_unique<Sandbox>();
    capture.targets = targetsOf(jobs);
    for (const LoadedTarget *job : jobs)
      capture.command.push_back("--overlay=" + job->overlay);
    const Progress progress = show(*sandbox);
    const OnInterrupt stop([&] { return context.survives_interrupt && sandbox->interrupt(); });
    sandbox->run(capture.commandIn(*sandbox), capture.seconds());
  }

  for (std::size_t index = 0; index < jobs.size(); ++index)
    attempt(*jobs[index], [&] {
      const std::string answer = sandbox->answer(index);
      // A capture that gave up may have run out of time or memory, and deserves another try.
      if (limitsOf(jobs[index]->graph.emplace(parseGraph(answer))).empty() &&
          isCacheable(jobs[index]))
        cache.store(jobs[index]->target, answer, sandbox->stem(index) + ".reads");
    });
}

} // namespace

std::vector<std::string> ownSources(const Graph &graph) {
  std::vector<std::string> paths;
  for (const File &file : graph.files)
    if (!file.library)
      paths.push_back(file.path);
  return paths;
}

std::vector<LoadedTarget> loadTargets(const std::vector<std::string> &targets,
                                      const TargetOptions &options, const LoadContext &context) {
  std::vector<LoadedTarget> results(targets.size());
  std::vector<LoadedTarget *> jobs;
  for (std::size_t index = 0; index < targets.size(); ++index) {
    LoadedTarget &loaded = results[index];
    loaded.target = targets[index];
    loaded.overlay = context.overlays.empty() ? "" : context.overlays[index];
    attempt(loaded, [&] {
      loaded.kind = kindOf(loaded.target);
      if (!options.strategy.empty() && loaded.kind != TargetKind::job)
        throw InputError("--strategy applies only to a job function or a library's model");
      if (loaded.kind == TargetKind::job)
        jobs.push_back(&loaded);
      else if (loaded.kind == TargetKind::script)
        captureScript(loaded, options, context);
      else if (loaded.kind == TargetKind::graph)
        loaded.graph = parseGraph(readFile(loaded.target));
      else
        loaded.graph = loadArchive(loaded.target, options);
    });
  }
  try {
    if (!jobs.empty())
      captureJobs(jobs, options, context);
  } catch (const InputError &error) {
    for (LoadedTarget *job : jobs)
      job->error = error.what();
  }
  return results;
}

std::vector<Capture> capturesOf(const std::vector<std::string> &targets,
                                const TargetOptions &options) {
  std::vector<Capture> captures;
  std::vector<std::string> jobs;
  for (const std::string &target : targets) {
    LoadedTarget loaded;
    attempt(loaded, [&] {
      if (const TargetKind kind = kindOf(target); kind == TargetKind::job)
        jobs.push_back(target);
      else if (kind == TargetKind::script)
        captures.push_back(scriptCapture(target, options));
    });
  }
  if (!jobs.empty())
    captures.insert(captures.begin(),
                    jobCapture(jobs, options, Cache(options, jobCommand(options)).canStore()));
  return captures;
}

} // namespace ddplint
