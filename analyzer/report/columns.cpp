#include "report/columns.h"

#include "report/text.h"

#include <llvm/ADT/StringRef.h>
#include <llvm/Support/ConvertUTF.h>

namespace ddplint {
namespace {

bool isUtf8(llvm::StringRef text) {
  const llvm::UTF8 *start = text.bytes_begin();
  return llvm::isLegalUTF8String(&start, text.bytes_end()) != 0;
}

} // namespace

std::size_t characterColumn(std::string_view line, int byte_column) {
  const std::size_t before = std::max(byte_column, 1) - 1;
  if (before > line.size() || !isUtf8(line))
    return before + 1;
  llvm::StringRef start = line.substr(0, before);
  start.consume_front("\uFEFF");
  return characters(start) + 1;
}

} // namespace ddplint
