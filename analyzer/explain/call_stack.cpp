#include "explain/call_stack.h"

#include "support/affixes.h"

#include <llvm/ADT/STLExtras.h>

#include <algorithm>
#include <array>

namespace ddplint::explain {
namespace {

using llvm::StringRef;

constexpr std::size_t kLongestTraceback = 32 << 10;

/// A library's function that runs collectives on the user's behalf. An empty name is any in the
/// file.
struct CallerFrame {
  StringRef file;
  StringRef function;
  Caller caller;
};

constexpr CallerFrame kCallerFrames[] = {
    {"distributed_c10d.py", "init_process_group", Caller::init_process_group},
    {"distributed_c10d.py", "new_group", Caller::new_group},
    {"parallel/distributed.py", "__init__", Caller::ddp_constructor},
    {"distributed/utils.py", "_verify_param_shape_across_processes", Caller::ddp_constructor},
    {"parallel/distributed.py", "_sync_module_buffers", Caller::ddp_buffers},
    {"parallel/distributed.py", "_sync_buffers", Caller::ddp_buffers},
    {"parallel/distributed.py", "_pre_forward", Caller::ddp_forward},
    {"distributed/fsdp/", "", Caller::fsdp},
    {"_composable/fsdp/", "", Caller::fsdp},
    {"deepspeed/runtime/", "", Caller::deepspeed},
    {"torch/autograd/", "backward", Caller::backward},
};

bool isUsersFrame(const StackFrame &frame) {
  return !frame.file.contains("-packages") && !frame.file.contains("/torch/") &&
         !frame.file.contains("/lib/python") && !frame.file.contains("/deepspeed/") &&
         !startsWith(frame.file, "<") && frame.line > 0;
}

} // namespace

Call callIn(llvm::ArrayRef<StackFrame> frames) {
  Call call;
  for (const StackFrame &frame : frames) {
    std::string file = frame.file.str();
    std::replace(file.begin(), file.end(), '\\', '/');
    const auto *known = llvm::find_if(kCallerFrames, [&](const CallerFrame &each) {
      return StringRef(file).contains(each.file) &&
             (each.function.empty() || each.function == frame.function);
    });
    if (known != std::end(kCallerFrames)) {
      // DeepSpeed's backward goes through autograd's, which says less.
      if (known->caller != Caller::backward || call.caller == Caller::user)
        call.caller = known->caller;
    } else if (endsWith(file, "distributed_c10d.py")) {
      if (call.function.empty() && !startsWith(frame.function, "_"))
        call.function = frame.function.str();
    } else if (isUsersFrame({file, frame.line})) {
      // The wrappers further out only called the user's model.
      call = {.place = {frame.file.str(), frame.line}};
    }
  }
  return call;
}

std::vector<StackFrame> tracebackBefore(const Mention &mention) {
  const StringRef before = mention.passage->textBefore(mention.begin).take_back(kLongestTraceback);
  // An excerpt may lack the traceback's heading.
  StringRef text =
      before.contains("Traceback (most") ? before.rsplit("Traceback (most").second : before;
  std::vector<StackFrame> frames;
  while (!(text = text.split("File \"").second).empty()) {
    const auto [file, rest] = text.split('\n').first.split("\", line ");
    frames.push_back({file, numberAfter(rest).value_or(0), rest.split(", in ").second.trim()});
  }
  return frames;
}

std::vector<StackFrame> numberedStackAfter(const Mention &mention) {
  StringRef text = mention.passage->textAfter(mention.end).take_front(kLongestTraceback);
  std::vector<StackFrame> frames;
  while (startsWith(text = text.ltrim(), "#" + std::to_string(frames.size()) + " ")) {
    const auto [line, rest] = text.split('\n');
    const auto [function, place] = line.split(' ').second.split(" from ");
    const auto [file, number] = place.rsplit(':');
    frames.push_back({file, numberAfter(number).value_or(0), function});
    text = rest;
  }
  std::reverse(frames.begin(), frames.end());
  return frames;
}

const char *describe(Caller caller) {
  static constexpr std::array kWords{"",
                                     "init_process_group",
                                     "new_group",
                                     "DDP's constructor",
                                     "DDP's broadcast of buffers",
                                     "DDP's forward",
                                     "DDP's reduction in backward",
                                     "FSDP",
                                     "DeepSpeed"};
  static_assert(kWords.size() == static_cast<std::size_t>(Caller::deepspeed) + 1);
  return kWords.at(static_cast<std::size_t>(caller));
}

} // namespace ddplint::explain
