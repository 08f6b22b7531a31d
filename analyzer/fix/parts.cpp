#include "fix/parts.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

#include <map>

namespace ddplint {
namespace {

llvm::StringRef parentOf(llvm::StringRef name) {
  return name.contains('.') ? name.rsplit('.').first : "";
}

bool isIndex(llvm::StringRef word) { return !word.empty() && llvm::all_of(word, llvm::isDigit); }

bool isIdentifier(llvm::StringRef word) {
  static const Names kKeywords{
      "and",    "as",   "assert",   "async",  "await", "break",   "class", "def",      "del",
      "elif",   "else", "continue", "except", "for",   "finally", "from",  "global",   "if",
      "import", "in",   "is",       "lambda", "not",   "or",      "pass",  "nonlocal", "raise",
      "return", "try",  "while",    "with",   "yield", "None",    "True",  "False"};
  return !word.empty() && !llvm::isDigit(word[0]) && !kKeywords.contains(word.str()) &&
         llvm::all_of(word, [](char c) { return llvm::isAlnum(c) || c == '_'; });
}

std::string stringLiteral(llvm::StringRef text) {
  std::string result = "\"";
  for (const char c : text)
    result += c == '\n' ? "\\n" : c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
  return result + '"';
}

} // namespace

bool isWithin(llvm::StringRef name, llvm::StringRef prefix) {
  return prefix.empty() || (name.consume_front(prefix) && (name.empty() || name[0] == '.'));
}

std::string commonModule(const Names &names) {
  llvm::StringRef module = parentOf(*names.begin());
  for (const std::string &name : names)
    while (!isWithin(name, module))
      module = parentOf(module);
  return module.str();
}

std::vector<Part> cover(const Names &wanted, const Names &others) {
  std::set<llvm::StringRef> mixed{""};
  for (const std::string &name : others)
    for (llvm::StringRef module = parentOf(name); !module.empty(); module = parentOf(module))
      mixed.insert(module);
  std::map<llvm::StringRef, Names> groups;
  for (const std::string &name : wanted) {
    llvm::StringRef outermost = name;
    while (!mixed.contains(parentOf(outermost)))
      outermost = parentOf(outermost);
    groups[outermost].insert(name);
  }
  std::vector<Part> parts;
  parts.reserve(groups.size());
  for (const auto &[outermost, names] : groups)
    parts.push_back(names.size() == 1 ? Part{*names.begin()} : Part{commonModule(names), true});
  llvm::sort(parts, [](const Part &a, const Part &b) {
    return llvm::StringRef(a.name).compare_numeric(b.name) < 0;
  });
  return parts;
}

std::string enclosingList(llvm::StringRef name) {
  for (name = parentOf(name); name.contains('.'); name = parentOf(name)) {
    const llvm::StringRef word = name.rsplit('.').second;
    if (isIndex(word) || isIndex(word.rsplit('_').second))
      return parentOf(name).str();
  }
  return "";
}

std::string spell(const std::string &root, const Part &part, bool by_name) {
  llvm::SmallVector<llvm::StringRef> words;
  llvm::SplitString(part.name, words, ".");
  std::string expression = root;
  for (const llvm::StringRef word : words) {
    if (by_name || (!isIndex(word) && !isIdentifier(word)))
      return root + (part.module ? ".get_submodule(" : ".get_parameter(") +
             stringLiteral(part.name) + ")";
    expression += isIndex(word) ? "[" + word.str() + "]" : "." + word.str();
  }
  return expression;
}

} // namespace ddplint
