#include "report/formats.h"
#include "report/text.h"
#include "verify/write.h"

#include <llvm/ADT/MapVector.h>
#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include <iomanip>
#include <ostream>
#include <sstream>

namespace ddplint::verify {
namespace {

using Status = Observation::Status;

constexpr int kSettingWidth = 24;
constexpr std::size_t kStatusWidth = 14;
constexpr const char *kIndent = "      ";

std::string describeRun(const Observation &seen) {
  const std::string steps = counted(seen.steps_run, "step");
  if (seen.isClean())
    return "ran " + steps + " cleanly";
  if (seen.step == 0 || seen.outcome.starts_with("error: "))
    return seen.outcome;
  return seen.outcome + " in step " + std::to_string(seen.step) +
         (seen.step > seen.steps_run ? ", reached by a jump within " + steps : "");
}

std::string describeBackend(const Observation &seen) {
  const std::string ranks = "ran " + counted(seen.ranks, "rank");
  if (seen.backend != "nccl")
    return ranks + " on the CPU with Gloo, which says nothing about NCCL or GPU kernels";
  return ranks + " with NCCL on " + (seen.gpu.empty() ? "GPUs" : printable(seen.gpu)) +
         (seen.shares_gpu ? "; they shared a GPU, and so exchanged over sockets" : "");
}

std::string milliseconds(double seconds) {
  std::ostringstream text;
  text << std::fixed << std::setprecision(2) << 1000 * seconds;
  return text.str();
}

std::string describeCost(const Cost &cost) {
  if (!cost.error.empty())
    return "the cost of find_unused_parameters was not measured: " + printable(cost.error);
  return "find_unused_parameters adds " + milliseconds(cost.extra_median) + " ms to a step of " +
         milliseconds(cost.step_median) + " ms (medians of " + counted(cost.steps, "pair") +
         "; the middle half of the differences lies between " + milliseconds(cost.extra_low) +
         " and " + milliseconds(cost.extra_high) + " ms" +
         (cost.extra_low <= 0 ? ", so it is within the noise)" : ")");
}

class Writer {
public:
  Writer(std::ostream &out, const TargetReport &report, bool colour)
      : out_(out), report_(report), colour_(colour) {}

  void write(const Verification &verification) {
    if (!report_.error.empty())
      return writeError();
    out_ << painted(colour_, kBold, printable(report_.target))
         << (verification.fix.empty() ? "" : ", with the fix " + verification.fix) << "\n\n";
    for (const Finding &finding : report_.findings)
      if (report_.appliesToJob(finding))
        writeFinding(out_, report_, finding);
    for (const Observation &seen : verification.observations)
      writeObservation(seen);
    out_ << "\n  " << describeBackend(verification.observations.front()) << '\n';
    writeDifferences(verification.observations);
    if (verification.cost)
      out_ << "  " << describeCost(*verification.cost) << '\n';
  }

private:
  void writeError() {
    out_ << painted(colour_, kRed, "error") << ": cannot verify " << printable(report_.target)
         << ": ";
    const char *indent = "";
    for (const llvm::StringRef line : llvm::split(report_.error, '\n'))
      out_ << std::exchange(indent, "    ") << printable(line) << '\n';
  }

  void writeObservation(const Observation &seen) {
    static constexpr std::array kWords{"confirmed", "CONTRADICTED", "not reached"};
    static constexpr std::array kStyles{kGreen, kRed, kYellow};
    const auto status = static_cast<std::size_t>(seen.status);
    std::string word = kWords.at(status);
    word.resize(kStatusWidth, ' ');
    const Result predicted = report_.verdict(seen.setting).result;
    out_ << (seen.setting == report_.setting ? "> " : "  ") << std::left << std::setw(kSettingWidth)
         << report_.labelOf(report_.verdict(seen.setting))
         << painted(colour_, kStyles.at(status), word) << "predicted \"" << wordFor(predicted)
         << "\"; " << printable(describeRun(seen)) << '\n';
    if (seen.status == Status::contradicted)
      out_ << kIndent << "The prediction was wrong. That is a bug in ddplint: trust this run.\n";
    if (!seen.reason.empty())
      out_ << kIndent << seen.reason << '\n';
    for (const Note &note : seen.notes)
      writeNote(note);
    writeNames("in some step, unused on all ranks", seen.unused_on_all_ranks);
    writeNames("in some step, unused on some ranks", seen.unused_on_some_ranks);
    writeNames("gradients differ between ranks", seen.differing);
    writeNames("state differs between ranks", seen.parted);
  }

  void writeDifferences(const std::vector<Observation> &observations) {
    llvm::MapVector<llvm::StringRef, Names> settings;
    for (const Observation &seen : observations)
      for (const std::string &difference : seen.differences)
        settings[difference].emplace_back(name(seen.setting));
    if (!settings.empty())
      out_ << "  unlike your own launch:\n";
    for (const auto &[difference, names] : settings)
      out_ << "    " << difference.str()
           << (names.size() < observations.size() ? ", under " + llvm::join(names, " and ") : "")
           << '\n';
  }

  void writeNote(const Note &note) {
    out_ << kIndent << printable(note.message);
    if (!note.place.file.empty())
      out_ << ", at " << shortPlace(note.place);
    out_ << '\n';
    if (!note.place.text.empty())
      out_ << kIndent << painted(colour_, kBlue, "  | ") << printable(note.place.text) << '\n';
  }

  void writeNames(const char *label, Names names) {
    if (names.empty())
      return;
    Finding listed;
    for (const ReportedParameter &parameter : report_.parameters)
      if (const auto found = llvm::find(names, parameter.name); found != names.end()) {
        listed.parameters.push_back(parameter);
        names.erase(found);
      }
    for (const std::string &name : names)
      listed.parameters.push_back({name});
    out_ << kIndent << label << ": " << describeParameters(report_, listed) << '\n';
  }

  std::ostream &out_;
  const TargetReport &report_;
  bool colour_;
};

} // namespace

void writeFull(std::ostream &out, const std::vector<TargetReport> &reports,
               const std::vector<Verification> &verifications, bool colour) {
  const char *separator = "";
  for (const auto &[report, verification] : llvm::zip(reports, verifications)) {
    out << std::exchange(separator, "\n");
    Writer(out, report, colour).write(verification);
  }
}

} // namespace ddplint::verify
