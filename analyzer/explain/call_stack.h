// What a rank's stack of calls says about the collective that it is in.
#pragma once

#include "explain/log_facts.h"
#include "explain/mention.h"

#include <llvm/ADT/ArrayRef.h>

namespace ddplint::explain {

struct StackFrame {
  llvm::StringRef file;
  std::int64_t line = 0;
  llvm::StringRef function;
};

/// `frames` start with the outermost.
Call callIn(llvm::ArrayRef<StackFrame> frames);

/// The Python traceback that leads up to the mention, outermost first.
std::vector<StackFrame> tracebackBefore(const Mention &mention);

/// The lines such as `#0 barrier from a.py:7` that follow the mention, outermost first.
std::vector<StackFrame> numberedStackAfter(const Mention &mention);

const char *describe(Caller caller);

} // namespace ddplint::explain
