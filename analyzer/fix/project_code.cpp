#include "fix/project_code.h"

#include "fix/parts.h"

#include <llvm/ADT/STLExtras.h>
#include <nlohmann/json.hpp>

namespace ddplint {
namespace {

namespace fs = std::filesystem;

/// One entry of what `python -m ddplint.syntax imports` writes.
struct ListedFile {
  fs::path path;
  Names module;   ///< The words of its own name in an import.
  Names packages; ///< The packages that hold it.
  Names imports;
  bool computes_imports = false;
  bool linked = false;
};

bool holds(const fs::path &folder, const fs::path &file) {
  return *file.lexically_relative(folder).begin() != "..";
}

/// The widest of: the file's repository, its nearest project, the working folder, its own folder.
fs::path projectRootOf(const fs::path &file) {
  fs::path root = holds(fs::current_path(), file) ? fs::current_path() : file.parent_path();
  for (const char *mark : {".git", "pyproject.toml", "setup.py"})
    for (fs::path folder = file.parent_path(); folder.has_relative_path();
         folder = folder.parent_path())
      if (std::error_code error; fs::exists(folder / mark, error)) {
        root = holds(folder, root) ? folder : root;
        break;
      }
  return root;
}

/// A computed import is taken to reach every file in the importer's folder and below it.
bool mayImport(const ListedFile &importer, const ListedFile &file, bool through_package) {
  const auto is_imported = [&](const std::string &word) { return importer.imports.contains(word); };
  return llvm::any_of(file.module, is_imported) ||
         (through_package && llvm::any_of(file.packages, is_imported)) ||
         (importer.computes_imports && holds(importer.path.parent_path(), file.path));
}

/// Links each file for which `follows(linked file, file)` holds, until no more can be.
void spreadLinks(std::vector<ListedFile> &files,
                 bool (*follows)(const ListedFile &, const ListedFile &)) {
  std::vector<const ListedFile *> pending;
  for (const ListedFile &file : files)
    if (file.linked)
      pending.push_back(&file);
  while (!pending.empty()) {
    const ListedFile &from = *pending.back();
    pending.pop_back();
    for (ListedFile &file : files)
      if (!file.linked && follows(from, file)) {
        file.linked = true;
        pending.push_back(&file);
      }
  }
}

} // namespace

std::vector<const Syntax *> ProjectCode::find(Syntax::Test test) const {
  std::vector<const Syntax *> found;
  for (const Source *source : linked)
    llvm::append_range(found, source->root().find(test));
  return found;
}

std::vector<const Syntax *> ProjectCode::classesNamed(llvm::StringRef name) const {
  return find([&](const Syntax &node) { return node.kind == "ClassDef" && node.name == name; });
}

ProjectCode readProjectCode(Workspace &workspace, const std::vector<const Source *> &ran) {
  ProjectCode code{.linked = ran};
  std::set<fs::path> roots;
  for (const Source *source : ran)
    roots.insert(projectRootOf(source->path));
  std::vector<ListedFile> files;
  for (const fs::path &root : roots) {
    const auto listing = nlohmann::json::parse(workspace.listSources(root));
    code.complete = code.complete && listing.at("complete").get<bool>();
    for (const nlohmann::json &entry : listing.at("files")) {
      const auto bytes = entry.at("path").get<std::vector<unsigned char>>();
      const std::string path(bytes.begin(), bytes.end());
      files.push_back({path, entry.at("module").get<Names>(), entry.at("packages").get<Names>(),
                       entry.at("imports").get<Names>(), entry.at("computes_imports").get<bool>(),
                       llvm::any_of(ran, [&](const Source *each) { return each->path == path; })});
    }
  }
  // A package's `__init__.py` often imports all of its files, or registers them.
  spreadLinks(files,
              [](const auto &from, const auto &file) { return mayImport(file, from, true); });
  spreadLinks(files,
              [](const auto &from, const auto &file) { return mayImport(from, file, false); });
  for (const ListedFile &file : files) {
    if (!file.linked)
      code.others.push_back(file.path);
    else if (const Source *source = workspace.source(file.path); source == nullptr)
      code.unparsed.push_back(file.path);
    else if (!llvm::is_contained(code.linked, source))
      code.linked.push_back(source);
  }
  return code;
}

} // namespace ddplint
