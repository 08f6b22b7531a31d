#include "graph/migrate.h"

namespace ddplint {

/// Format 1 did not say when a rank waits for a message, only that it arrives within its step.
/// Every other field means what it did, and each new one has the default that format 1 implied.
void migrateFromFormat1(Graph &graph) {
  for (Execution &execution : graph.executions) {
    std::vector<Wait> waits;
    for (Event &event : execution.events)
      if (auto *collective = std::get_if<Collective>(&event)) {
        for (Wait &wait : waits)
          ++wait.since;
        collective->is_async = collective->operation == "send" || collective->operation == "recv";
        if (collective->is_async)
          waits.emplace_back();
      }
    execution.events.insert(execution.events.end(), waits.begin(), waits.end());
  }
}

} // namespace ddplint
