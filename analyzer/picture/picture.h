// A model as a tree of modules, coloured by which parameters get a gradient.
#pragma once

#include "report/report.h"

namespace ddplint::picture {

/// `unsynced` trains outside DDP: on its ignore list, unregistered, or made or thawed after the
/// wrap.
enum class State : std::uint8_t { always, sometimes, never, frozen, unsynced, unknown };
struct Look {
  const char *name;
  const char *colour;
};
/// By State. The colours are Okabe and Ito's, which colour-blind readers can tell apart.
inline constexpr std::array<Look, 6> kLooks{{{"always", "#009e73"},
                                             {"sometimes", "#e69f00"},
                                             {"never", "#d55e00"},
                                             {"frozen", "#56b4e9"},
                                             {"unsynced", "#cc79a7"},
                                             {"unknown", "#999999"}}};

/// A module, a run of neighbours that are alike, or a parameter.
struct Module {
  std::string name; ///< Such as `attn`, or `{4..11}` for a run.
  std::size_t repeats = 1;
  std::array<std::size_t, kLooks.size()> counts{}; ///< Parameters by State, in one repeat.
  /// Positions in the report's findings: those that take every parameter here that is not frozen,
  /// and do not take the whole parent.
  std::vector<std::size_t> findings;
  std::vector<Module> children;

  std::size_t count(State state) const { return counts.at(static_cast<std::size_t>(state)); }
  /// Parameters, in one repeat.
  std::size_t size() const;
  /// Whether there is something below to see: several states, or a finding.
  bool isWorthOpening() const;
  /// Whether some parameter here goes without a gradient that DDP expects.
  bool isStarved() const { return count(State::never) + count(State::sometimes) > 0; }
  /// Such as "24 always, 2 never", over all repeats.
  std::string summary() const;
};

Module buildTree(const Graph &graph, const TargetReport &report);

/// What marks `module` for a finding, such as "gradient stops at model.py:12".
std::string markFor(const Module &module, const Finding &finding);

/// One page that needs no script and no other file.
std::string drawHtml(const Module &root, const TargetReport &report);

/// For Graphviz. Modules with nothing to see below them stay closed.
std::string drawDot(const Module &root, const TargetReport &report);

} // namespace ddplint::picture
