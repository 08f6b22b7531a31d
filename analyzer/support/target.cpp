#include "support/target.h"

#include "support/error.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include <iomanip>
#include <sstream>

namespace ddplint {
namespace {

namespace fs = std::filesystem;

constexpr const char *kDefaultFunction = "job";

bool isModuleName(llvm::StringRef name) {
  return !name.empty() && llvm::all_of(name, [](char c) {
    return llvm::isAlnum(c) || c == '_' || c == '.' || !llvm::isASCII(c);
  });
}

} // namespace

TargetKind kindOf(const std::string &target) {
  if (isRunTarget(target))
    return TargetKind::script;
  if (isLibraryTarget(target))
    return TargetKind::job;
  std::error_code error;
  const bool has_function = !fs::exists(target, error) && target.find(':') != std::string::npos;
  const fs::path path = has_function ? target.substr(0, target.rfind(':')) : target;
  if (fs::is_directory(path, error) && !has_function)
    throw InputError("it is a folder; name a job's file, a TorchScript archive or a saved graph");
  if (has_function && path.extension() != ".py" && isModuleName(path.native()))
    return TargetKind::job;
  if (!fs::exists(path, error))
    throw InputError(error ? error.message() : "no such file: " + path.string());
  if (has_function || path.extension() == ".py")
    return TargetKind::job;
  return path.extension() == ".json" ? TargetKind::graph : TargetKind::archive;
}

bool isRunTarget(const std::string &target) {
  std::error_code error;
  return target.starts_with("run ") && !fs::exists(target.substr(0, target.rfind(':')), error);
}

bool isLibraryTarget(const std::string &target) {
  return target.starts_with("hf:") || target.starts_with("timm:") ||
         target.starts_with("torchvision:");
}

std::string fileOfTarget(const std::string &target) {
  if (isLibraryTarget(target))
    return target;
  if (isRunTarget(target)) {
    std::istringstream words(target);
    for (std::string word; words >> std::quoted(word, '\'');)
      if (word.ends_with(".py"))
        return word;
    return target;
  }
  std::error_code error;
  return fs::exists(target, error) ? target : target.substr(0, target.rfind(':'));
}

std::string functionOfTarget(const std::string &target) {
  const std::size_t start = fileOfTarget(target).size() + 1;
  return start < target.size() ? target.substr(start) : kDefaultFunction;
}

std::string normalTarget(const std::string &target, const fs::path &folder,
                         const std::function<std::string(const fs::path &)> &rename) {
  const std::string whole = folder / target;
  const std::string file = fileOfTarget(whole);
  if (std::error_code error; isRunTarget(target) || !fs::exists(file, error))
    return target;
  const std::string function = functionOfTarget(whole);
  return rename(file) + (function == kDefaultFunction ? "" : ":" + function);
}

} // namespace ddplint
