// Edits for the findings about data and the update. All change what is trained, so all are unsafe.
#pragma once

#include "fix/proposal.h"

namespace ddplint {

/// Gives a loader a DistributedSampler.
Proposal addSampler(const Subject &subject, const Finding &finding);
/// Takes the DistributedSampler from a loader that a framework divides.
Proposal divideOnce(const Subject &subject, const Finding &finding);
Proposal callSetEpoch(const Subject &subject, const Finding &finding);
/// Lightning's `sync_grads`.
Proposal gatherWithGradient(const Subject &subject, const Finding &finding);
/// Trainer's `average_tokens_across_devices`.
Proposal countAcrossDevices(const Subject &subject);

} // namespace ddplint
