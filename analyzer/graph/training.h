// What a script's natural run trains on, and how it weighs it. The reducer needs none of this.
// A digest is a number that is equal where the values are. 0 stands for one that is not known.
#pragma once

#include "graph/id.h"

#include <string>
#include <vector>

namespace ddplint {

/// A list of samples, which are told apart by their indices or by their values.
struct Tally {
  std::int64_t given = 0;
  std::int64_t distinct = 0;
  bool is_whole = false; ///< The list goes to the end of the epoch.
};

/// One pass of one rank over a loader.
struct Epoch {
  std::vector<std::int64_t> order; ///< A few of its samples, from the same positions in each pass.
  bool is_shuffled = false;        ///< Random numbers were drawn to put them in order.
  Id announced_at = kNone; ///< The stack that called the sampler's `set_epoch` since the last pass.
};

/// What one rank gets from a loader. All but `epochs` is about its first pass.
struct RankShare {
  Id rank = 0;
  std::int64_t dataset_size = kNone; ///< Of the dataset behind any `Subset`.
  std::int64_t content = 0;          ///< A digest of two of that dataset's samples.
  std::int64_t offered = 0;          ///< How many of them the sampler has to choose from.
  std::int64_t batches = kNone;
  std::int64_t batch_size = 0;
  Tally indices;
  Tally rows;
  std::vector<int> fed; ///< The positions of the first batches that a wrapper got unchanged.
  std::vector<Epoch> epochs;
};

/// What the first passes of two ranks have in common.
struct Overlap {
  enum class Basis : std::uint8_t { indices, rows };
  Id first = 0;
  Id second = 0;
  Basis basis = Basis::indices;
  std::int64_t shared = 0;
  std::int64_t in_sequence = 0; ///< Shared samples that the same sample follows on both ranks.
};

/// A DataLoader whose batches led to a backward.
struct Loader {
  /// What its innermost sampler is.
  enum class Sampler : std::uint8_t {
    other,
    distributed, ///< A `DistributedSampler`.
    draws,       ///< One of torch's that was asked for a number of random draws.
    stream,      ///< It has none: the dataset is iterable.
  };
  Sampler sampler = Sampler::other;
  Id stack = kNone;
  Id rebuilt_at = kNone; ///< The stack at which a framework made a loader of its own from it.
  Id sampler_at = kNone; ///< The stack that made the sampler, or its or the stream's `__iter__`.
  Id loop_at = kNone;
  Id shuffled_at = kNone;    ///< The stack of the last shuffle before the loader was made.
  bool is_shortened = false; ///< The passes are those of shortened epochs.
  std::int64_t offered = 0;  ///< Different indices, over the ranks that were run.
  std::int64_t covered = 0;  ///< Those of them that the first passes give.
  std::vector<RankShare> shares;
  std::vector<Overlap> overlaps;
};

/// A number by which a part of the loss is divided.
struct Divisor {
  enum class Kind : std::uint8_t {
    size,  ///< It follows from the shape of the batch.
    count, ///< It follows from the values, as with a mask or an ignored label.
  };
  Kind kind = Kind::size;
  std::int64_t value = 0;
  double weight = 0; ///< In the loss, of one item of that part.
  Id stack = kNone;
};

/// An all_gather of a tensor that has a gradient, whose result went into the loss.
struct Gather {
  /// How gradient gets from the result back to the tensor.
  enum class Route : std::uint8_t {
    none,
    own_part, ///< Only that of the rank's own part of the result does.
    summed,   ///< The backward has a collective.
    by_hand,  ///< The job made the result a leaf, to take its gradient.
    in_place, ///< It is no gather, but a loss that an all-reduce summed. `gain` is its weight.
  };
  Route route = Route::none;
  Id stack = kNone;
  Id compared_at = kNone; ///< The stack that sets each of its rows against each of another tensor.
  Id detached_at = kNone; ///< The stack that detached the tensor first.
  bool starves = false;   ///< A parameter behind the tensor gets no gradient from this backward.
  double loss = 0;        ///< The value of the parts of the loss that read the result.
  bool is_mean = false;   ///< Those parts are means, and are only added and scaled.
  double multiplier = 1;  ///< The product of the plain numbers above 1 that multiply them.
  Id multiplied_at = kNone;
  double gain = 1;          ///< The factor that its own backward applies.
  bool is_rescaled = false; ///< Something else in the step is multiplied by the number of ranks.
};

/// One of a rank's first backwards.
struct Backward {
  Id stack = kNone;        ///< Of the forward that led to it, if that was a wrapper's.
  std::int64_t inputs = 0; ///< A digest of the tensors that its forwards were given.
  std::int64_t loss = 0;   ///< A digest.
  bool is_noise = false;   ///< An input was drawn at random, and is no sample.
  Id drawn_at = kNone;     ///< The stack of the step's first draw.
  Id shuffled_at = kNone;  ///< The stack of a shuffle since the last backward.
  Id loop_at = kNone;      ///< The header of the loop around the forward.
  std::vector<Divisor> divisors;
  std::vector<Gather> gathers;
};

/// A learning-rate scheduler that has an end. All numbers count calls of its `step`.
struct Schedule {
  Id stack = kNone;
  Id stepped_at = kNone;
  std::int64_t length = 0;
  /// Where it stood at the end of each of the first steps of the run.
  std::vector<std::int64_t> positions;
  std::int64_t last_position = 0;
};

struct Training {
  std::vector<Loader> loaders;
  std::vector<std::vector<Backward>> backwards; ///< By rank.
  std::vector<Schedule> schedules;
  std::vector<std::string> optimizers; ///< The names of their classes.
  Id seeded_at = kNone;                ///< The stack that last seeded a generator.
  std::int64_t steps = kNone;          ///< In the whole run, as far as its loops tell.
  bool ran_to_end = false;             ///< `steps` were counted, and are no estimate.
};

} // namespace ddplint
