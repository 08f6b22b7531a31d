// DDP's flags as the user's framework spells them.
#pragma once

#include "graph/graph.h"

#include <optional>

namespace ddplint {

/// What to pass to give this wrapper `setting`; nothing if its framework has no way to.
/// For the plain setting, it is what turns the wrapper's own flag off, or "" if dropping it does.
std::optional<std::string> spellSetting(const Graph &graph, const Wrapper &wrapper,
                                        Setting setting);

/// Whether a framework built the wrapper, so that there is no constructor call to edit.
bool isBuiltByFramework(const Wrapper &wrapper);

} // namespace ddplint
