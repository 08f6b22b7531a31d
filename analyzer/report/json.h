// The JSON report as a value, for commands that add to it.
#pragma once

#include "report/report.h"

#include <nlohmann/json_fwd.hpp>

#include <iosfwd>

namespace ddplint {

nlohmann::ordered_json reportJson(const std::vector<TargetReport> &reports);
nlohmann::ordered_json noteJson(const Note &note);
void printJson(std::ostream &out, const nlohmann::ordered_json &json);

} // namespace ddplint
