// Writing Python that fits in with the file around it.
#pragma once

#include "fix/splice.h"

#include <optional>

namespace ddplint {

/// Lines of code. Each leading tab stands for one level of the file's indentation.
using Lines = std::vector<std::string>;

/// Generated lines are broken when they pass this length, not counting their indentation.
inline constexpr std::size_t kLineLength = 88;

Splice replace(const Syntax &node, std::string text);

/// Puts `lines` above `statement` and its comment. Empty if it follows a `;`.
std::optional<Splices> insertBefore(const Syntax &statement, const Lines &lines);

/// Puts `lines` below `statement`. Empty if it does not start its line.
Splices insertAfter(const Syntax &statement, const Lines &lines);

/// The text of `node` with `splices` applied, ready to be inserted somewhere else.
Lines linesOf(const Syntax &node, const Splices &splices = {});

/// Turns `expression` into `expression + term`.
Splices addTerm(const Syntax &expression, const std::string &term);

/// Gives `call` the argument `name=value`, in place of the one it may have.
Splice setKeyword(const Syntax &call, const std::string &name, const std::string &value);
Splice removeKeyword(const Syntax &keyword);
/// Deletes `statement` and keeps its comment. Gives no edit if it is alone in its block, or shares
/// its line with another statement.
Splices removeStatement(const Syntax &statement);

/// `wanted`, with a number if the function around `node` already uses that name.
std::string freshName(const Syntax &node, const std::string &wanted);

/// The `return` statements of `function` itself that return something.
std::vector<const Syntax *> returnsOf(const Syntax &function);

/// `open`, the items and `close`: on one line if they fit, else each item on its own.
Lines bracketed(const std::string &open, const Lines &items, const std::string &close);

/// For showing outside any file.
std::string asSnippet(const Lines &lines);

} // namespace ddplint
