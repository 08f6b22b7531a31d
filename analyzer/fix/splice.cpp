#include "fix/splice.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringExtras.h>

namespace ddplint {
namespace {

/// Sorts them, and joins those for which `are_close` holds along with the text between them.
Splices joined(Splices splices, bool (*are_close)(const Splice &, const Splice &)) {
  llvm::stable_sort(splices, [](const Splice &a, const Splice &b) {
    return std::tie(a.source->path, a.begin, a.end) < std::tie(b.source->path, b.begin, b.end);
  });
  Splices result;
  for (const Splice &next : splices) {
    if (result.empty() || result.back().source != next.source || !are_close(result.back(), next)) {
      result.push_back(next);
      continue;
    }
    Splice &last = result.back();
    last.text += next.source->text.substr(last.end, next.begin - last.end) + next.text;
    last.end = next.end;
  }
  return result;
}

std::pair<int, int> position(const Source &source, std::size_t offset) {
  const auto before = llvm::StringRef(source.text).take_front(offset);
  return {static_cast<int>(before.count(source.newline().back())) + 1,
          static_cast<int>(offset - source.lineStart(offset)) + 1};
}

std::string dedented(llvm::StringRef text) {
  llvm::SmallVector<llvm::StringRef> lines;
  llvm::SplitString(text, lines, "\r\n");
  std::size_t indent = llvm::StringRef::npos;
  for (const llvm::StringRef line : lines)
    indent = std::min(indent, line.find_first_not_of(" \t"));
  for (llvm::StringRef &line : lines)
    line = line.substr(indent);
  return llvm::join(lines, "\n");
}

} // namespace

bool merge(Splices &splices, const Splices &more) {
  Splices added;
  for (const Splice &next : more) {
    if (llvm::is_contained(splices, next))
      continue;
    if (llvm::any_of(splices, [&](const Splice &old) {
          return old.source == next.source && old.begin < next.end && next.begin < old.end;
        }))
      return false;
    added.push_back(next);
  }
  llvm::append_range(splices, added);
  return true;
}

Texts applySplices(const Splices &splices) {
  Texts texts;
  for (const Splice &whole : joined(splices, [](const Splice &, const Splice &) { return true; }))
    texts[whole.source->path] =
        std::string(whole.source->text).replace(whole.begin, whole.end - whole.begin, whole.text);
  return texts;
}

std::vector<Edit> toEdits(const Splices &splices) {
  std::vector<Edit> edits;
  for (const Splice &splice :
       joined(splices, [](const Splice &a, const Splice &b) { return a.end == b.begin; })) {
    const auto [line, column] = position(*splice.source, splice.begin);
    const auto [end_line, end_column] = position(*splice.source, splice.end);
    edits.push_back({splice.source->path, line, column, end_line, end_column, splice.text});
  }
  return edits;
}

std::string changedLines(const Splices &splices) {
  std::vector<std::string> passages;
  for (const Splice &splice : joined(splices, [](const Splice &a, const Splice &b) {
         return b.source->lineStart(b.begin) <= a.end;
       })) {
    const llvm::StringRef text = splice.source->text;
    std::string passage =
        text.slice(splice.source->lineStart(splice.begin), splice.begin).str() + splice.text;
    if (splice.source->lineStart(splice.end) != splice.end)
      passage += text.slice(splice.end, text.find_first_of("\r\n", splice.end));
    if (!passage.empty())
      passages.push_back(dedented(passage));
  }
  return llvm::join(passages, "\n...\n");
}

} // namespace ddplint
