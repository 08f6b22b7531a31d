// Compares and describes the collectives in which ranks wait, whether a log or a dump showed them.
#pragma once

#include "explain/diagnosis.h"

#include <functional>

namespace ddplint::explain {

using Ranks = std::map<int, Progress>;
using Classes = std::map<std::string, std::vector<int>>;

/// Groups ranks by a property. Those for which it is empty are left out.
Classes classify(const Ranks &ranks, const std::function<std::string(const Progress &)> &property);

/// Sends, receives and uneven exchanges differ between ranks by design.
bool isSymmetric(const Progress &progress);

/// Adds a note for each state that a rank is in, and the lines that it names.
void describeRanks(const Ranks &ranks, Diagnosis &diagnosis);

/// If ranks wait in different collectives under one number, says so and returns true.
bool findMismatch(const Ranks &ranks, Diagnosis &diagnosis);

/// Adds the help for a stall, which depends on who ran the collectives.
void advise(const Ranks &ranks, const LogFacts &facts, Diagnosis &diagnosis);

} // namespace ddplint::explain
