#include "rules/evidence.h"

namespace ddplint {

void resummedGradient(Evidence &evidence, Setting, const Warn &warn) {
  for (const Execution &execution : evidence.graph.executions)
    for (const ShardUse &use : execution.shard_uses) {
      if (use.kind != ShardUse::Kind::resummed)
        continue;
      Diagnosis diagnosis{
          .message = "the gradient of {} is summed over the ranks twice, so its earlier part "
                     "counts once for each rank",
          .place = {use.stack, "it still holds the sum of an earlier all-reduce"},
          .help = "reduce once, after the last backward of each update, or divide by the number "
                  "of ranks after every all-reduce"};
      if (siteOf(evidence.graph, use.origin) != siteOf(evidence.graph, use.stack))
        diagnosis.notes = {{use.origin, "first summed here"}};
      for (const Id parameter : use.parameters)
        warn(diagnosis, parameter);
    }
}

} // namespace ddplint
