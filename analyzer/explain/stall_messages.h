// Readers for what NCCL, Gloo and torch's debug modes print when ranks do not keep step.
#pragma once

#include "explain/mention.h"

namespace ddplint::explain {

/// `WorkNCCL(` SeqNum=7, OpType=ALLREDUCE, NumelIn=…) ran for … before timing out
void readNcclWork(const Mention &mention);
/// `last enqueued` NCCL work: 7, last completed NCCL work: 6
void readNcclStatus(const Mention &mention);
/// `CollectiveFingerPrint(` SequenceNumber=7, OpType=BARRIER…), under
/// TORCH_DISTRIBUTED_DEBUG=DETAIL
void readFingerprint(const Mention &mention);
/// Ranks 1, 2 `failed to pass monitoredBarrier`; [1, 2] `finished collective #`6, but didn't join
void readLateRanks(const Mention &mention);
/// Gloo names no operation in a timeout, so it is taken from the traceback.
void readGlooTimeout(const Mention &mention);
/// `op.preamble.length <= op.nbytes`. 72 vs 4
void readGlooSizeMismatch(const Mention &mention);
void readLostPeer(const Mention &mention);
/// `Stack trace of the failed collective:` #0 barrier from a.py:7
void readFailedStack(const Mention &mention);
/// `wait timeout after` 600000ms, keys: /default_pg/0//cpu//0/1, and the store's other timeouts
void readStoreTimeout(const Mention &mention);
/// `waitForInput: socket` SocketImpl(…) timed out after 600000ms
void readStoreWarning(const Mention &mention);
/// [1] `is setting up NCCL communicator` and retrieving ncclUniqueId from [0]
void readCommunicatorWait(const Mention &mention);
/// For an error that garbage from a mismatched collective would cause. Records it, and returns
/// true, if it was raised where torch takes received data for a size or a pickle.
bool readGarbage(const Mention &mention);

} // namespace ddplint::explain
