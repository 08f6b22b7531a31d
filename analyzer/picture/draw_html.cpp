#include "picture/picture.h"
#include "report/formats.h"
#include "report/text.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/raw_ostream.h>

#include <sstream>

namespace ddplint::picture {
namespace {

constexpr const char *kHead = R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; --line: #8884; --faint: #8881; --mark: #d55e00 }
body { font: 14px/1.5 system-ui, sans-serif; max-width: 96em; margin: 0 auto; padding: 1em 1.5em }
h1 { font-size: 1.3em; margin: 0 0 .5em; overflow-wrap: anywhere }
h2 { font-size: 1em; margin: 0 0 .5em }
code, pre, .name { font-family: ui-monospace, monospace; font-size: 13px }
.verdicts { display: flex; flex-wrap: wrap; gap: .5em; margin-bottom: 1em }
.verdict { border: 1px solid var(--line); border-radius: 6px; padding: .25em .75em }
.verdict.own { border: 2px solid currentColor }
.ok b { color: #009e73 } .fails b, .may_fail b { color: var(--mark) }
main { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(36em, 100%), 1fr)); gap: 2em; align-items: start }
aside { position: sticky; top: 0; max-height: 100vh; overflow: auto; min-width: 0 }
.legend { display: flex; flex-wrap: wrap; gap: 0 1em; margin-bottom: .5em }
.legend i { display: inline-block; width: .8em; height: .8em; margin-right: .35em; border-radius: 2px }
.row { display: flex; align-items: baseline; gap: .6em; padding: 2px 0; border-radius: 4px }
.row:hover { background: var(--faint) }
.row::before { content: ""; flex: none; width: .6em }
summary.row { cursor: pointer } summary.row::before { content: "▸" }
details[open] > summary.row::before { content: "▾" }
details > :not(summary) { margin-left: .3em; padding-left: .9em; border-left: 1px solid var(--line); border-radius: 0 }
.what { flex: 1; min-width: 0; overflow-wrap: anywhere }
.repeats { background: var(--line); border-radius: 1em; padding: 0 .5em; font-size: 12px; white-space: nowrap }
.counts { opacity: .7; font-size: 12px; text-align: right; max-width: 45% }
.bar { display: flex; flex: none; gap: 1px; width: 7em; height: .8em } .bar i { min-width: 3px }
.mark { display: inline-block; border: 1px solid var(--mark); border-radius: 4px; padding: 0 .4em; color: var(--mark); font-size: 12px; text-decoration: none }
pre { margin: 0 0 1em; padding: .75em; border: 2px solid transparent; border-radius: 6px; background: var(--faint); white-space: pre-wrap; overflow-wrap: anywhere; font-size: 12px }
pre:target { border-color: var(--mark) }
</style>
)";

std::string escape(llvm::StringRef text) {
  std::string escaped;
  llvm::raw_string_ostream out(escaped);
  llvm::printHTMLEscaped(text, out);
  return out.str();
}

void drawRow(std::ostream &out, const Module &module, const TargetReport &report) {
  out << "<span class=what><span class=name>" << escape(printable(module.name)) << "</span>";
  if (module.repeats > 1)
    out << " <span class=repeats>× " << module.repeats << "</span>";
  for (const std::size_t index : module.findings)
    out << " <a class=mark href='#finding-" << index << "'>"
        << escape(markFor(module, report.findings[index])) << "</a>";
  out << "</span><span class=counts>" << module.summary() << "</span><span class=bar>";
  for (std::size_t state = 0; state < kLooks.size(); ++state)
    if (module.counts.at(state) > 0)
      out << "<i style='flex:" << module.counts.at(state)
          << ";background:" << kLooks.at(state).colour << "'></i>";
  out << "</span>";
}

void drawModule(std::ostream &out, const Module &module, const TargetReport &report, bool open) {
  const bool is_leaf = module.children.empty();
  out << (is_leaf ? "<div class=row>"
          : open  ? "<details open><summary class=row>"
                  : "<details><summary class=row>");
  drawRow(out, module, report);
  out << (is_leaf ? "</div>\n" : "</summary>\n");
  for (const Module &child : module.children)
    drawModule(out, child, report,
               child.isWorthOpening() ||
                   (open && module.children.size() == 1 && child.repeats == 1));
  if (!is_leaf)
    out << "</details>\n";
}

void drawFindings(std::ostream &out, const TargetReport &report) {
  out << "<h2>Findings</h2>\n";
  if (const std::string why = whyUndecided(report); !why.empty())
    out << "<p>The analysis gave up: " << escape(printable(why)) << "</p>\n";
  else if (report.findings.empty() || !report.appliesToJob(report.findings.front()))
    out << "<p>None under the job's own setting.</p>\n";
  for (std::size_t index = 0; index < report.findings.size(); ++index) {
    const Finding &finding = report.findings[index];
    std::ostringstream text;
    writeFinding(text, report, finding);
    const std::string block = "<pre id=finding-" + std::to_string(index) + ">" +
                              escape(llvm::StringRef(text.str()).rtrim()) + "</pre>";
    if (report.appliesToJob(finding)) {
      out << block << '\n';
      continue;
    }
    out << "<details><summary>" << finding.rule << ", only with";
    for (const char *separator = " "; const Setting setting : finding.settings)
      out << std::exchange(separator, " or ") << "<code>" << name(setting) << "</code>";
    out << "</summary>" << block << "</details>\n";
  }
  for (const Note &caveat : report.caveats)
    out << "<p>Note: " << escape(printable(caveat.message)) << "</p>\n";
}

} // namespace

std::string drawHtml(const Module &root, const TargetReport &report) {
  std::ostringstream out;
  const std::string title = escape(printable(report.target));
  out << kHead << "<title>" << title << "</title>\n<h1>" << title
      << "</h1>\n<div class=verdicts>\n";
  for (const ReportedVerdict &verdict : report.verdicts) {
    out << "<span class='verdict " << name(verdict.result)
        << (verdict.setting == report.setting ? " own" : "") << "'><code>" << name(verdict.setting)
        << "</code> <b>" << wordFor(verdict.result) << "</b>";
    if (verdict.untrained > 0)
      out << ", with " << counted(verdict.untrained, "parameter") << " untrained";
    out << "</span>\n";
  }
  out << "</div>\n<main>\n<section>\n<h2>Parameters, by when they get a gradient</h2>\n<div "
         "class=legend>";
  for (std::size_t state = 0; state < kLooks.size(); ++state)
    if (state <= static_cast<std::size_t>(State::frozen) || root.counts.at(state) > 0)
      out << "<span><i style='background:" << kLooks.at(state).colour << "'></i>"
          << kLooks.at(state).name << "</span>";
  out << "</div>\n";
  drawModule(out, root, report, true);
  out << "</section>\n<aside>\n";
  drawFindings(out, report);
  out << "</aside>\n</main>\n</html>\n";
  return out.str();
}

} // namespace ddplint::picture
