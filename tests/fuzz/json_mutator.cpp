// Changing bytes nearly always breaks the syntax, so that nothing behind the parser would run.
// Most mutations therefore change one value and leave the file valid JSON.
#include <nlohmann/json.hpp>

#include <cstring>
#include <random>

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t *data, std::size_t size, std::size_t room);

namespace {

using Json = nlohmann::json;

constexpr std::size_t kMostBrackets = 5000; // Copying and printing recurse.

class Mutator {
public:
  Mutator(Json &root, unsigned seed) : random_(seed) { list("", root); }

  void mutate() {
    const auto &[key, value] = values_[below(values_.size())];
    if (value->is_boolean())
      *value = !value->get<bool>();
    else if (below(4) == 0)
      *value = Json(another(key));
    else if (value->is_number())
      *value = number();
    else if (value->is_string())
      *value = text(*value);
    else if (!value->empty())
      rearrange(*value);
    else if (value->is_array())
      value->push_back(below(4));
  }

private:
  std::size_t below(std::size_t count) { return random_() % count; }

  void list(std::string_view key, Json &value) {
    values_.emplace_back(key, &value);
    if (value.is_structured())
      for (auto item = value.begin(); item != value.end(); ++item)
        list(value.is_object() ? std::string_view(item.key()) : "", *item);
  }

  /// Most often one with the same key.
  const Json &another(std::string_view key) {
    for (int attempts = 256;; --attempts)
      if (const auto &other = values_[below(values_.size())]; other.first == key || attempts == 0)
        return *other.second;
  }

  Json number() {
    static const Json kExtremes{INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN, UINT64_MAX, 0.5, 1e300};
    return below(8) == 0 ? kExtremes[below(kExtremes.size())]
                         : Json(static_cast<int>(below(below(2) == 0 ? 4 : 32)) - 1);
  }

  static std::string text(std::string old) {
    const std::size_t size = old.size();
    old.resize(size + 16);
    old.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t *>(old.data()), size, old.size()));
    return old;
  }

  void rearrange(Json &items) {
    const auto pick = [&] { return std::next(items.begin(), below(items.size())); };
    if (items.is_object() || below(3) == 0)
      items.erase(pick());
    else if (below(2) == 0)
      std::iter_swap(pick(), pick());
    else
      items.push_back(Json(*pick()));
  }

  std::minstd_rand random_;
  std::vector<std::pair<std::string_view, Json *>> values_;
};

} // namespace

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t *data, std::size_t size,
                                               std::size_t room, unsigned seed) {
  const auto brackets = static_cast<std::size_t>(std::count(data, data + size, '['));
  if (seed % 8 != 0 && brackets < kMostBrackets)
    if (Json json = Json::parse(data, data + size, nullptr, false); !json.is_discarded()) {
      Mutator(json, seed).mutate();
      if (const std::string text = json.dump(-1, ' ', false, Json::error_handler_t::replace);
          text.size() <= room) {
        std::memcpy(data, text.data(), text.size());
        return text.size();
      }
    }
  return LLVMFuzzerMutate(data, size, room);
}
