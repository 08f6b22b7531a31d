#include "fuzz/readers.h"

#include "config/baseline.h"
#include "explain/read_dump.h"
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

bool read(std::string_view text, const std::string &name, explain::LogFacts &facts) {
  std::istringstream stream{std::string(text)};
  try {
    explain::readStream(stream, name, explain::kUnknownRank, facts);
  } catch (const InputError &) {
    return false;
  }
  return true;
}

bool explainAll(explain::LogFacts facts) {
  explain::Explanation explanation{std::move(facts)};
  const auto diagnosis = explain::diagnose(explanation.facts);
  if (!diagnosis) {
    explain::whyNothingToExplain(explanation.facts);
    return false;
  }
  explanation.diagnosis = *diagnosis;
  std::ostringstream out;
  explain::writeText(out, explanation, true);
  if (explain::bearsOnTarget(diagnosis->symptom)) {
    explanation.fit = explain::fitLog(explanation.facts, *diagnosis, sampleReport(), false);
    explain::writeText(out, explanation, false);
  }
  explain::writeJson(out, explanation);
  return true;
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
  explain::LogFacts facts;
  return read(text, "job.log", facts) && explainAll(std::move(facts));
}

bool dump(std::string_view text) {
  // The input is that of ranks 0 and 2. Rank 1 waits in two groups, and rank 3 has issued nothing.
  constexpr llvm::StringRef kWaiting = R"({"version": "2.10", "entries": [
    {"profiling_name": "nccl:all_reduce", "collective_seq_id": 1, "process_group": ["0"],
     "input_sizes": [[2]], "input_dtypes": ["Float"], "state": "completed", "record_id": 0},
    {"profiling_name": "nccl:broadcast", "collective_seq_id": 1, "process_group": ["1"]}],
    "pg_config": {"1": {"name": "1", "ranks": "[0, 1]"}}})";
  explain::LogFacts facts;
  try {
    for (const int rank : {0, 2})
      explain::readDump({text.data(), text.size()}, "trace", rank, facts);
  } catch (const InputError &) {
    return false;
  }
  explainAll(facts);
  explain::readDump(kWaiting, "trace", 1, facts);
  explain::readDump(R"({"version": "2.10"})", "trace", 3, facts);
  return explainAll(std::move(facts));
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
