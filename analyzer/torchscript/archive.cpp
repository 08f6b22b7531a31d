#include "torchscript/archive.h"

#include "torchscript/analysis.h"
#include "torchscript/file_kind.h"
#include "torchscript/reader_launch.h"

namespace ddplint {

Graph readArchive(const std::filesystem::path &archive, const ArchiveOptions &options) {
  using namespace torchscript;
  requireArchive(archive);
  return analyse(parseProgram(runReader(archive, options.python)), options);
}

} // namespace ddplint
