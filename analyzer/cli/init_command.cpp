#include "cli/init_command.h"

#include "config/config.h"
#include "report/text.h"
#include "support/error.h"
#include "support/files.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include <iostream>
#include <unistd.h>

namespace ddplint {
namespace {

namespace fs = std::filesystem;

constexpr const char *kStarterFile = "ddp_job.py";
constexpr const char *kStarterJob =
    R"("""Tells ddplint how the model is built and how one step uses it."""

import torch


def job():
    model = torch.nn.Linear(8, 2)  # Build yours as training does, with the same parts frozen.

    def step(model):
        return model(torch.randn(4, 8)).sum()  # One batch's loss.

    return model, step
)";

bool isForeign(const fs::path &folder) {
  std::error_code error;
  const std::string name = folder.filename();
  return name.starts_with('.') || name == "site-packages" || name == "node_modules" ||
         name == "build" || fs::exists(folder / "pyvenv.cfg", error) ||
         fs::exists(folder / "conda-meta", error);
}

bool definesJob(llvm::StringRef source) {
  source.consume_front("\uFEFF");
  return ("\n" + source.str()).find("\ndef job()") != std::string::npos;
}

std::vector<std::string> findJobs() {
  std::vector<std::string> jobs;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(".", fs::directory_options::skip_permission_denied),
       end;
       entry != end; ++entry) {
    const fs::path &path = entry->path();
    if (entry->is_directory(error) && isForeign(path))
      entry.disable_recursion_pending();
    else if (path.extension() == ".py" && entry->is_regular_file(error) &&
             access(path.c_str(), R_OK) == 0 && definesJob(readFile(path)))
      jobs.push_back(path.lexically_normal());
  }
  llvm::sort(jobs);
  return jobs;
}

std::string tableFor(const std::vector<std::string> &targets) {
  std::string table = "[tool.ddplint]\ntargets = [\n";
  for (const std::string &target : targets) {
    table += "    \"";
    for (const char c : target)
      table += c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
    table += "\",\n";
  }
  return table + R"(    # { target = "jobs/other.py:function", find-unused-parameters = true },
    # { run = "train.py --config small.yaml" },
]
# ignore = ["untrained-parameter", "unused-parameter:*.mask_token"]
)";
}

} // namespace

int runInit(std::vector<std::string> targets) {
  const fs::path file = fs::weakly_canonical("pyproject.toml");
  const bool exists = fs::exists(file);
  if (exists && readConfig(file))
    throw InputError("pyproject.toml has a [tool.ddplint] table already");
  if (targets.empty())
    targets = findJobs();
  const bool needs_starter = targets.empty();
  if (needs_starter && fs::exists(kStarterFile))
    throw InputError(std::string(kStarterFile) +
                     " has no `def job()`; name the targets, as in `ddplint init FILE:FUNCTION`");
  if (needs_starter)
    targets.emplace_back(kStarterFile);

  std::string text = exists ? readFile(file) : "";
  const std::size_t old_size = text.size();
  if (!text.empty())
    text += text.ends_with('\n') ? "\n" : "\n\n";
  text += tableFor(targets);
  if (text.find("\r\n") != std::string::npos) // The new lines end as the file's own do.
    for (std::size_t at = old_size; (at = text.find('\n', at)) != std::string::npos; at += 2)
      text.insert(at, "\r");
  requireToml(text, file);
  std::map<fs::path, std::string_view> texts{{file, text}};
  if (needs_starter)
    texts.emplace(kStarterFile, kStarterJob);
  writeFiles(texts);
  std::cout << "added [tool.ddplint] to pyproject.toml, with "
            << printable(llvm::join(targets, ", ")) << '\n';
  if (needs_starter)
    std::cout << "wrote " << kStarterFile << "; put your model in it\n";
  std::cout << "next: ddplint check\n";
  return 0;
}

} // namespace ddplint
