// Readers for what Python, the allocators and the launchers print when a rank dies.
#pragma once

#include "explain/mention.h"

namespace ddplint::explain {

void readOutOfMemory(const Mention &mention);
/// A line such as `KeyError: 'label'`, unless it is a launcher's way to pass on a worker's failure.
void readException(const Mention &mention);
/// torchrun's summary: `rank : 5 (local_rank: 1)`, then `exitcode : -9 (pid: 12)`.
void readExitSummary(const Mention &mention);
void readSpawnSignal(const Mention &mention);
/// DeepSpeed's launcher: `exits with return code = -9`.
void readReturnCode(const Mention &mention);

} // namespace ddplint::explain
