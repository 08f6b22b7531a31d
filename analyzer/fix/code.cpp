#include "fix/code.h"

#include "support/affixes.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

namespace ddplint {
namespace {

std::string render(const Lines &lines, const std::string &indent, const std::string &unit,
                   const std::string &newline) {
  std::string text;
  for (llvm::StringRef line : lines) {
    text += line.empty() ? "" : indent;
    while (line.consume_front("\t"))
      text += unit;
    text += line.str() + newline;
  }
  return text;
}

bool startsLine(const Syntax &node) {
  const Source &source = *node.source;
  return source.lineStart(node.begin) + source.indentAt(node.begin).size() == node.begin;
}

/// The start of the comment lines directly above `statement`, or of its own line.
std::size_t startWithComment(const Syntax &statement) {
  const Source &source = *statement.source;
  const std::string comment = source.indentAt(statement.begin).str() + "#";
  std::size_t start = source.lineStart(statement.begin);
  while (start > source.newline().size()) {
    const std::size_t above = source.lineStart(start - source.newline().size());
    if (source.text.compare(above, comment.size(), comment) != 0)
      break;
    start = above;
  }
  return start;
}

bool bindsAsTightlyAsPlus(const Syntax &node) {
  if (node.kind == "BinOp" || node.kind == "UnaryOp")
    return !startsWith(node.name, "Bit") && !endsWith(node.name, "Shift") && node.name != "Not";
  return node.kind == "Name" || node.kind == "Call" || node.kind == "Attribute" ||
         node.kind == "Subscript";
}

} // namespace

Splice replace(const Syntax &node, std::string text) {
  return {node.source, node.begin, node.end, std::move(text)};
}

std::optional<Splices> insertBefore(const Syntax &statement, const Lines &lines) {
  const Source &source = *statement.source;
  const std::string unit = source.indentUnit();
  const std::string newline = source.newline();
  std::string indent = source.indentAt(statement.begin).str();
  if (startsLine(statement)) {
    if (startsWith(statement.text(), "elif"))
      return std::nullopt;
    const std::size_t start = startWithComment(statement);
    return Splices{{&source, start, start, render(lines, indent, unit, newline)}};
  }
  // As in `if small: return model, step`.
  const llvm::StringRef header = llvm::StringRef(source.text).take_front(statement.begin).rtrim();
  if (!endsWith(header, ":"))
    return std::nullopt;
  indent += unit;
  return Splices{{&source, header.size(), statement.begin,
                  newline + render(lines, indent, unit, newline) + indent}};
}

Splices insertAfter(const Syntax &statement, const Lines &lines) {
  if (!startsLine(statement))
    return {};
  const Source &source = *statement.source;
  const std::string newline = source.newline();
  std::string text =
      newline + render(lines, source.indentAt(statement.begin).str(), source.indentUnit(), newline);
  text.resize(text.size() - newline.size());
  const std::size_t end =
      std::min(source.text.find_first_of("\r\n", statement.end), source.text.size());
  return {{&source, end, end, text}};
}

Lines linesOf(const Syntax &node, const Splices &splices) {
  const Source &source = *node.source;
  const std::string whole = splices.empty() ? source.text : applySplices(splices).at(source.path);
  llvm::SmallVector<llvm::StringRef> parts;
  llvm::StringRef(whole)
      .drop_back(source.text.size() - node.end)
      .drop_front(node.begin)
      .split(parts, source.newline());
  // Indenting the lines of a triple-quoted string would change it, so such a node is not split.
  if (node.text().contains("\"\"\"") || node.text().contains("'''"))
    return {llvm::join(parts, source.newline())};
  Lines lines;
  for (llvm::StringRef part : parts) {
    part.consume_front(source.indentAt(node.begin));
    lines.push_back(part.str());
  }
  return lines;
}

Splices addTerm(const Syntax &expression, const std::string &term) {
  const Source *source = expression.source;
  if (bindsAsTightlyAsPlus(expression))
    return {{source, expression.end, expression.end, " + " + term}};
  return {{source, expression.begin, expression.begin, "("},
          {source, expression.end, expression.end, ") + " + term}};
}

Splice setKeyword(const Syntax &call, const std::string &name, const std::string &value) {
  if (const Syntax *keyword = call.keyword(name))
    return replace(*keyword->child("value"), value);
  const Source &source = *call.source;
  const Syntax *last = nullptr;
  for (const Syntax *argument : call.children)
    if (argument->field != "func" && (last == nullptr || argument->end > last->end))
      last = argument;
  if (last == nullptr)
    return {&source, call.end - 1, call.end - 1, name + "=" + value};

  // The last argument's range leaves out any parentheses around it, so step over them.
  std::size_t at = last->end;
  while (at + 1 < call.end && source.text[at] == ')')
    ++at;
  const std::string gap =
      startsLine(*last) ? source.newline() + source.indentAt(last->begin).str() : " ";
  return {&source, at, at, "," + gap + name + "=" + value};
}

Splice removeKeyword(const Syntax &keyword) {
  const Source &source = *keyword.source;
  const llvm::StringRef text = source.text;
  const llvm::StringRef before = text.take_front(keyword.begin).rtrim(" \t");
  if (endsWith(before, ","))
    return {&source, before.size() - 1, keyword.end, ""};
  llvm::StringRef after = text.drop_front(keyword.end).ltrim(" \t");
  after.consume_front(",");
  after = after.ltrim(" \t");
  const bool whole_line = startsLine(keyword) && after.consume_front(source.newline());
  return {&source, whole_line ? source.lineStart(keyword.begin) : keyword.begin,
          text.size() - after.size(), ""};
}

Splices removeStatement(const Syntax &statement) {
  const Source &source = *statement.source;
  const std::size_t start = source.lineStart(statement.begin);
  if (statement.parent->all(statement.field).size() == 1 ||
      start + source.indentAt(start).size() != statement.begin)
    return {};
  llvm::StringRef rest = llvm::StringRef(source.text).drop_front(statement.end).ltrim(" \t");
  if (startsWith(rest, "#"))
    return {{&source, statement.begin, source.text.size() - rest.size(), ""}};
  if (!rest.consume_front(source.newline()))
    return {};
  return {{&source, start, source.text.size() - rest.size(), ""}};
}

std::string freshName(const Syntax &node, const std::string &wanted) {
  const Syntax *scope = node.isFunction() ? &node : node.enclosingFunction();
  if (scope == nullptr)
    scope = &node.source->root();
  std::string name = wanted;
  const auto uses_name = [&](const Syntax &other) {
    return other.name == name && other.kind != "Attribute" && other.kind != "keyword";
  };
  for (int number = 2; !scope->find(uses_name).empty(); ++number)
    name = wanted + std::to_string(number);
  return name;
}

std::vector<const Syntax *> returnsOf(const Syntax &function) {
  return function.find([&](const Syntax &node) {
    return node.kind == "Return" && node.enclosingFunction() == &function &&
           !node.children.empty() && node.child("value")->kind != "Constant";
  });
}

Lines bracketed(const std::string &open, const Lines &items, const std::string &close) {
  const std::string flat = open + llvm::join(items, ", ") + close;
  if (flat.size() <= kLineLength)
    return {flat};
  Lines lines{open};
  for (const std::string &item : items)
    lines.push_back("\t" + item + ",");
  lines.push_back(close);
  return lines;
}

std::string asSnippet(const Lines &lines) {
  return llvm::StringRef(render(lines, "", "    ", "\n")).rtrim().str();
}

} // namespace ddplint
