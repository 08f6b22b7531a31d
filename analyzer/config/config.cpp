#include "config/config.h"

#include "report/text.h"
#include "support/error.h"
#include "support/files.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringRef.h>
#define TOML_ENABLE_FORMATTERS 0
#include <toml++/toml.h>

#include <limits>

namespace ddplint {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

constexpr unsigned kLongestTypo = 3;

[[noreturn]] void fail(const fs::path &file, const toml::source_region &where,
                       std::string_view message) {
  throw InputError(shortPlace({file, static_cast<int>(where.begin.line)}) + ": " +
                   printable(message));
}

toml::table parse(std::string_view text, const fs::path &file) {
  try {
    return toml::parse(text);
  } catch (const toml::parse_error &error) {
    fail(file, error.source(), error.description());
  }
}

class Reader {
public:
  explicit Reader(const fs::path &file) : config_{.file = file, .folder = file.parent_path()} {}

  Config read(const toml::node &node) {
    if (!node.is_table())
      expected(node, "tool.ddplint", "a table");
    const toml::table &table = *node.as_table();
    readSettings(table, config_.defaults, {"targets", "baseline"});
    if (const toml::node *baseline = table.get("baseline"))
      config_.baseline = config_.folder / text(*baseline, "baseline");
    if (const toml::node *targets = table.get("targets"))
      for (const toml::node &entry : list(*targets, "targets"))
        config_.targets.push_back(readTarget(entry));
    return config_;
  }

private:
  ConfiguredTarget readTarget(const toml::node &entry) const {
    ConfiguredTarget target = config_.defaults;
    const toml::table *table = entry.as_table();
    if (table == nullptr) {
      target.target = text(entry, "targets");
      return target;
    }
    readSettings(*table, target, {"target", "run"});
    const toml::node *name = table->get("target");
    const toml::node *command = table->get("run");
    if ((name == nullptr) == (command == nullptr))
      fail(config_.file, entry.source(),
           R"(this entry needs either target = "job.py" or run = "train.py ARGUMENTS")");
    target.target = name != nullptr ? text(*name, "target") : "run " + text(*command, "run");
    return target;
  }

  /// The keys that the whole project and a single target share. The caller reads `other_keys`.
  void readSettings(const toml::table &table, ConfiguredTarget &target,
                    std::vector<std::string> other_keys) const {
    std::vector<std::string> known = std::move(other_keys);
    const auto with = [&](const char *key, auto read) {
      known.emplace_back(key);
      if (const toml::node *node = table.get(key))
        read(*node, key);
    };
    TargetOptions &options = target.options;
    using Node = const toml::node &;
    with("find-unused-parameters",
         [&](Node node, auto key) { options.find_unused_parameters = flag(node, key); });
    with("static-graph", [&](Node node, auto key) { options.static_graph = flag(node, key); });
    with("loss", [&](Node node, auto key) { options.loss = texts(node, key); });
    with("input", [&](Node node, auto key) { options.inputs = texts(node, key); });
    with("weights", [&](Node node, auto key) {
      options.weights = text(node, key);
      if (options.weights != "auto" && options.weights != "hollow" && options.weights != "real")
        expected(node, key, R"("auto", "hollow" or "real")");
    });
    with("strategy", [&](Node node, auto key) {
      options.strategy = text(node, key);
      if (!llvm::is_contained(kShardings, options.strategy))
        expected(node, key, R"("fsdp1", "fsdp2", "zero1", "zero2" or "zero3")");
    });
    with("timeout", [&](Node node, auto key) {
      const std::int64_t seconds = node.value_exact<std::int64_t>().value_or(0);
      if (seconds <= 0 || seconds > std::numeric_limits<int>::max())
        expected(node, key, "a positive whole number of seconds");
      options.timeout = static_cast<int>(seconds);
    });
    with("python", [&](Node node, auto key) {
      const fs::path python = text(node, key);
      options.python = python.has_parent_path() ? config_.folder / python : python;
    });
    with("select", [&](Node node, auto key) {
      if (list(node, key).empty())
        expected(node, key, "left out, or name at least one rule");
      target.selection.select = selectors(node, key);
    });
    with("ignore", [&](Node node, auto key) {
      llvm::append_range(target.selection.ignore, selectors(node, key));
    });
    for (const auto &[key, value] : table)
      if (const std::string nearest = nearestName(key.str(), known); nearest != key.str())
        fail(config_.file, key.source(),
             "there is no key `" + std::string(key.str()) + "`; the nearest is `" + nearest + "`" +
                 (llvm::StringRef(nearest).edit_distance(key.str()) > kLongestTypo
                      ? ", unless the file is for a newer ddplint"
                      : ""));
  }

  [[noreturn]] void expected(const toml::node &node, const std::string &key,
                             const char *what) const {
    fail(config_.file, node.source(), "`" + key + "` must be " + what);
  }

  bool flag(const toml::node &node, const char *key) const {
    if (!node.is_boolean())
      expected(node, key, "true or false");
    return node.as_boolean()->get();
  }

  std::string text(const toml::node &node, const char *key) const {
    if (!node.is_string() || node.as_string()->get().empty())
      expected(node, key, "given as text in quotes");
    return node.as_string()->get();
  }

  const toml::array &list(const toml::node &node, const char *key) const {
    if (!node.is_array())
      expected(node, key, "a list in brackets");
    return *node.as_array();
  }

  std::vector<std::string> texts(const toml::node &node, const char *key) const {
    std::vector<std::string> items;
    for (const toml::node &item : list(node, key))
      items.push_back(item.is_integer() ? std::to_string(item.as_integer()->get())
                                        : text(item, key));
    return items;
  }

  std::vector<Selector> selectors(const toml::node &node, const char *key) const {
    std::vector<Selector> items;
    for (const toml::node &item : list(node, key)) {
      const std::string written = text(item, key);
      try {
        items.push_back(parseSelector(written));
      } catch (const InputError &error) {
        fail(config_.file, item.source(), error.what());
      }
    }
    return items;
  }

  Config config_;
};

} // namespace

std::optional<Config> readConfig(const fs::path &file) {
  const std::string text = readFile(file);
  if (text.find("d\0d\0p\0l\0i\0n\0t"sv) != std::string::npos)
    throw InputError(shortPath({file}) + " is saved as UTF-16, and TOML must be UTF-8");
  if (text.find("ddplint") == std::string::npos) // Another tool's mistakes are not ours to report.
    return std::nullopt;
  const toml::table document = parse(text, file);
  const toml::node *table = document["tool"]["ddplint"].node();
  if (table == nullptr)
    return std::nullopt;
  return Reader(fs::absolute(file).lexically_normal()).read(*table);
}

std::optional<Config> findConfig(const fs::path &folder) {
  std::error_code error;
  if (const fs::path file = folder / "pyproject.toml"; fs::is_regular_file(file, error))
    if (auto config = readConfig(file))
      return config;
  return folder.has_relative_path() ? findConfig(folder.parent_path()) : std::nullopt;
}

void requireToml(std::string_view text, const fs::path &file) { parse(text, file); }

} // namespace ddplint
