#include "verify/account.h"

#include <nlohmann/json.hpp>

namespace ddplint::verify {

NLOHMANN_JSON_SERIALIZE_ENUM(Account::End, {{Account::End::stopped, "stopped"},
                                            {Account::End::finished, "finished"},
                                            {Account::End::mismatch, "mismatch"},
                                            {Account::End::abandoned, "abandoned"},
                                            {Account::End::deadlock, "deadlock"},
                                            {Account::End::idle, "idle"},
                                            {Account::End::timeout, "timeout"}})

namespace {

using Json = nlohmann::json;

const Json *member(const Json &json, const char *key) {
  const auto found = json.find(key);
  return found == json.end() || found->is_null() ? nullptr : &*found;
}

Places placesOf(const Json &json) {
  Places places;
  for (const Json &place : json.at("places"))
    places.push_back({.file = place.at("file"),
                      .line = place.at("line"),
                      .text = place.at("text"),
                      .library = place.at("library")});
  return places;
}

std::vector<RankAccount> ranksOf(const Json &list) {
  std::vector<RankAccount> ranks;
  for (const Json &json : list) {
    RankAccount rank{.step = json.at("step"),
                     .steps_run = json.at("steps_run"),
                     .ended_step = json.at("ended_step"),
                     .finished = json.contains("finished"),
                     .unused = json.at("unused"),
                     .batches = json.at("batches")};
    if (const Json *finished = member(json, "finished"))
      rank.missed_steers = finished->at("missed_steers");
    if (const Json *open = member(json, "collective"))
      rank.collective = {open->at("operation"),
                         open->at("payload"),
                         open->at("purpose"),
                         open->at("step"),
                         placesOf(*open),
                         open->at("at_forward"),
                         open->value("carried", Names())};
    if (const Json *raised = member(json, "raised"))
      rank.raised = {raised->at("message"), raised->at("origin"), placesOf(*raised)};
    if (const Json *died = member(json, "died"))
      rank.died = {died->at("signal"), died->at("status"), died->at("output")};
    if (const Json *stack = member(json, "stack"))
      rank.stack = placesOf(*stack);
    ranks.push_back(std::move(rank));
  }
  return ranks;
}

} // namespace

Account parseAccount(std::string_view text) {
  const Json json = Json::parse(text);
  Account account{.end = json.at("end"),
                  .backend = json.at("backend"),
                  .shares_gpu = json.at("shares_gpu"),
                  .ranks = ranksOf(json.at("ranks")),
                  .parting = ranksOf(json.at("parting"))};
  for (const Json &audit : json.at("audits"))
    account.audits.push_back({audit.at("step"), audit.at("losses_differ"), audit.at("differs"),
                              audit.at("unused_somewhere"), audit.at("unused_everywhere")});
  if (const Json *mixing = member(json, "mixing"))
    account.mixing = {mixing->at("step"), mixing->at("operation"), mixing->at("parameters"),
                      placesOf(*mixing)};
  for (const Json &state : json.at("states"))
    account.states.push_back({state.at("step"), state.at("weights"), state.at("others")});
  const Json &first = json.at("ranks").at(0);
  if (const Json *device = member(first, "device"))
    account.gpu = device->at("name");
  if (const Json *joined = member(first, "joined"))
    account.ranks_per_node = joined->at("ranks_per_node");
  if (const Json *timed = member(first, "timed")) {
    timed->at("default").get_to(account.seconds_default);
    timed->at("find_unused_parameters").get_to(account.seconds_find_unused);
  }
  return account;
}

} // namespace ddplint::verify
