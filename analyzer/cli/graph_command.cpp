#include "cli/graph_command.h"

#include "cli/targets.h"
#include "judge/judge.h"
#include "picture/picture.h"
#include "support/error.h"
#include "support/files.h"

#include <iostream>

namespace ddplint {

int runGraph(const ProjectOptions &options, const std::string &output) {
  const bool as_dot = output.ends_with(".dot");
  if (!as_dot && !output.ends_with(".html"))
    throw InputError("-o takes a file that ends in .html or .dot, not " + output);
  const ConfiguredTarget target = openProject(options).targets.front();
  const LoadedTarget loaded = std::move(loadTargets({target.target}, target.options).front());
  if (!loaded.graph)
    throw InputError("cannot draw " + target.target + ": " + loaded.error);
  const TargetReport report = buildReport(target.target, *loaded.graph, target.options.setting());
  const picture::Module tree = picture::buildTree(*loaded.graph, report);
  writeFile(output, as_dot ? picture::drawDot(tree, report) : picture::drawHtml(tree, report));
  std::cout << "wrote " << output << '\n';
  return 0;
}

} // namespace ddplint
