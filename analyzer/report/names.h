// Short forms of long lists of parameters.
#pragma once

#include "report/report.h"

namespace ddplint {

/// Such as `blocks.{20..23}.*`. A `*` stands for every parameter of `all` under that prefix.
std::vector<std::string> groupNames(const std::vector<ReportedParameter> &chosen,
                                    const std::vector<ReportedParameter> &all);

/// Such as `2, 4-51`; empty if DDP knows none of them.
std::string groupIndices(const std::vector<ReportedParameter> &chosen);

} // namespace ddplint
