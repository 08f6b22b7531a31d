// From a list of parameter names to the few modules and parameters that a person would name.
#pragma once

#include <llvm/ADT/StringRef.h>

#include <set>
#include <string>
#include <vector>

namespace ddplint {

using Names = std::set<std::string>;

/// A submodule or a parameter, by its dotted name. The model itself has an empty one.
struct Part {
  std::string name;
  bool module = false;
};

/// Whether `name` is `prefix` or lies under it.
bool isWithin(llvm::StringRef name, llvm::StringRef prefix);

/// The fewest parts that hold all of `wanted` and none of `others`, each as small as it can be.
std::vector<Part> cover(const Names &wanted, const Names &others);

/// The innermost module that holds all of `names`.
std::string commonModule(const Names &names);

/// The list that holds `name`, such as `moe.experts` for `moe.experts.3.weight`; empty if none.
std::string enclosingList(llvm::StringRef name);

/// The expression for `part` of the model `root`: by attribute and index where it can be, else,
/// or if `by_name`, through `get_submodule` or `get_parameter`.
std::string spell(const std::string &root, const Part &part, bool by_name = false);

} // namespace ddplint
