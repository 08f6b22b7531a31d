#include "audit.h"

#include <limits>
#include <stdexcept>
#include <string>

namespace ddplint::runtime {

std::vector<std::uint64_t> Audit::digest(std::span<const Tensor> tensors, void *stream) {
  std::vector<TableRow> table;
  std::uint64_t chunks = 0;
  for (const Tensor &tensor : tensors) {
    if (tensor.type < Type::float32 || tensor.type > Type::float64)
      throw std::runtime_error("no element type has the number " +
                               std::to_string(static_cast<int>(tensor.type)));
    if (tensor.count > 0)
      table.push_back({tensor, chunks});
    chunks += (tensor.count + kChunkElements - 1) / kChunkElements;
  }
  std::vector<std::uint64_t> by_row(table.size());
  if (!table.empty())
    device_->digest(table, chunks, stream, by_row);

  std::vector<std::uint64_t> digests;
  digests.reserve(tensors.size());
  std::size_t row = 0;
  for (const Tensor &tensor : tensors)
    digests.push_back(tensor.count > 0 ? by_row[row++] : 0);
  return digests;
}

std::vector<std::uint8_t> Audit::compare(std::span<const std::uint64_t> digests,
                                         std::span<const std::int64_t> hooks) {
  // The largest complement gives the smallest value, so one reduction finds both ends.
  constexpr std::size_t kValuesEach = 4;
  std::vector<std::int64_t> values;
  for (std::size_t index = 0; index < digests.size(); ++index) {
    const auto digest = static_cast<std::int64_t>(digests[index]);
    if (hooks[index] == kOutsideGroup)
      values.insert(values.end(), kValuesEach, std::numeric_limits<std::int64_t>::min());
    else
      values.insert(values.end(), {digest, ~digest, hooks[index], ~hooks[index]});
  }
  if (!values.empty())
    device_->maxReduce(values);

  std::vector<std::uint8_t> findings(digests.size());
  for (std::size_t index = 0; index < findings.size(); ++index) {
    const std::int64_t *ends = &values[kValuesEach * index];
    const std::int64_t most_hooks = ends[2];
    const std::int64_t fewest_hooks = ~ends[3];
    if (ends[0] != ~ends[1])
      findings[index] |= kDiffers;
    if (fewest_hooks == 0)
      findings[index] |= most_hooks == 0 ? kUnusedEverywhere : kUnusedSomewhere;
  }
  return findings;
}

} // namespace ddplint::runtime
