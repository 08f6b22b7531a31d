#include "fuzz/readers.h"

#include "config/baseline.h"
#include "explain/read_log.h"
#include "explain/write_explanation.h"
#include "graph/graph_file.h"
#include "judge/judge.h"
#include "report/formats.h"
#include "support/error.h"
#include "support/files.h"
#include "support/process.h"

#include <sstream>

namespace ddplint::fuzz {
namespace {

/// A model with one unused parameter.
const TargetReport &sampleReport() {
  static const TargetReport report = buildReport("job.py", parseGraph(R"({
    "format": "ddplint-graph", "version": 1, "parameters": [{"name": "a"}, {"name": "b"}],
    "wrappers": [{"parameters": [0, 1]}], "steps": [{"execution": 0}], "starts": [[0, 0]],
    "executions": [{"nodes": [0, [0]], "events": [{"type": "forward", "outputs": [{"node": 1}]},
                                                  {"type": "run", "roots": [1]}]}]})"),
                                                 Setting::plain);
  return report;
}

} // namespace

bool graph(std::string_view text) {
  std::vector<TargetReport> reports;
  try {
    reports.push_back(buildReport("graph.json", parseGraph(text), Setting::plain));
  } catch (const InputError &) {
    return false;
  }
  std::ostringstream out;
  writeFull(out, reports, true);
  writeConcise(out, reports, false);
  writeJson(out, reports);
  writeGithub(out, reports);
  writeSarif(out, reports, {"0", [](std::string_view) { return std::string_view(); }});
  return true;
}

bool log(std::string_view text) {
  explain::Explanation explanation;
  std::istringstream stream{std::string(text)};
  if (!explain::readStream(stream, "job.log", explain::kUnknownRank, explanation.facts))
    return false;
  const auto diagnosis = explain::diagnose(explanation.facts);
  if (!diagnosis) {
    explain::whyNothingToExplain(explanation.facts);
    return false;
  }
  explanation.diagnosis = *diagnosis;
  std::ostringstream out;
  explain::writeText(out, explanation, true);
  if (!explain::isDeath(diagnosis->symptom)) {
    explanation.fit = explain::fitLog(explanation.facts, *diagnosis, sampleReport(), false);
    explain::writeText(out, explanation, false);
  }
  explain::writeJson(out, explanation);
  return true;
}

bool baseline(std::string_view text) {
  static const ScratchFolder folder;
  const std::filesystem::path file = folder.path() / "baseline.json";
  writeFile(file, text);
  std::optional<Baseline> read;
  try {
    read.emplace(file);
  } catch (const InputError &) {
    return false;
  }
  read->record({sampleReport()});
  if (!Baseline(file).covers(sampleReport(), sampleReport().findings.front()))
    throw std::logic_error("the baseline lost a finding that it had just recorded");
  return true;
}

} // namespace ddplint::fuzz
