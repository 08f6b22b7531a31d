#include "reducer/buckets.h"

#include <llvm/ADT/STLExtras.h>

#include <map>
#include <numeric>
#include <utility>

namespace ddplint {
namespace {

/// A bucket is closed once it has reached its limit. Each dtype goes through the limits by itself.
Buckets fillBuckets(const Graph &graph, const Wrapper &wrapper, llvm::ArrayRef<Id> order,
                    llvm::ArrayRef<std::int64_t> limits) {
  struct Open {
    std::vector<Id> indices;
    std::uint64_t bytes = 0;
    std::size_t limit = 0;
  };
  Buckets buckets;
  std::map<std::string, Open> by_dtype;
  for (const Id index : order) {
    const Parameter &parameter = graph.parameters[wrapper.parameters[index]];
    if (parameter.sparse) {
      buckets.push_back({index});
      continue;
    }
    Open &open = by_dtype[parameter.dtype];
    open.indices.push_back(index);
    open.bytes += parameter.bytes;
    if (!limits.empty() && std::cmp_greater_equal(open.bytes, limits[open.limit])) {
      buckets.push_back(std::move(open.indices));
      open = {.limit = std::min(open.limit + 1, limits.size() - 1)};
    }
  }
  for (Open &open : llvm::make_second_range(by_dtype))
    if (!open.indices.empty())
      buckets.push_back(std::move(open.indices));
  return buckets;
}

} // namespace

Buckets singleBucket(const Wrapper &wrapper) {
  Buckets buckets{std::vector<Id>(wrapper.parameters.size())};
  std::iota(buckets[0].begin(), buckets[0].end(), 0);
  return buckets;
}

Buckets initialBuckets(const Graph &graph, const Wrapper &wrapper, bool find) {
  Buckets buckets = fillBuckets(graph, wrapper, singleBucket(wrapper).front(),
                                find ? wrapper.bucket_limits : std::vector<std::int64_t>());
  llvm::sort(buckets, [](const auto &a, const auto &b) { return a.front() > b.front(); });
  return buckets;
}

Buckets rebuiltBuckets(const Graph &graph, const Wrapper &wrapper, llvm::ArrayRef<Id> order) {
  return fillBuckets(graph, wrapper, order, wrapper.bucket_limits);
}

std::string describeBucket(std::size_t index, std::size_t count) {
  return count == 1 ? "" : "bucket " + std::to_string(index + 1);
}

bool canInterleaveBuckets(const Graph &graph) {
  const auto is_in_backward = [](const Event &event) {
    const auto *collective = std::get_if<Collective>(&event);
    return collective != nullptr && collective->node != kNone;
  };
  return graph.wrappers.size() > 1 || llvm::any_of(graph.executions, [&](const Execution &each) {
           return llvm::any_of(each.events, is_in_backward);
         });
}

} // namespace ddplint
