// Finds where the ranks stop holding one model.
//
// A weight or a buffer parts in a step if two ranks hold a value in common during it, and end it
// with different ones. That is meant, and so is left out, in two cases:
// - The ranks later hold a value in common again. The same line is then excused in every run,
//   since an alternative is not followed far enough to show the job's next broadcast.
// - It is a buffer that every step fills anew, as with noise, and so carries nothing over.
// One parting brings on others, so only the first on each path is kept.
#pragma once

#include "replicas/parting.h"

namespace ddplint {

/// Those that need no steering come first.
std::vector<Parting> findPartings(const Graph &graph);

} // namespace ddplint
