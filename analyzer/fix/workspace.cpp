#include "fix/workspace.h"

#include "support/error.h"
#include "support/files.h"

#include <llvm/ADT/STLExtras.h>

namespace ddplint {
namespace {

namespace fs = std::filesystem;

} // namespace

std::string realPath(const std::string &path) {
  std::error_code error;
  const fs::path real = fs::canonical(path, error);
  return error ? path : real.string();
}

const Source *Workspace::source(const std::string &path) {
  const std::string real = realPath(path);
  const auto [entry, added] = sources_.try_emplace(real);
  std::error_code error;
  // A notebook's JSON can pass for a Python expression.
  if (added && fs::is_regular_file(real, error) && !real.ends_with(".ipynb")) {
    try {
      if (!original_.contains(real))
        original_.emplace(real, readFile(real));
      const std::string &text = edited_.contains(real) ? edited_[real] : original_[real];
      entry->second = std::make_unique<Source>(real, text, askPython({"tree", stash(text)}));
    } catch (const InputError &) {
      scratch_.requireRoom();
      return nullptr; // Fixes in this file are then shown as snippets, without edits.
    }
  }
  return entry->second.get();
}

const std::string &Workspace::listSources(const fs::path &root) {
  if (!listings_.contains(root))
    listings_.emplace(root, askPython({"imports", root}));
  return listings_.at(root);
}

std::string Workspace::overlay(const Texts &trial) {
  const fs::path folder = scratch_.path() / std::to_string(stashed_++);
  for (const Texts *texts : {&std::as_const(edited_), &trial})
    for (const auto &[path, text] : *texts) {
      const fs::path copy = folder / fs::path(path).relative_path();
      std::error_code reported_by_writing;
      fs::create_directories(copy.parent_path(), reported_by_writing);
      writeFile(copy, text);
    }
  return folder;
}

void Workspace::accept(const Texts &texts) {
  for (const auto &[path, text] : texts) {
    edited_[path] = text;
    sources_.erase(path);
  }
}

fs::path Workspace::patchRoot() const {
  const auto holds_all = [&](const fs::path &folder) {
    return llvm::all_of(edited_, [&](const auto &file) {
      return *fs::path(file.first).lexically_relative(folder).begin() != "..";
    });
  };
  fs::path root = fs::current_path();
  if (!holds_all(root))
    for (root = fs::path(edited_.begin()->first).parent_path(); !holds_all(root);)
      root = root.parent_path();
  return root;
}

std::string Workspace::patch() {
  const fs::path root = patchRoot();
  std::string patch;
  for (const auto &[path, text] : edited_)
    patch += askPython(
        {"patch", fs::path(path).lexically_relative(root), stash(original_[path]), stash(text)});
  return patch;
}

void Workspace::save() const {
  for (const auto &[path, text] : edited_) {
    if (readFile(path) != original_.at(path))
      throw InputError(path + " has changed since it was read; no file was edited");
    if ((fs::status(path).permissions() & fs::perms::owner_write) == fs::perms::none)
      throw InputError(path + " is read-only; no file was edited");
  }
  try {
    writeFiles({edited_.begin(), edited_.end()});
  } catch (const InputError &error) {
    throw InputError(error.what() + std::string("; no file was edited"));
  }
}

std::string Workspace::stash(std::string_view text) {
  const fs::path path = scratch_.path() / std::to_string(stashed_++);
  writeFile(path, text);
  return path;
}

std::string Workspace::askPython(std::vector<std::string> arguments) {
  const std::string answer = stash("");
  arguments.insert(arguments.begin(), parser_.begin(), parser_.end());
  arguments.push_back(answer);
  if (const ProcessResult result = runProcess(arguments); result.status != 0)
    throw InputError(parser_.front() + " could not read a source file: " + result.output);
  return readFile(answer);
}

} // namespace ddplint
