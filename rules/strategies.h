// What to tell the user of each library that takes DDP's place.
#pragma once

#include "reducer/failure.h"

namespace ddplint {

/// The wrapper that holds `parameter`, or else the first.
const Wrapper &wrapperOf(const Graph &graph, Id parameter);

/// Such as "FSDP".
const char *libraryOf(Strategy strategy);

/// Whether a forward is a collective, since each part of the model is gathered as it is called.
bool gathersParameters(Strategy strategy);

/// Such as ", for `encoder.0`": the module that holds all that `call` carries. It may be empty.
std::string describeCarried(const Graph &graph, const Collective &call);

/// For parameters that only some ranks use. DDP's flags do not exist here.
std::string adviseOnOneSidedUse(Strategy strategy, Culprit::Why why);

} // namespace ddplint
