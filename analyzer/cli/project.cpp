#include "cli/project.h"

#include "cli/script_target.h"
#include "support/error.h"
#include "support/target.h"
#include "support/watchdog.h"

namespace ddplint {
namespace {

namespace fs = std::filesystem;

Config chooseConfig(const ProjectOptions &options) {
  if (!options.config.empty()) {
    if (auto config = readConfig(options.config))
      return *config;
    throw InputError(options.config + " has no [tool.ddplint] table");
  }
  const auto found = options.isolated ? std::nullopt : findConfig(fs::current_path());
  return found ? *found : Config{.folder = fs::current_path()};
}

/// Equal for two spellings of one target.
std::string identityOf(const fs::path &folder, const std::string &target) {
  return normalTarget(target, folder, [](const fs::path &file) {
    std::error_code error;
    return fs::weakly_canonical(file, error).string();
  });
}

void applyCommandLine(const ProjectOptions &given, ConfiguredTarget &target) {
  const TargetOptions configured = std::exchange(target.options, given.target);
  TargetOptions &options = target.options;
  if (options.python.empty())
    options.python = configured.python;
  else if (std::error_code error; fs::exists(options.python, error))
    options.python = fs::absolute(options.python);
  if (!options.cache_dir.empty())
    options.cache_dir = fs::absolute(options.cache_dir);
  if (options.loss.empty())
    options.loss = configured.loss;
  if (options.strategy.empty())
    options.strategy = configured.strategy;
  if (options.inputs.empty())
    options.inputs = configured.inputs;
  if (!given.weights_given)
    options.weights = configured.weights;
  if (!given.timeout_given)
    options.timeout = configured.timeout;
  if (options.setting() == Setting::plain) {
    options.find_unused_parameters = configured.find_unused_parameters;
    options.static_graph = configured.static_graph;
  }
  if (!given.select.empty())
    target.selection.select.clear();
  for (const std::string &text : given.select)
    target.selection.select.push_back(parseSelector(text));
  for (const std::string &text : given.ignore)
    target.selection.ignore.push_back(parseSelector(text));
}

/// Targets that load alike, so that one Python serves them all.
struct Batch {
  TargetOptions options;
  std::vector<std::size_t> positions;
  std::vector<std::string> targets;
};

std::vector<Batch> batchesOf(const std::vector<ConfiguredTarget> &targets) {
  std::vector<Batch> batches;
  for (std::size_t position = 0; position < targets.size(); ++position) {
    TargetOptions options = targets[position].options;
    options.find_unused_parameters = options.static_graph = false; // A graph serves every setting.
    auto batch = std::ranges::find(batches, options, &Batch::options);
    if (batch == batches.end())
      batch = batches.insert(batch, Batch{options});
    batch->positions.push_back(position);
    batch->targets.push_back(targets[position].target);
  }
  return batches;
}

} // namespace

Project openProject(const ProjectOptions &options) {
  const Config config = chooseConfig(options);
  const std::string baseline = options.baseline.empty() ? config.baseline : options.baseline;
  Project project{.baseline = baseline.empty() ? fs::path() : fs::absolute(baseline),
                  .baseline_named = !baseline.empty(),
                  .is_whole = options.targets.empty()};
  if (baseline.empty() && !options.isolated)
    project.baseline = config.folder / "ddplint-baseline.json";

  if (project.is_whole && config.targets.empty())
    throw InputError(
        config.file.empty()
            ? "nothing to check; name a target, or let `ddplint init` list them in pyproject.toml"
            : "nothing to check; name a target, or list some under `targets` in " +
                  config.file.string());
  if (project.is_whole)
    project.targets = config.targets;
  for (const std::string &target : options.targets) {
    const auto listed = std::ranges::find(
        config.targets, identityOf(fs::current_path(), target),
        [&](const ConfiguredTarget &each) { return identityOf(config.folder, each.target); });
    project.targets.push_back(listed != config.targets.end() ? *listed : config.defaults);
    project.targets.back().target = target;
  }
  bool has_library_target = false;
  double seconds = 0;
  for (ConfiguredTarget &target : project.targets) {
    applyCommandLine(options, target);
    seconds += target.options.timeout;
    if (isLibraryTarget(target.target)) {
      target.target += shellWords(options.library_options);
      has_library_target = true;
    }
  }
  if (!has_library_target && !options.library_options.empty())
    throw InputError(options.library_options.front() +
                     " is for hf:, timm: and torchvision: targets");
  limitOwnTime(seconds);
  if (project.is_whole)
    fs::current_path(config.folder);
  return project;
}

std::vector<LoadedTarget> loadConfigured(const std::vector<ConfiguredTarget> &targets,
                                         const LoadContext &context) {
  std::vector<LoadedTarget> results(targets.size());
  for (const Batch &batch : batchesOf(targets)) {
    LoadContext own = context;
    own.overlays.clear();
    for (const std::size_t position : batch.positions)
      own.overlays.push_back(context.overlays.empty() ? "" : context.overlays[position]);
    for (std::size_t next = 0;
         LoadedTarget & loaded : loadTargets(batch.targets, batch.options, own))
      results[batch.positions[next++]] = std::move(loaded);
  }
  return results;
}

std::vector<Capture> capturesOf(const Project &project) {
  std::vector<Capture> captures;
  for (const Batch &batch : batchesOf(project.targets))
    std::ranges::move(capturesOf(batch.targets, batch.options), std::back_inserter(captures));
  return captures;
}

} // namespace ddplint
