#include "report/formats.h"
#include "report/text.h"

#include <llvm/ADT/StringExtras.h>

#include <algorithm>
#include <iomanip>
#include <ostream>
#include <set>

#include <llvm/Support/MathExtras.h>

namespace ddplint {
namespace {

std::string describeWorld(const World &world) {
  std::string text = counted(world.size, "rank");
  if (world.ranks_per_node < world.size)
    text += " on " + counted(llvm::divideCeil(world.size, world.ranks_per_node), "node");
  if (std::ssize(world.ranks) < world.size)
    text += " (" + std::to_string(world.ranks.size()) + " run, for all the others too)";
  return text;
}

std::string describeSchedule(const Coverage &coverage, std::int64_t last_step) {
  const std::string epoch = "the end of epoch " + std::to_string(coverage.epochs);
  std::string text = "up to step " + std::to_string(last_step);
  if (coverage.ended)
    text = coverage.epochs > 1 ? "to " + epoch + " and of the script" : "to the end of the script";
  else if (coverage.epochs > 0)
    text += " and to " + epoch;
  if (coverage.launches > 1)
    text += ", in launch " + std::to_string(coverage.launch) + " of " +
            std::to_string(coverage.launches);
  return text;
}

constexpr int kSettingWidth = 24;
constexpr int kResultWidth = 10;

const char *symptomOf(Failure::Kind kind) {
  static constexpr std::array kSymptoms{"\"Expected to have finished reduction…\"",
                                        "\"…marked as ready twice\"",
                                        "\"Your training graph has changed…\"",
                                        "DDP raises over a gradient that is undefined",
                                        "DDP raises over a sparse or dense gradient",
                                        "an internal assertion in DDP's reducer",
                                        "DDP's constructor raises",
                                        "a rank waits for ever",
                                        "the ranks' collectives do not match: a hang or an abort",
                                        "no error, but the ranks' gradients differ",
                                        "no error, but the ranks hold different models",
                                        "a rank raises an error",
                                        "no error, but the ranks mix up different parameters"};
  return kSymptoms.at(static_cast<std::size_t>(kind));
}

class Writer {
public:
  Writer(std::ostream &out, bool colour) : out_(out), colour_(colour) {}

  void write(const TargetReport &report) {
    if (!report.error.empty())
      return writeError(report);
    out_ << paint(kBold, shortTarget(report.target)) << "\n\n";
    for (const Finding &finding : report.findings)
      if (report.appliesToJob(finding))
        writeFinding(report, finding);
    for (const ReportedVerdict &verdict : report.shownVerdicts())
      writeVerdict(report, verdict);
    out_ << '\n';
    writeLimits(report);
    for (const Note &caveat : report.caveats)
      writeNote("  note", caveat);
    if (!report.ignored.empty())
      out_ << "  " << counted(report.ignored.size(), "finding") << " ignored\n";
    if (report.every_path)
      out_ << "  analysed every path: " << counted(report.executions, "distinct execution") << '\n';
    else if (report.coverage)
      out_ << "  covered " << describeWorld(report.world) << ", "
           << describeSchedule(*report.coverage, report.last_step) << '\n';
    else
      out_ << "  explored " << counted(report.steps_run, "run") << " of a step ("
           << report.executions << " distinct), up to step " << report.last_step << '\n';
  }

  void writeFinding(const TargetReport &report, const Finding &finding) {
    const char *style = styleOf(finding.severity);
    out_ << paint(style, name(finding.severity) + ("[" + finding.rule + "]")) << ": "
         << paint(kBold, printable(finding.message)) << '\n';
    writeExcerpt(finding.location, style);
    for (const Note &note : finding.notes)
      writeNote(" note", note);
    if (!finding.parameters.empty())
      out_ << "    = " << describeParameters(report, finding) << '\n';
    if (!finding.help.empty())
      out_ << ' ' << paint(kGreen, "help") << ": " << printable(finding.help) << '\n';
    for (const Fix &fix : finding.fixes)
      writeFix(fix);
    out_ << '\n';
  }

private:
  std::string paint(const char *style, const std::string &text) const {
    return painted(colour_, style, text);
  }

  void writeError(const TargetReport &report) {
    out_ << paint(kRed, "error") << ": ";
    const char *indent = "";
    for (const llvm::StringRef line : llvm::split(report.error, '\n'))
      out_ << std::exchange(indent, "    ") << printable(line) << '\n';
    out_ << paint(kBlue, " note") << ": cannot check " << shortTarget(report.target) << '\n';
  }

  /// The settings mostly give up for one reason, which is then said once.
  void writeLimits(const TargetReport &report) {
    std::set<std::string> said;
    for (const ReportedVerdict &verdict : report.verdicts)
      if (!verdict.limits.empty() &&
          (verdict.setting == report.setting || verdict.result == Result::unknown) &&
          said.insert(verdict.limits.front().message).second)
        writeNote(report.hasProblem() ? "  gave up, so there may be more" : "  gave up",
                  verdict.limits.front());
  }

  void writeFix(const Fix &fix) {
    out_ << "  " << paint(kGreen, "fix") << ": " << describeFix(fix) << '\n';
    if (!fix.snippet.empty())
      for (const llvm::StringRef line : llvm::split(llvm::StringRef(fix.snippet).rtrim(), '\n'))
        out_ << paint(kBlue, "     | ") << printable(line) << '\n';
    if (!fix.effect.empty())
      out_ << "       " << printable(fix.effect) << '\n';
  }

  void writeExcerpt(const Note &location, const char *style) {
    const Place &place = location.place;
    if (place.file.empty())
      return;
    const std::string number = std::to_string(place.line);
    const std::string margin(number.size(), ' ');
    out_ << margin << paint(kBlue, "--> ") << shortPlace(place) << '\n';
    const std::string text = printable(place.text);
    const std::size_t indent = text.find_first_not_of(' ');
    if (indent == std::string::npos)
      return writeNote(" note", {{}, location.message});
    const std::size_t begin =
        std::clamp<std::size_t>(std::max(place.column, 1) - 1, indent, text.size() - 1);
    const std::size_t end =
        place.end_column > 0 ? std::clamp<std::size_t>(place.end_column - 1, begin + 1, text.size())
                             : text.size();
    out_ << paint(kBlue, number + " | ") << text.substr(indent) << '\n'
         << paint(kBlue, margin + " | ")
         << std::string(characters(text.substr(indent, begin - indent)), ' ')
         << paint(style, std::string(characters(text.substr(begin, end - begin)), '^') + " " +
                             printable(location.message))
         << '\n';
  }

  void writeNote(const char *label, const Note &note) {
    out_ << paint(kBlue, label) << ": " << printable(note.message);
    if (!note.place.file.empty())
      out_ << ", at " << shortPlace(note.place);
    out_ << '\n';
    if (const llvm::StringRef text = llvm::StringRef(note.place.text).trim(); !text.empty())
      out_ << paint(kBlue, "     | ") << printable(text) << '\n';
  }

  void writeVerdict(const TargetReport &report, const ReportedVerdict &verdict) {
    const std::string detail = detailOf(report, verdict);
    std::string word = wordFor(verdict.result);
    if (!detail.empty())
      word.resize(kResultWidth, ' ');
    out_ << (verdict.setting == report.setting ? "> " : "  ") << std::left
         << std::setw(kSettingWidth) << report.labelOf(verdict)
         << paint(styleOf(verdict.result), word) << detail << '\n';
  }

  static std::string detailOf(const TargetReport &report, const ReportedVerdict &verdict) {
    if (verdict.result == Result::unknown)
      return "";
    if (verdict.failures.empty())
      return verdict.untrained == 0
                 ? ""
                 : "but " + counted(verdict.untrained, "parameter") +
                       (verdict.untrained == 1 ? " never trains" : " never train");
    std::string detail = symptomOf(verdict.failures.front());
    if (verdict.epoch >= 0)
      detail = "epoch " + std::to_string(verdict.epoch) + ": " + detail;
    else if (verdict.step > 0)
      detail = (verdict.result == Result::fails ? "step " : "from step ") +
               std::to_string(verdict.step) + ": " + detail;
    // A cause that was not shown in full above gets its rule and line.
    for (const Finding &finding : report.findings)
      if (finding.severity == Finding::Severity::error && !report.appliesToJob(finding) &&
          std::ranges::count(finding.settings, verdict.setting) > 0) {
        const std::string place = shortPlace(finding.location.place);
        return detail + " [" + finding.rule + (place.empty() ? "" : " at " + place) + "]";
      }
    return detail;
  }

  std::ostream &out_;
  bool colour_;
};

} // namespace

void writeFull(std::ostream &out, const std::vector<TargetReport> &reports, bool colour) {
  const char *separator = "";
  for (const TargetReport &report : reports) {
    out << std::exchange(separator, "\n");
    Writer(out, colour).write(report);
  }
}

void writeFinding(std::ostream &out, const TargetReport &report, const Finding &finding) {
  Writer(out, false).writeFinding(report, finding);
}

} // namespace ddplint
