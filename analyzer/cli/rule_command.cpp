#include "cli/rule_command.h"

#include "support/error.h"

#include <llvm/ADT/StringRef.h>

#include <algorithm>
#include <iomanip>
#include <iostream>
#include <vector>

namespace ddplint {
namespace {

struct Page {
  llvm::StringRef rule;
  llvm::StringRef text; ///< A heading, an empty line, a one-line summary, and then the rest.
};

const std::vector<Page> &pages() {
  static const std::vector<Page> all{
#include "rule_pages.inc"
  };
  return all;
}

} // namespace

std::string_view rulePage(std::string_view rule) {
  const auto page = std::ranges::find(pages(), llvm::StringRef(rule), &Page::rule);
  return page == pages().end() ? "" : page->text;
}

int runRule(const std::string &name) {
  if (name.empty()) {
    constexpr int kNameWidth = 31;
    for (const Page &page : pages())
      std::cout << std::left << std::setw(kNameWidth) << page.rule.str()
                << page.text.split("\n\n").second.split('\n').first.str() << '\n';
    return 0;
  }
  const Page &nearest = *std::ranges::min_element(
      pages(), {}, [&](const Page &page) { return page.rule.edit_distance(name); });
  if (nearest.rule != name)
    throw InputError("there is no rule `" + name + "`; the nearest is `" + nearest.rule.str() +
                     "`");
  std::cout << nearest.text.str();
  return 0;
}

} // namespace ddplint
