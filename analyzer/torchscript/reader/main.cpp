// Writes a TorchScript archive's functions, attributes and source lines as JSON. It judges nothing.
//
//   reader ARCHIVE OUTPUT [SCHEMAS...]
//
// Each SCHEMAS file declares custom operators, one a line. They are never run.
//
// ddplint carries this source and compiles it against the user's torch, so it may need nothing but
// libtorch. Calls are left as calls: libtorch's inliner also optimises, which would delete the
// dead branches and dropped results that explain a finding.
#include <torch/csrc/jit/api/function_impl.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/version.h>

#include <cmath>
#include <cstdio>
#include <dlfcn.h>
#include <fstream>
#include <map>

namespace {

namespace jit = torch::jit;
using Json = std::string;

constexpr int kCannotLoad = 2;
constexpr int kWrongTorch = 3;
/// Enough for counters and tables of rates; weights stay out of the output.
constexpr std::int64_t kMostElementsWritten = 64;

Json quote(const std::string &text) {
  Json result = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\' || static_cast<unsigned char>(letter) < ' ') {
      char escape[8];
      std::snprintf(escape, sizeof escape, "\\u%04x", letter);
      result += escape;
    } else {
      result += letter;
    }
  }
  return result + '"';
}

Json flag(bool value) { return value ? "true" : "false"; }

Json real(double value) {
  char digits[32];
  std::snprintf(digits, sizeof digits, "%.17g", value);
  return std::isfinite(value) ? digits : quote(digits);
}

template <class Range, class Write> Json array(const Range &range, Write write) {
  Json result;
  for (const auto &item : range)
    result += (result.empty() ? "" : ",") + write(item);
  return "[" + result + "]";
}

/// Leaves out the fields that are empty.
Json object(std::initializer_list<std::pair<const char *, Json>> fields) {
  Json result;
  for (const auto &[name, value] : fields)
    if (!value.empty() && value != "[]")
      result += (result.empty() ? "" : ",") + quote(name) + ":" + value;
  return "{" + result + "}";
}

/// Rows that are written once and referred to by position.
template <class Key> class Table {
public:
  template <class Write> Json position(const Key &key, Write write) {
    const auto [entry, added] = positions_.emplace(key, rows_.size());
    if (added) {
      rows_.emplace_back(); // Writing a row may add others, or refer to itself.
      Json row = write();
      rows_[entry->second] = std::move(row);
    }
    return std::to_string(entry->second);
  }
  Json json() const {
    return array(rows_, [](const Json &row) { return "\n" + row; });
  }

private:
  std::map<Key, std::size_t> positions_;
  std::vector<Json> rows_;
};

class Writer {
public:
  Json archive(const jit::Module &module) {
    const Json root = constant(module._ivalue());
    return object({{"torch", quote(TORCH_VERSION)},
                   {"root", root},
                   {"hooks", flag(!module.type()->getForwardHooks().empty() ||
                                  !module.type()->getForwardPreHooks().empty())},
                   {"types", types_.json()},
                   {"tensors", tensors_.json()},
                   {"objects", objects_.json()},
                   {"schemas", schemas_.json()},
                   {"sites", sites_.json()},
                   {"functions", functions_.json()}});
  }

private:
  /// The values of one function, numbered as they are met.
  struct Registers {
    std::map<const jit::Value *, std::size_t> numbers;
    std::vector<Json> types;
  };

  Json type(const c10::TypePtr &type) {
    return types_.position(type->annotation_str(), [&] {
      Json fields, methods;
      if (const auto tuple = type->cast<c10::TupleType>(); tuple && tuple->schema())
        fields = array(tuple->schema()->arguments(),
                       [](const c10::Argument &field) { return quote(field.name()); });
      if (const auto owner = type->cast<c10::ClassType>()) {
        std::vector<Json> names;
        for (std::size_t slot = 0; slot < owner->numAttributes(); ++slot)
          names.push_back(owner->getAttributeName(slot));
        fields = array(names, quote);
        methods = array(owner->methods(), [&](jit::Function *each) { return function(*each); });
      }
      return object({{"kind", quote(c10::typeKindToString(type->kind()))},
                     {"name", quote(type->annotation_str())},
                     {"contained", array(type->containedTypes(),
                                         [&](const auto &each) { return this->type(each); })},
                     {"fields", fields},
                     {"methods", methods}});
    });
  }

  Json tensor(const at::Tensor &tensor) {
    return tensors_.position(tensor.unsafeGetTensorImpl(), [&] {
      Json elements;
      if (tensor.numel() <= (tensor.requires_grad() ? 1 : kMostElementsWritten) &&
          tensor.is_cpu() && !tensor.is_complex() && !tensor.is_quantized() &&
          tensor.layout() == c10::kStrided) {
        const at::Tensor plain = tensor.detach().to(c10::kDouble).contiguous();
        elements = array(c10::ArrayRef<double>(plain.data_ptr<double>(), plain.numel()), real);
      }
      return object({{"dtype", real(static_cast<int>(tensor.scalar_type()))},
                     {"sizes", array(tensor.sizes(), real)},
                     {"requires_grad", flag(tensor.requires_grad())},
                     {"elements", elements}});
    });
  }

  Json instance(const c10::ivalue::Object &instance) {
    return objects_.position(&instance, [&] {
      const c10::ClassTypePtr owner = instance.type();
      std::vector<Json> slots;
      for (std::size_t slot = 0; slot < owner->numAttributes(); ++slot) {
        const char *role = owner->is_module() && owner->is_parameter(slot) ? "parameter"
                           : owner->is_module() && owner->is_buffer(slot)  ? "buffer"
                                                                           : "attribute";
        slots.push_back(
            object({{"role", quote(role)}, {"value", constant(instance.getSlot(slot))}}));
      }
      return object({{"type", type(owner)},
                     {"module", flag(owner->is_module())},
                     {"slots", array(slots, [](const Json &slot) { return slot; })}});
    });
  }

  Json constant(const c10::IValue &value) {
    const auto each = [&](const c10::IValue &item) { return constant(item); };
    const auto tagged = [](const char *kind, const char *field, const Json &content) {
      return object({{"kind", quote(kind)}, {field, content}});
    };
    if (value.isNone() || (value.isTensor() && !value.toTensor().defined()))
      return tagged("none", "", "");
    if (value.isBool() || value.isInt())
      return tagged("number", "number",
                    std::to_string(value.isInt() ? value.toInt() : value.toBool()));
    if (value.isDouble())
      return tagged("number", "number", real(value.toDouble()));
    if (value.isString())
      return tagged("text", "text", quote(value.toStringRef()));
    if (value.isEnum())
      return tagged("enumerator", "items",
                    "[" + constant(value.toEnumHolder()->name()) + "," +
                        constant(value.toEnumHolder()->value()) + "]");
    if (value.isTensor())
      return tagged("tensor", "index", tensor(value.toTensor()));
    if (value.isObject())
      return tagged("object", "index", instance(value.toObjectRef()));
    if (value.isList())
      return tagged("list", "items", array(value.toListRef(), each));
    if (value.isTuple())
      return tagged("tuple", "items", array(value.toTupleRef().elements(), each));
    if (value.isGenericDict())
      return tagged("dict", "items", array(value.toGenericDict(), [&](const auto &entry) {
                      const Json key = constant(entry.key());
                      return key + "," + constant(entry.value());
                    }));
    return tagged("other", "text", quote(value.tagKind()));
  }

  Json argument(const c10::Argument &argument) {
    const c10::AliasInfo *alias = argument.alias_info();
    return object(
        {{"name", quote(argument.name())},
         {"aliased", alias != nullptr ? "true" : ""},
         {"written", alias != nullptr && alias->isWrite() ? "true" : ""},
         {"default", argument.default_value() ? constant(*argument.default_value()) : ""}});
  }

  Json arguments(const c10::FunctionSchema &schema) {
    return array(schema.arguments(), [&](const auto &each) { return argument(each); });
  }

  /// A loaded node points into generated code, which in turn remembers the user's line.
  static std::optional<jit::SourceRange> original(const jit::Node &node) {
    auto range = node.sourceRange().findSourceRangeThatGenerated();
    const bool usable = range && range->source() && range->source()->filename() &&
                        range->start() < range->source()->size();
    return usable ? range : std::nullopt;
  }

  /// No node stands for a `return` or a decorator, so look for the last one in the function's text.
  static std::optional<jit::SourceRange> findLine(const jit::Graph &graph,
                                                  std::initializer_list<const char *> starts) {
    for (const jit::Node *node : graph.nodes().reverse())
      if (auto range = original(*node)) {
        const std::string text = range->source()->text_str().str();
        for (const char *start : starts)
          if (const std::size_t found = text.rfind(start); found != std::string::npos)
            return jit::SourceRange(range->source(), found, text.size());
        break;
      }
    return std::nullopt;
  }

  Json site(const std::optional<jit::SourceRange> &range) {
    if (!range)
      return "";
    jit::Source &source = *range->source();
    const std::size_t line = source.lineno_for_offset(range->start());
    const std::size_t column = range->start() - source.offset_for_line(line);
    const std::string text = source.get_line(line).str();
    // The tracer stores a whole Python stack where the compiler stores source.
    const bool traced = range->start() == 0 && text.find("): ") != std::string::npos &&
                        range->end() == source.size();
    Json row =
        object({{"file", quote(*source.filename())},
                {"line", real(source.lineno_to_source_lineno(line))},
                {"column", real(column + 1)},
                {"length", real(range->end() - range->start())},
                {traced ? "traceback" : "text", quote(traced ? source.text_str().str() : text)}});
    return sites_.position(row, [&] { return row; });
  }

  Json values(c10::ArrayRef<const jit::Value *> values, Registers &registers) {
    return array(values, [&](const jit::Value *value) {
      const auto [entry, added] = registers.numbers.emplace(value, registers.types.size());
      if (added)
        registers.types.push_back(type(value->type()));
      return std::to_string(entry->second);
    });
  }

  Json node(const jit::Node &node, Registers &registers) {
    Json name, value, callee, schema, tested;
    if (node.kind() == c10::prim::isinstance)
      tested = array(node.tys(c10::attr::types), [&](const auto &each) { return type(each); });
    if (node.hasAttributeS("name") && node.kindOfS("name") == jit::AttributeKind::s)
      name = quote(node.s(c10::attr::name));
    if (node.kind() == c10::prim::Constant) {
      if (const auto named = node.output()->type()->cast<c10::FunctionType>())
        callee = function(*named->function());
      else if (const auto known = jit::toIValue(node.output()))
        value = constant(*known);
    } else if (node.hasAttribute(c10::attr::Subgraph)) {
      const jit::Graph &graph = *node.g(c10::attr::Subgraph);
      callee = functions_.position(&graph, [&] { return body("fork", graph, ""); });
    } else if (const c10::FunctionSchema *found = node.maybeSchema()) {
      schema = schemas_.position(found, [&] {
        return object({{"overload", quote(found->overload_name())},
                       {"arguments", arguments(*found)},
                       {"returns", array(found->returns(),
                                         [&](const auto &each) { return argument(each); })}});
      });
    }
    return object(
        {{"kind", quote(node.kind().toQualString())},
         {"inputs", values(node.inputs(), registers)},
         {"blocks",
          array(node.blocks(), [&](const jit::Block *each) { return block(*each, registers); })},
         {"outputs", values(node.outputs(), registers)},
         {"name", name},
         {"value", value},
         {"function", callee},
         {"schema", schema},
         {"types", tested},
         {"site", site(original(node))}});
  }

  Json block(const jit::Block &block, Registers &registers) {
    return object({{"inputs", values(block.inputs(), registers)},
                   {"nodes", array(block.nodes(),
                                   [&](const jit::Node *each) { return node(*each, registers); })},
                   {"outputs", values(block.outputs(), registers)}});
  }

  Json body(const std::string &name, const jit::Graph &graph, const Json &arguments) {
    Registers registers;
    const Json code = block(*graph.block(), registers);
    return object({{"name", quote(name)},
                   {"arguments", arguments},
                   {"types", array(registers.types, [](const Json &each) { return each; })},
                   {"returns_at", site(findLine(graph, {"return "}))},
                   {"no_grad_at",
                    site(findLine(graph, {"@torch.no_grad", "@no_grad", "@torch.inference_mode"}))},
                   {"body", code}});
  }

  Json function(jit::Function &function) {
    return functions_.position(&function, [&] {
      if (!function.isGraphFunction())
        return object({{"name", quote(function.name())}, {"native", "true"}});
      function.ensure_defined();
      return body(function.name(), *jit::toGraphFunction(function).graph(),
                  arguments(function.getSchema()));
    });
  }

  Table<std::string> types_, sites_;
  Table<const void *> tensors_, objects_, schemas_, functions_;
};

/// libtorch's soname has no version, and a reader built on another release misreads silently.
bool loadedTorchMatches() {
#ifdef TORCH_ABI_VERSION
  if (void *symbol = dlsym(RTLD_DEFAULT, "aoti_torch_abi_version"))
    return reinterpret_cast<std::uint64_t (*)()>(symbol)() == TORCH_ABI_VERSION;
#endif
  return true;
}

/// The libraries that define custom operators link to Python, so they cannot be loaded here.
void declareOperators(const char *path) {
  std::ifstream schemas(path);
  const jit::Operation refuse([](jit::Stack &) { throw std::logic_error("a stub was called"); });
  for (std::string schema; std::getline(schemas, schema);)
    jit::registerOperator(jit::Operator(schema, refuse, c10::AliasAnalysisKind::FROM_SCHEMA));
}

} // namespace

int main(int count, char **arguments) {
  if (count < 3) {
    std::fputs("usage: reader ARCHIVE OUTPUT [SCHEMAS...]\n", stderr);
    return kCannotLoad;
  }
  if (!loadedTorchMatches()) {
    std::fputs("the libtorch that was loaded is not " TORCH_VERSION "; check LD_LIBRARY_PATH\n",
               stderr);
    return kWrongTorch;
  }
  try {
    for (int index = 3; index < count; ++index)
      declareOperators(arguments[index]);
    const jit::Module module = jit::load(arguments[1], c10::Device(c10::kCPU));
    std::ofstream output(arguments[2]);
    if (output << Writer().archive(module) << std::endl)
      return 0;
    std::fprintf(stderr, "cannot write %s\n", arguments[2]);
  } catch (const c10::Error &error) {
    std::fprintf(stderr, "%s\n", error.what_without_backtrace());
  } catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
  }
  return kCannotLoad;
}
