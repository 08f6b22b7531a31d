// A Python file as bytes and as a syntax tree. Python's own `ast` makes the tree.
#pragma once

#include <llvm/ADT/STLFunctionalExtras.h>
#include <llvm/ADT/StringRef.h>

#include <deque>
#include <string>
#include <vector>

namespace ddplint {

class Source;

struct Syntax {
  using Test = llvm::function_ref<bool(const Syntax &)>;

  std::string kind;  ///< Its class in `ast`.
  std::string field; ///< The field of its parent that holds it.
  std::string name;  ///< An identifier, an operator, or a constant as `ascii()` spells it.
  bool statement = false;
  int line = 0;
  int column = 0;
  int last_line = 0;
  std::size_t begin = 0; ///< In the file's bytes.
  std::size_t end = 0;
  const Source *source = nullptr;
  const Syntax *parent = nullptr;
  std::vector<const Syntax *> children;

  llvm::StringRef text() const;
  bool isFunction() const { return kind == "FunctionDef" || kind == "Lambda"; }
  /// The first child in that field, or null.
  const Syntax *child(llvm::StringRef wanted) const;
  std::vector<const Syntax *> all(llvm::StringRef wanted) const;
  /// The keyword argument of a call, or null.
  const Syntax *keyword(llvm::StringRef wanted) const;
  /// For a call, the last name of what it calls.
  llvm::StringRef callee() const;

  const Syntax *enclosingStatement() const; ///< This node itself, if it is a statement.
  const Syntax *enclosingFunction() const;
  /// This node and those below it that pass `test`, parents first.
  std::vector<const Syntax *> find(Test test) const;
};

class Source {
public:
  /// `tree` is what `python -m ddplint.syntax tree` writes for `text`.
  Source(std::string path, std::string text, llvm::StringRef tree);
  Source(const Source &) = delete;
  Source &operator=(const Source &) = delete;

  const std::string path;
  const std::string text;

  const Syntax &root() const { return nodes_.front(); }
  /// The node on `line` that passes `test`: the one that starts at `column`, else the innermost.
  const Syntax *at(int line, int column, Syntax::Test test) const;

  std::size_t lineStart(std::size_t offset) const;
  llvm::StringRef indentAt(std::size_t offset) const;
  /// One level of indentation, and the line end, as this file writes them.
  std::string indentUnit() const;
  std::string newline() const;

private:
  std::deque<Syntax> nodes_;
};

} // namespace ddplint
