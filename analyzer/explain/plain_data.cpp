#include "explain/plain_data.h"

#include "support/error.h"

#include <nlohmann/json.hpp>

namespace ddplint::explain {

PlainData parsePlainJson(llvm::StringRef text) {
  const auto document = nlohmann::json::parse(text.begin(), text.end(), nullptr, false);
  if (document.is_discarded())
    throw InputError("its JSON is cut short or damaged");
  PlainData data;
  std::vector<std::pair<const nlohmann::json *, std::uint32_t>> pending{{&document, 0}};
  data.nodes.emplace_back();
  while (!pending.empty()) {
    const auto [value, position] = pending.back();
    pending.pop_back();
    PlainNode node;
    if (value->is_string()) {
      node = {.kind = PlainNode::Kind::text, .text = value->get<std::string>()};
    } else if (value->is_boolean()) {
      node = {PlainNode::Kind::number, value->get<bool>() ? 1 : 0};
    } else if (value->is_number_integer()) {
      node = {PlainNode::Kind::number, value->get<std::int64_t>()};
    } else if (value->is_structured()) {
      node.kind = value->is_array() ? PlainNode::Kind::list : PlainNode::Kind::dictionary;
      for (auto item = value->begin(); item != value->end(); ++item) {
        if (value->is_object()) {
          node.items.push_back(data.nodes.size());
          data.nodes.push_back({.kind = PlainNode::Kind::text, .text = item.key()});
        }
        node.items.push_back(data.nodes.size());
        pending.emplace_back(&*item, data.nodes.size());
        data.nodes.emplace_back();
      }
    }
    data.nodes[position] = std::move(node);
  }
  return data;
}

llvm::StringRef PlainValue::text() const {
  return is(PlainNode::Kind::text) ? llvm::StringRef(node_->text) : "";
}

std::optional<std::int64_t> PlainValue::number() const {
  if (is(PlainNode::Kind::number))
    return node_->number;
  constexpr std::size_t kLongestNumber = 20;
  std::int64_t value = 0;
  if (text().size() > kLongestNumber || text().getAsInteger(10, value))
    return std::nullopt;
  return value;
}

std::size_t PlainValue::size() const {
  return node_ == nullptr ? 0 : node_->items.size() / (isList() ? 1 : 2);
}

PlainValue PlainValue::at(std::size_t position) const {
  if (position >= size())
    return {data_, nullptr};
  return {data_, &data_->nodes[node_->items[isList() ? position : 2 * position + 1]]};
}

PlainValue PlainValue::operator[](llvm::StringRef key) const {
  // Records are small, and the limit keeps a huge one from being searched again and again.
  constexpr std::size_t kMostFields = 64;
  if (is(PlainNode::Kind::dictionary))
    for (std::size_t position = 0; position < std::min(size(), kMostFields); ++position)
      if (data_->nodes[node_->items[2 * position]].text == key)
        return at(position);
  return {data_, nullptr};
}

} // namespace ddplint::explain
