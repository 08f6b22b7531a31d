// Errors whose wording alone says what went wrong, in torch, NCCL, FSDP and DeepSpeed.
#pragma once

#include "explain/log_facts.h"

#include <span>

namespace ddplint::explain {

struct Meaning {
  Symptom symptom;
  const char *message;
  const char *help;
};

struct KnownError {
  const char *phrase;
  const Meaning *meaning;
};

std::span<const KnownError> knownErrors();

// These take more than a phrase to recognise.
extern const Meaning kChangedInPlace, kGarbageReceived, kWatchdogStuck, kStoreTimedOut,
    kReducerAssert, kUngathered;

} // namespace ddplint::explain
