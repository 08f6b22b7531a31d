// The instructions are those of Python's `pickletools`, for protocols 2 to 5.
#include "explain/plain_data.h"

#include "support/error.h"

#include <llvm/Support/MathExtras.h>

#include <unordered_map>

namespace ddplint::explain {
namespace {

enum class Opcode : std::uint8_t {
  mark = '(',
  empty_tuple = ')',
  stop = '.',
  binfloat = 'G',
  binint = 'J',
  binint1 = 'K',
  binint2 = 'M',
  none = 'N',
  binunicode = 'X',
  empty_list = ']',
  append = 'a',
  appends = 'e',
  binget = 'h',
  long_binget = 'j',
  binput = 'q',
  long_binput = 'r',
  setitem = 's',
  tuple = 't',
  setitems = 'u',
  empty_dict = '}',
  proto = 0x80,
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  newtrue = 0x88,
  newfalse = 0x89,
  long1 = 0x8A,
  short_binunicode = 0x8C,
  memoize = 0x94,
  frame = 0x95,
};

class Unpickler {
public:
  explicit Unpickler(llvm::StringRef bytes) : rest_(bytes) {}

  PlainData run() && {
    for (Opcode opcode = next(); opcode != Opcode::stop; opcode = next())
      if (!pushScalar(opcode) && !buildContainer(opcode) && !keepBooks(opcode))
        throw InputError(
            "its pickle holds more than plain data, and ddplint runs no code from one");
    data_.root = top();
    return std::move(data_);
  }

private:
  using Kind = PlainNode::Kind;

  static void require(bool condition) {
    if (!condition)
      throw InputError("its pickle is cut short or damaged");
  }

  llvm::StringRef take(std::uint64_t count) {
    require(count <= rest_.size());
    const llvm::StringRef bytes = rest_.take_front(count);
    rest_ = rest_.drop_front(count);
    return bytes;
  }

  /// Little-endian, of at most eight bytes.
  std::uint64_t takeUnsigned(unsigned count) {
    std::uint64_t value = 0;
    const llvm::StringRef bytes = take(count);
    for (unsigned index = 0; index < count; ++index)
      value |= std::uint64_t{bytes.bytes_begin()[index]} << (8 * index);
    return value;
  }

  Opcode next() { return static_cast<Opcode>(takeUnsigned(1)); }

  std::uint32_t top() const {
    require(!stack_.empty());
    return stack_.back();
  }

  void push(PlainNode node) {
    // They take over 1 GB. A dump has some tens for each collective.
    constexpr std::size_t kMostValues = 16 << 20;
    if (data_.nodes.size() == kMostValues)
      throw InputError("its pickle holds too many values");
    stack_.push_back(data_.nodes.size());
    data_.nodes.push_back(std::move(node));
  }

  void pushSigned(unsigned count) {
    if (count > sizeof(std::int64_t)) {
      take(count);
      push({});
    } else {
      push({Kind::number, count == 0 ? 0 : llvm::SignExtend64(takeUnsigned(count), 8 * count)});
    }
  }

  std::vector<std::uint32_t> pop(std::size_t count) {
    require(count <= stack_.size());
    std::vector<std::uint32_t> items(stack_.end() - static_cast<std::ptrdiff_t>(count),
                                     stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<std::uint32_t> popToMark() {
    require(!marks_.empty() && marks_.back() <= stack_.size());
    const std::size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return pop(count);
  }

  void extend(Kind kind, const std::vector<std::uint32_t> &items) {
    PlainNode &container = data_.nodes[top()];
    require(container.kind == kind && (kind == Kind::list || items.size() % 2 == 0));
    container.items.insert(container.items.end(), items.begin(), items.end());
  }

  // Each of these three returns whether the instruction is one of its own.

  bool pushScalar(Opcode opcode) {
    switch (opcode) {
    case Opcode::binfloat:
      take(sizeof(double));
      [[fallthrough]];
    case Opcode::none:
      push({});
      return true;
    case Opcode::newtrue:
    case Opcode::newfalse:
      push({Kind::number, opcode == Opcode::newtrue ? 1 : 0});
      return true;
    case Opcode::binint1:
    case Opcode::binint2:
      push({Kind::number,
            static_cast<std::int64_t>(takeUnsigned(opcode == Opcode::binint1 ? 1 : 2))});
      return true;
    case Opcode::binint:
    case Opcode::long1:
      pushSigned(opcode == Opcode::binint ? 4 : takeUnsigned(1));
      return true;
    case Opcode::binunicode:
    case Opcode::short_binunicode:
      push({Kind::text, 0, take(takeUnsigned(opcode == Opcode::binunicode ? 4 : 1)).str()});
      return true;
    default:
      return false;
    }
  }

  bool buildContainer(Opcode opcode) {
    switch (opcode) {
    case Opcode::empty_dict:
      push({Kind::dictionary});
      return true;
    case Opcode::empty_list:
    case Opcode::empty_tuple:
      push({Kind::list});
      return true;
    case Opcode::tuple:
      push({.kind = Kind::list, .items = popToMark()});
      return true;
    case Opcode::tuple1:
    case Opcode::tuple2:
    case Opcode::tuple3:
      push({.kind = Kind::list,
            .items = pop(1 + static_cast<int>(opcode) - static_cast<int>(Opcode::tuple1))});
      return true;
    case Opcode::append:
    case Opcode::appends:
      extend(Kind::list, opcode == Opcode::append ? pop(1) : popToMark());
      return true;
    case Opcode::setitem:
    case Opcode::setitems:
      extend(Kind::dictionary, opcode == Opcode::setitem ? pop(2) : popToMark());
      return true;
    default:
      return false;
    }
  }

  bool keepBooks(Opcode opcode) {
    switch (opcode) {
    case Opcode::proto:
    case Opcode::frame:
      take(opcode == Opcode::proto ? 1 : 8);
      return true;
    case Opcode::mark:
      marks_.push_back(stack_.size());
      return true;
    case Opcode::memoize:
      memo_.insert_or_assign(memo_.size(), top());
      return true;
    case Opcode::binput:
    case Opcode::long_binput:
      memo_.insert_or_assign(takeUnsigned(opcode == Opcode::binput ? 1 : 4), top());
      return true;
    case Opcode::binget:
    case Opcode::long_binget: {
      const auto found = memo_.find(takeUnsigned(opcode == Opcode::binget ? 1 : 4));
      require(found != memo_.end());
      stack_.push_back(found->second);
      return true;
    }
    default:
      return false;
    }
  }

  llvm::StringRef rest_;
  PlainData data_;
  std::vector<std::uint32_t> stack_;
  std::vector<std::uint32_t> marks_;
  std::unordered_map<std::uint64_t, std::uint32_t> memo_;
};

} // namespace

PlainData parsePickle(llvm::StringRef bytes) { return Unpickler(bytes).run(); }

} // namespace ddplint::explain
