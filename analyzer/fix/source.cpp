#include "fix/source.h"

#include <nlohmann/json.hpp>

namespace ddplint {

llvm::StringRef Syntax::text() const { return llvm::StringRef(source->text).slice(begin, end); }

const Syntax *Syntax::child(llvm::StringRef wanted) const {
  const auto found = all(wanted);
  return found.empty() ? nullptr : found.front();
}

std::vector<const Syntax *> Syntax::all(llvm::StringRef wanted) const {
  std::vector<const Syntax *> found;
  for (const Syntax *each : children)
    if (each->field == wanted)
      found.push_back(each);
  return found;
}

const Syntax *Syntax::keyword(llvm::StringRef wanted) const {
  for (const Syntax *each : all("keywords"))
    if (each->name == wanted)
      return each;
  return nullptr;
}

llvm::StringRef Syntax::callee() const {
  return kind == "Call" ? llvm::StringRef(child("func")->name) : "";
}

const Syntax *Syntax::enclosingStatement() const {
  const Syntax *node = this;
  while (node != nullptr && !node->statement)
    node = node->parent;
  return node;
}

const Syntax *Syntax::enclosingFunction() const {
  const Syntax *node = parent;
  while (node != nullptr && !node->isFunction())
    node = node->parent;
  return node;
}

std::vector<const Syntax *> Syntax::find(Test test) const {
  std::vector<const Syntax *> found;
  std::vector<const Syntax *> pending{this};
  while (!pending.empty()) {
    const Syntax *node = pending.back();
    pending.pop_back();
    if (test(*node))
      found.push_back(node);
    pending.insert(pending.end(), node->children.rbegin(), node->children.rend());
  }
  return found;
}

Source::Source(std::string path, std::string text, llvm::StringRef tree)
    : path(std::move(path)), text(std::move(text)) {
  for (const nlohmann::json &fields : nlohmann::json::parse(tree.begin(), tree.end())) {
    const auto word = [&](const char *key) { return fields.value(key, ""); };
    const auto number = [&](const char *key) { return fields.value(key, 0); };
    Syntax &node = nodes_.emplace_back(Syntax{.kind = word("kind"),
                                              .field = word("field"),
                                              .name = word("name"),
                                              .statement = fields.value("statement", false),
                                              .line = number("line"),
                                              .column = number("column"),
                                              .last_line = number("last_line"),
                                              .begin = static_cast<std::size_t>(number("begin")),
                                              .end = static_cast<std::size_t>(number("end")),
                                              .source = this});
    if (const int parent = number("parent"); parent >= 0) {
      node.parent = &nodes_.at(parent);
      nodes_[parent].children.push_back(&node);
    }
  }
}

const Syntax *Source::at(int line, int column, Syntax::Test test) const {
  const auto found = root().find([&](const Syntax &node) {
    return node.line <= line && line <= node.last_line && test(node);
  });
  for (const Syntax *node : found)
    if (node->line == line && node->column == column)
      return node;
  return found.empty() ? nullptr : found.back();
}

std::size_t Source::lineStart(std::size_t offset) const {
  const std::size_t end = llvm::StringRef(text).take_front(offset).find_last_of("\r\n");
  return end == llvm::StringRef::npos ? 0 : end + 1;
}

llvm::StringRef Source::indentAt(std::size_t offset) const {
  return llvm::StringRef(text).drop_front(lineStart(offset)).take_while([](char c) {
    return c == ' ' || c == '\t';
  });
}

std::string Source::indentUnit() const {
  for (const Syntax &node : nodes_)
    if (node.statement && !indentAt(node.begin).empty())
      return indentAt(node.begin).str();
  return "    ";
}

std::string Source::newline() const {
  const std::size_t first = text.find_first_of("\r\n");
  if (first == std::string::npos)
    return "\n";
  return text.compare(first, 2, "\r\n") == 0 ? "\r\n" : text.substr(first, 1);
}

} // namespace ddplint
