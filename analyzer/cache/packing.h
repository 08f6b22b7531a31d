// Plain structs as bytes, which only the same build of ddplint can read back.
//
// The compiler finds the members, so a new one cannot be forgotten: it is packed, or does not
// compile.
#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <type_traits>

namespace ddplint::packing {

struct Anything {
  template <class T> operator T() const;
};

template <class T, class... Members> consteval std::size_t countMembers() {
  if constexpr (requires { T{Members{}..., Anything{}}; })
    return countMembers<T, Members..., Anything>();
  else
    return sizeof...(Members);
}

template <class T, class Visit> void visitMembers(T &value, Visit visit) {
  constexpr std::size_t count = countMembers<std::remove_const_t<T>>();
  static_assert(count >= 1 && count <= 18, "add a line below for a struct of this size");
  const auto each = [&](auto &...members) { (visit(members), ...); };
#define DDPLINT_MEMBERS(size, ...)                                                                 \
  if constexpr (count == (size)) {                                                                 \
    auto &[__VA_ARGS__] = value;                                                                   \
    each(__VA_ARGS__);                                                                             \
  }
  DDPLINT_MEMBERS(1, a)
  DDPLINT_MEMBERS(2, a, b)
  DDPLINT_MEMBERS(3, a, b, c)
  DDPLINT_MEMBERS(4, a, b, c, d)
  DDPLINT_MEMBERS(5, a, b, c, d, e)
  DDPLINT_MEMBERS(6, a, b, c, d, e, f)
  DDPLINT_MEMBERS(7, a, b, c, d, e, f, g)
  DDPLINT_MEMBERS(8, a, b, c, d, e, f, g, h)
  DDPLINT_MEMBERS(9, a, b, c, d, e, f, g, h, i)
  DDPLINT_MEMBERS(10, a, b, c, d, e, f, g, h, i, j)
  DDPLINT_MEMBERS(11, a, b, c, d, e, f, g, h, i, j, k)
  DDPLINT_MEMBERS(12, a, b, c, d, e, f, g, h, i, j, k, l)
  DDPLINT_MEMBERS(13, a, b, c, d, e, f, g, h, i, j, k, l, m)
  DDPLINT_MEMBERS(14, a, b, c, d, e, f, g, h, i, j, k, l, m, n)
  DDPLINT_MEMBERS(15, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o)
  DDPLINT_MEMBERS(16, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p)
  DDPLINT_MEMBERS(17, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q)
  DDPLINT_MEMBERS(18, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r)
#undef DDPLINT_MEMBERS
}

template <class T> void append(std::string &bytes, const T &value) {
  if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
    bytes.append(reinterpret_cast<const char *>(&value), sizeof value);
  } else if constexpr (requires { value.has_value(); }) {
    append(bytes, value.has_value());
    if (value)
      append(bytes, *value);
  } else if constexpr (requires { value.size(); }) {
    append(bytes, value.size());
    for (const auto &item : value)
      append(bytes, item);
  } else {
    visitMembers(value, [&](const auto &member) { append(bytes, member); });
  }
}

/// Removes from the front of `bytes` what `append` wrote. Nothing is checked: an entry has a
/// checksum.
template <class T> T take(std::string_view &bytes) {
  T value{};
  if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
    std::memcpy(&value, bytes.data(), sizeof value);
    bytes.remove_prefix(sizeof value);
  } else if constexpr (requires { value.has_value(); }) {
    if (take<bool>(bytes))
      value = take<typename T::value_type>(bytes);
  } else if constexpr (requires { value.size(); }) {
    value.resize(take<std::size_t>(bytes));
    for (auto &item : value)
      item = take<typename T::value_type>(bytes);
  } else {
    visitMembers(value, [&]<class Member>(Member &member) { member = take<Member>(bytes); });
  }
  return value;
}

} // namespace ddplint::packing
