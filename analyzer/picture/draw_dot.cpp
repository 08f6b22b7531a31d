#include "picture/picture.h"
#include "report/text.h"

#include <sstream>

namespace ddplint::picture {
namespace {

std::string escapeDot(std::string_view text) {
  std::string escaped;
  for (const char c : printable(text))
    escaped += c == '&' ? "&amp;" : c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
  return escaped;
}

/// Stripes in proportion to the states, pale enough for black text.
std::string fillOf(const Module &module) {
  constexpr std::size_t kWhole = 1000;
  std::ostringstream fill;
  const char *separator = "";
  for (std::size_t state = 0; state < kLooks.size(); ++state)
    if (const std::size_t count = module.counts.at(state); count > 0) {
      const std::size_t share = count * kWhole / module.size();
      fill << std::exchange(separator, ":") << kLooks.at(state).colour << "80;"
           << static_cast<double>(share) / kWhole;
    }
  return module.size() == 0 ? "white" : fill.str();
}

/// Returns the module's node.
int draw(std::ostream &out, const Module &module, const TargetReport &report, int &nodes) {
  const int node = nodes++;
  out << "  n" << node << " [label=\"" << escapeDot(module.name) << "\\n"
      << module.summary() << "\", fillcolor=\"" << fillOf(module) << "\"];\n";
  for (const std::size_t index : module.findings) {
    const Finding &finding = report.findings[index];
    out << "  f" << index << " [shape=note, style=solid, label=\"" << finding.rule << "\\n"
        << escapeDot(markFor(module, finding)) << "\", tooltip=\"" << escapeDot(finding.message)
        << "\"];\n"
        << "  n" << node << " -> f" << index << " [style=dashed, dir=back, arrowtail=tee];\n";
  }
  if (node == 0 || module.isWorthOpening())
    for (const Module &child : module.children) {
      const int below = draw(out, child, report, nodes);
      out << "  n" << node << " -> n" << below << ";\n";
    }
  return node;
}

} // namespace

std::string drawDot(const Module &root, const TargetReport &report) {
  std::ostringstream out;
  out << "digraph model {\n  label=\"" << escapeDot(report.target) << "\";\n"
      << "  rankdir=LR;\n  node [shape=box, style=striped, fontname=\"sans-serif\"];\n  edge "
         "[dir=none];\n";
  int nodes = 0;
  draw(out, root, report, nodes);
  out << "}\n";
  return out.str();
}

} // namespace ddplint::picture
