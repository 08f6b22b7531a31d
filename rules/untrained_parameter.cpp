#include "rules/evidence.h"

namespace ddplint {

void untrainedParameter(Evidence &evidence, Setting setting, const Warn &warn) {
  for (const Id parameter : evidence.untrained(setting)) {
    const Absence &absence = evidence.absence({.setting = setting, .culprit = Culprit{parameter}});
    warn({.message = "the job runs, but {} never [trains|train]",
          .place = {absence.stack, absence.kind == Absence::Kind::checkpoint
                                       ? "reentrant, and no tensor argument requires grad"
                                       : "no gradient gets past here"},
          .help = absence.kind == Absence::Kind::checkpoint
                      ? "pass use_reentrant=False"
                      : "if they should train, connect them to the loss; if not, freeze "
                        "them before wrapping",
          .cause = absence.kind == Absence::Kind::checkpoint ? Cause::reentrant_checkpoint
                                                             : Cause::other,
          .merge_at = absence.mergeAt()},
         parameter);
  }
}

} // namespace ddplint
