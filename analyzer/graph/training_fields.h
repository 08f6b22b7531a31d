// The fields of the types in training.h, as fields.h lists those of graph.h.
#pragma once

#include "graph/fields.h"

namespace ddplint {

inline std::vector<std::string> spellings(Overlap::Basis) { return {"indices", "rows"}; }
inline std::vector<std::string> spellings(Loader::Sampler) {
  return {"other", "distributed", "draws", "stream"};
}
inline std::vector<std::string> spellings(Divisor::Kind) { return {"size", "count"}; }
inline std::vector<std::string> spellings(Gather::Route) {
  return {"none", "own_part", "summed", "by_hand", "in_place"};
}

// clang-format off
void fields(Is<Tally> auto &x, auto &&f) {
  f({"given"}, x.given); f({"distinct"}, x.distinct); f({"is_whole"}, x.is_whole);
}
void fields(Is<Epoch> auto &x, auto &&f) {
  f({"order"}, x.order); f({"is_shuffled"}, x.is_shuffled);
  f(stackField("announced_at"), x.announced_at);
}
void fields(Is<RankShare> auto &x, auto &&f) {
  f({"rank", Table::rank}, x.rank); f({"dataset_size"}, x.dataset_size); f({"content"}, x.content);
  f({"offered"}, x.offered); f({"batches"}, x.batches); f({"batch_size"}, x.batch_size);
  f({"indices"}, x.indices); f({"rows"}, x.rows); f({"fed"}, x.fed); f({"epochs"}, x.epochs);
}
void fields(Is<Overlap> auto &x, auto &&f) {
  f({"first", Table::rank}, x.first); f({"second", Table::rank}, x.second); f({"basis"}, x.basis);
  f({"shared"}, x.shared); f({"in_sequence"}, x.in_sequence);
}
void fields(Is<Loader> auto &x, auto &&f) {
  f({"sampler"}, x.sampler); f(stackField("stack"), x.stack);
  f(stackField("rebuilt_at"), x.rebuilt_at); f(stackField("sampler_at"), x.sampler_at);
  f(stackField("loop_at"), x.loop_at); f({"is_shortened"}, x.is_shortened);
  f({"offered"}, x.offered); f({"covered"}, x.covered); f({"shares"}, x.shares);
  f({"overlaps"}, x.overlaps); f(stackField("shuffled_at"), x.shuffled_at);
}
void fields(Is<Divisor> auto &x, auto &&f) {
  f({"kind"}, x.kind); f({"value"}, x.value); f({"weight"}, x.weight); f(stackField("stack"), x.stack);
}
void fields(Is<Gather> auto &x, auto &&f) {
  f({"route"}, x.route); f(stackField("stack"), x.stack); f(stackField("compared_at"), x.compared_at);
  f(stackField("detached_at"), x.detached_at); f({"starves"}, x.starves); f({"loss"}, x.loss);
  f({"is_mean"}, x.is_mean); f({"multiplier"}, x.multiplier);
  f(stackField("multiplied_at"), x.multiplied_at); f({"gain"}, x.gain);
  f({"is_rescaled"}, x.is_rescaled);
}
void fields(Is<Backward> auto &x, auto &&f) {
  f(stackField("stack"), x.stack); f({"inputs"}, x.inputs); f({"loss"}, x.loss);
  f({"is_noise"}, x.is_noise); f(stackField("drawn_at"), x.drawn_at);
  f(stackField("shuffled_at"), x.shuffled_at); f(stackField("loop_at"), x.loop_at);
  f({"divisors"}, x.divisors); f({"gathers"}, x.gathers);
}
void fields(Is<Schedule> auto &x, auto &&f) {
  f(stackField("stack"), x.stack); f(stackField("stepped_at"), x.stepped_at); f({"length"}, x.length);
  f({"positions"}, x.positions); f({"last_position"}, x.last_position);
}
void fields(Is<Training> auto &x, auto &&f) {
  f({"loaders"}, x.loaders); f({"backwards"}, x.backwards); f({"schedules"}, x.schedules);
  f({"optimizers"}, x.optimizers); f(stackField("seeded_at"), x.seeded_at); f({"steps"}, x.steps);
  f({"ran_to_end"}, x.ran_to_end);
}
// clang-format on

} // namespace ddplint
