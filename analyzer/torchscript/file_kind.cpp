#include "torchscript/file_kind.h"

#include "support/affixes.h"
#include "support/error.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringRef.h>
#include <llvm/Support/Endian.h>

#include <cerrno>
#include <cstring>
#include <fstream>
#include <vector>

namespace ddplint::torchscript {
namespace {

using llvm::StringRef;

constexpr std::size_t kHeadBytes = 4096;
/// A zip file ends with its directory; this holds the names of some 100,000 records.
constexpr std::size_t kTailBytes = std::size_t{8} << 20;
constexpr std::size_t kNameLengthOffset = 28, kNameOffset = 46;

std::string bytes(std::ifstream &file, std::size_t offset, std::size_t count) {
  std::string text(count, '\0');
  file.seekg(static_cast<std::streamoff>(offset));
  file.read(text.data(), static_cast<std::streamsize>(count));
  return text;
}

/// The names in a zip file's directory, without the top folder that torch adds.
std::vector<StringRef> recordNames(StringRef tail) {
  std::vector<StringRef> names;
  for (std::size_t at = tail.find("PK\1\2");
       at != StringRef::npos && at + kNameOffset < tail.size(); at = tail.find("PK\1\2", at + 1)) {
    const auto length = llvm::support::endian::read16le(tail.data() + at + kNameLengthOffset);
    const StringRef name = tail.substr(at + kNameOffset, length);
    names.push_back(name.contains('/') ? name.split('/').second : name);
  }
  return names;
}

/// Empty for a TorchScript archive.
std::string describeZip(StringRef head, StringRef tail) {
  if (!tail.contains("PK\5\6"))
    return "a zip file that is cut short; it was not written or copied to its end";
  const auto names = recordNames(tail);
  const auto has = [&](StringRef name) { return llvm::is_contained(names, name); };
  if (has("constants.pkl") && has("data.pkl"))
    return "";
  if (has("archive_format") || has("serialized_exported_program.json"))
    return "a torch.export program, which keeps only one path through the model";
  if (has(".data/extern_modules"))
    return "a torch.package";
  if (!has("data.pkl"))
    return "a zip file without a torch model";
  return head.contains("_modules")
             ? "a module pickled by torch.save"
             : "a state dict or checkpoint from torch.save, which has no code";
}

std::string describeOther(StringRef head) {
  if (head.empty())
    return "empty";
  if (startsWith(head, "version https://git-lfs"))
    return "a Git LFS pointer; run `git lfs pull`";
  if (startsWith(head.substr(8), "{\""))
    return "a safetensors file, which has no code";
  if (startsWith(head.substr(4), "PTMF"))
    return "a mobile flatbuffer, which has no source";
  if (startsWith(head, "GGUF"))
    return "a GGUF file, which has no code";
  if (head.front() == '\x80')
    return "a pickle, such as torch.save wrote before 1.6";
  // An ONNX model opens with its IR version, then the producer's name or the graph.
  if (head.size() > 2 && head[0] == '\x08' && (head[2] == '\x12' || head[2] == '\x3a'))
    return "an ONNX model, which has no autograd";
  return "of an unknown kind";
}

} // namespace

void requireArchive(const std::filesystem::path &path) {
  std::error_code error;
  const std::size_t size = std::filesystem::file_size(path, error);
  std::ifstream file;
  if (!error)
    file.open(path, std::ios::binary);
  if (!file.is_open())
    throw InputError("cannot read " + path.string() + ": " +
                     (error ? error.message() : std::strerror(errno)));
  const std::string head = bytes(file, 0, std::min(size, kHeadBytes));
  const std::size_t tail = std::min(size, kTailBytes);
  const std::string kind = startsWith(head, "PK\3\4")
                               ? describeZip(head, bytes(file, size - tail, tail))
                               : describeOther(head);
  if (!kind.empty())
    throw InputError(path.string() + " is not a TorchScript archive: it is " + kind +
                     ". Check the Python job, or a file from torch.jit.script(model).save(...)");
}

} // namespace ddplint::torchscript
