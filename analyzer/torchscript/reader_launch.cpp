#include "torchscript/reader_launch.h"

#include "support/environment.h"
#include "support/error.h"
#include "support/files.h"
#include "support/process.h"
#include "torchscript/reader_sources.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/xxhash.h>

#include <fcntl.h>
#include <iostream>
#include <set>
#include <sys/file.h>
#include <unistd.h>

namespace ddplint::torchscript {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kLinesQuoted = 8;
constexpr const char *kSchemas = ".schemas";

std::vector<std::string> lines(llvm::StringRef text) {
  llvm::SmallVector<llvm::StringRef> found;
  text.split(found, '\n', -1, false);
  return {found.begin(), found.end()};
}

std::string firstLines(llvm::StringRef text) {
  std::vector<std::string> kept = lines(text);
  kept.resize(std::min(kept.size(), kLinesQuoted));
  return llvm::join(kept, "\n");
}

/// Makes concurrent runs wait for one compilation. Correctness rests on renaming, not on this.
class FolderLock {
public:
  explicit FolderLock(const fs::path &folder)
      : descriptor_(open(folder.c_str(), O_RDONLY | O_CLOEXEC)) {
    flock(descriptor_, LOCK_EX);
  }
  ~FolderLock() { close(descriptor_); }
  FolderLock(const FolderLock &) = delete;
  FolderLock &operator=(const FolderLock &) = delete;

private:
  int descriptor_;
};

class Reader {
public:
  explicit Reader(std::string python) : python_(std::move(python)) {
    writeFile(scratch_.path() / "torch_build.py", kProbeSource);
    const std::string key = ask({"identity"}).append(kReaderSource).append(kProbeSource);
    folder_ = cacheFolder("reader-" + llvm::utohexstr(llvm::xxHash64(key), true));
    const FolderLock lock(folder_);
    if (!fs::exists(folder_ / "reader"))
      compile();
  }

  std::string read(const fs::path &archive) {
    const fs::path output = scratch_.path() / "archive.json";
    for (std::set<std::string> refreshed;;) {
      std::vector<std::string> command{folder_ / "reader", archive, output};
      for (const std::string &space : knownNamespaces())
        command.push_back(folder_ / (space + kSchemas));
      const ProcessResult result = runProcess(command);
      if (result.status == 0)
        return readFile(output);
      scratch_.requireRoom();
      const std::string space = namespaceAtFault(result.output);
      if (space.empty() || !refreshed.insert(space).second)
        throw InputError(describeFailure(result));
      const std::string schemas = ask({"operators", space});
      if (schemas.empty())
        throw InputError(describeFailure(result));
      writeFile(folder_ / (space + kSchemas), schemas);
    }
  }

private:
  std::string ask(const std::vector<std::string> &question) {
    const fs::path answer = scratch_.path() / "answer";
    std::vector<std::string> command{python_, scratch_.path() / "torch_build.py", question.front(),
                                     answer};
    command.insert(command.end(), question.begin() + 1, question.end());
    const ProcessResult result = runProcess(command);
    if (result.status != 0 || !fs::exists(answer)) {
      const auto said = lines(result.output);
      throw InputError("cannot ask " + python_ + " about torch" +
                       (said.empty() ? "" : ": " + said.back()));
    }
    return readFile(answer);
  }

  fs::path cacheFolder(const std::string &name) const {
    fs::path folder = userCacheFolder() / name;
    std::error_code error;
    if (folder.is_absolute() && (fs::create_directories(folder, error), !error) &&
        (fs::exists(folder / "reader", error) || access(folder.c_str(), W_OK) == 0))
      return folder;
    std::cerr << "ddplint: cannot keep the TorchScript reader in " << folder.string()
              << "; set XDG_CACHE_HOME to a folder that you can write to\n";
    return scratch_.path();
  }

  fs::path aside() const { return folder_ / (scratch_.path().filename().string() + ".partial"); }

  void compile() {
    std::cerr
        << "ddplint: compiling the TorchScript reader for this torch (once, about a minute)\n";
    const fs::path source = scratch_.path() / "reader.cpp";
    writeFile(source, kReaderSource);
    llvm::SmallVector<llvm::StringRef> words;
    const std::string chosen = environmentValue("CXX");
    llvm::SplitString(chosen.empty() ? llvm::StringRef("c++") : chosen, words);
    std::vector<std::string> command(words.begin(), words.end());
    command.insert(command.end(), {"-std=c++20", "-w", source, "-o", aside()});
    for (const std::string &flag : lines(ask({"flags"})))
      command.push_back(flag);
    const Cleanup removal([partial = aside()] { unlink(partial.c_str()); });
    ProcessResult result;
    try {
      result = runProcess(command);
    } catch (const InputError &error) {
      throw InputError(std::string(error.what()) +
                       "; reading an archive needs a C++20 compiler: install g++ or set CXX");
    }
    if (result.status != 0)
      throw InputError("cannot compile the TorchScript reader with " + command.front() + ":\n" +
                       firstLines(result.output));
    fs::rename(aside(), folder_ / "reader");
  }

  std::vector<std::string> knownNamespaces() const {
    std::vector<std::string> spaces;
    for (const auto &entry : fs::directory_iterator(folder_))
      if (entry.path().extension() == kSchemas)
        spaces.push_back(entry.path().stem());
    return spaces;
  }

  static llvm::StringRef unknownOperator(llvm::StringRef message) {
    return message.split("Unknown builtin op: ").second.split('.').first;
  }

  /// One whose operators are missing, or whose cached schemas may predate an upgrade.
  std::string namespaceAtFault(llvm::StringRef message) const {
    const llvm::StringRef missing = unknownOperator(message).split("::").first;
    if (!missing.empty())
      return missing.find_first_of("/\n") == llvm::StringRef::npos ? missing.str() : "";
    for (const std::string &space : knownNamespaces())
      if (message.contains(space + "::"))
        return space;
    return "";
  }

  std::string describeFailure(const ProcessResult &result) const {
    const llvm::StringRef missing = unknownOperator(result.output);
    if (!missing.empty())
      return "the archive uses the operator " + missing.str() +
             ", which no package installed for " + python_ +
             " defines; a newer torch may have saved it";
    if (result.output.empty())
      return "libtorch crashed on the archive (status " + std::to_string(result.status) + ")";
    return "libtorch cannot load the archive: " + firstLines(result.output);
  }

  std::string python_;
  ScratchFolder scratch_;
  fs::path folder_;
};

} // namespace

std::string runReader(const fs::path &archive, const std::string &python) {
  try {
    return Reader(findPython(python)).read(archive);
  } catch (const fs::filesystem_error &error) {
    throw InputError(std::string("cannot keep the TorchScript reader: ") + error.what());
  }
}

} // namespace ddplint::torchscript
