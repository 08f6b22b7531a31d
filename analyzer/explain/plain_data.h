// Numbers, strings, lists and dictionaries, read from a pickle or from JSON.
//
// A pickle is a program, and Python's own reader runs whatever it names. This one knows only the
// instructions that build plain data, and refuses a pickle that has any other.
#pragma once

#include <llvm/ADT/StringRef.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace ddplint::explain {

/// A pickle may use one value many times, even inside itself, so containers hold positions in a
/// table and nothing is copied or walked recursively.
struct PlainNode {
  enum class Kind : std::uint8_t { other, number, text, list, dictionary };
  Kind kind = Kind::other;
  std::int64_t number = 0; ///< A truth value is 0 or 1.
  std::string text;
  std::vector<std::uint32_t> items; ///< In a dictionary, keys and values take turns.
};

struct PlainData {
  std::vector<PlainNode> nodes;
  std::uint32_t root = 0;
};

/// Both throw InputError.
PlainData parsePickle(llvm::StringRef bytes);
PlainData parsePlainJson(llvm::StringRef text);

/// A view of one value. What is absent or of another type reads as empty.
class PlainValue {
public:
  explicit PlainValue(const PlainData &data) : PlainValue(&data, &data.nodes.at(data.root)) {}

  bool isList() const { return is(PlainNode::Kind::list); }
  llvm::StringRef text() const;
  /// Also from a string of digits, which is how some of torch's JSON gives numbers.
  std::optional<std::int64_t> number() const;
  /// The number of a list's items, or of a dictionary's values.
  std::size_t size() const;
  PlainValue at(std::size_t position) const;
  PlainValue operator[](llvm::StringRef key) const;

private:
  PlainValue(const PlainData *data, const PlainNode *node) : data_(data), node_(node) {}
  bool is(PlainNode::Kind kind) const { return node_ != nullptr && node_->kind == kind; }

  const PlainData *data_;
  const PlainNode *node_;
};

} // namespace ddplint::explain
