#include "replicas/partings.h"

#include "replicas/course.h"
#include "replicas/paths.h"

#include <llvm/ADT/STLExtras.h>

#include <set>

namespace ddplint {
namespace {

using Cause = Parting::Cause;
using Kind = Piece::Kind;
using Moment = Held::Moment;

/// A trail, sorted by piece.
struct Pass {
  const Trail *trail = nullptr;
  std::map<Id, Course> courses;
};

struct Candidate {
  Parting parting;
  const Pass *pass = nullptr;
  std::ptrdiff_t time = -1; ///< Within the step; -1 for what was so as it began.
};

Id stackOf(const Held *held) { return held == nullptr ? kNone : held->stack; }

class Finder {
public:
  explicit Finder(const Graph &graph) : graph_(graph), paths_(graph) {
    for (const Trail &trail : graph.replicas.trails)
      passes_.push_back({&trail, Course::allIn(trail)});
    for (const Pass &pass : passes_)
      for (const Id piece : llvm::make_first_range(pass.courses))
        listings_[piece].push_back(&pass);
  }

  std::vector<Parting> run() {
    std::vector<Candidate> found;
    std::vector<Candidate> overwrites;
    std::vector<Candidate> omens; // Of a parting that lies beyond the steps that were run.
    for (const auto &[piece, passes] : listings_) {
      const Kind kind = kindOf(piece);
      if (graph_.replicas.pieces[piece].is_broadcast)
        findOverwrite(piece, overwrites);
      else if (kind == Kind::weight || (kind == Kind::buffer && !isScratch(piece)))
        followTensor(piece, found);
      else if (kind == Kind::loss_scale || kind == Kind::scale_timer)
        followScale(piece, kind == Kind::loss_scale ? found : omens);
      else if (kind == Kind::metric)
        followMetric(piece, omens);
    }
    std::vector<Parting> partings = firstOnEachPath(found);
    if (partings.empty())
      partings = firstOnEachPath(omens);
    llvm::append_range(partings, firstOnEachPath(overwrites));
    std::stable_partition(partings.begin(), partings.end(),
                          [&](const Parting &each) { return !paths_.isContrived(each.witness); });
    return withoutRepeats(std::move(partings));
  }

private:
  Kind kindOf(Id piece) const { return graph_.replicas.pieces[piece].kind; }
  const Step &stepOf(const Pass &pass) const { return graph_.steps[pass.trail->steps.front()]; }

  bool isScratch(Id piece) {
    std::set<Id> just_replaced; // States.
    for (const Pass *pass : listings_[piece])
      if (pass->courses.at(piece).rankWith(Moment::replaced)) {
        if (just_replaced.contains(stepOf(*pass).before))
          return true;
        just_replaced.insert(stepOf(*pass).after);
      }
    return false;
  }

  void followTensor(Id piece, std::vector<Candidate> &found) {
    std::vector<Candidate> own;
    std::set<const Frame *> excused;
    for (const Pass *pass : listings_[piece])
      if (const std::optional<Candidate> candidate = partingIn(*pass, piece)) {
        const Frame *line = lineOf(candidate->parting);
        if (!excused.contains(line) && isMendedAfter(*candidate, piece))
          excused.insert(line);
        own.push_back(*candidate);
      }
    for (const Candidate &candidate : own)
      if (!excused.contains(lineOf(candidate.parting)))
        found.push_back(candidate);
  }

  const Frame *lineOf(const Parting &parting) const {
    return siteOf(graph_, parting.update != kNone ? parting.update : parting.stack);
  }

  /// Loading a checkpoint when training is over does not mend the training.
  bool isMendedAfter(const Candidate &candidate, Id piece) {
    const Pass &parted = *candidate.pass;
    return llvm::any_of(listings_[piece], [&](const Pass *later) {
      const Course &course = later->courses.at(piece);
      // Ranks that update unequally often, as in local SGD, end their steps in different places.
      const bool may_straddle = candidate.parting.cause == Cause::skip &&
                                stepOf(*later).number == stepOf(parted).number + 1;
      return later > &parted &&
             (course.meets() || (may_straddle && course.meetsSince(parted.courses.at(piece)))) &&
             (!stepOf(*later).closing || course.rankWith(Moment::received)) &&
             paths_.leadsTo(*parted.trail, *later->trail);
    });
  }

  std::optional<Candidate> partingIn(const Pass &pass, Id piece) {
    const Course &course = pass.courses.at(piece);
    const auto apart = course.ranksApart();
    if (!apart)
      return std::nullopt;
    Parting parting{.pieces = {piece}, .rank = apart->first, .other = apart->second};
    std::array next = course.firstApart(parting.rank, parting.other);
    if (next[0] == nullptr && next[1] == nullptr)
      return unequalStart(pass, parting);
    const auto suspicion = [](const Held *held) {
      return isWrite(held) ? 3 : held == nullptr ? 0 : held->moment == Moment::updated ? 2 : 1;
    };
    if (suspicion(next[1]) > suspicion(next[0])) {
      std::swap(parting.rank, parting.other);
      std::swap(next[0], next[1]);
    }
    const std::ptrdiff_t time = next[0] - pass.trail->values[parting.rank].data();
    if (next[0]->moment == Moment::updated) {
      parting.update = next[0]->stack;
      blameUpdate(pass, course, parting);
    } else if (isWrite(next[0])) {
      parting.stack = next[0]->stack;
      parting.other_stack = isWrite(next[1]) ? next[1]->stack : kNone;
    } else if (stepOf(pass).skipped > 0) {
      return std::nullopt; // No line of the job's changed it, so the jump did.
    }
    return Candidate{parting, &pass, time};
  }

  std::optional<Candidate> unequalStart(const Pass &pass, Parting parting) {
    const Id piece = parting.pieces.front();
    // What one step makes and the next has dropped, like a loss with weights, is no state.
    const bool lasts = llvm::any_of(listings_[piece], [&](const Pass *later) {
      return stepOf(*later).number > stepOf(pass).number && later->courses.at(piece).ranksApart();
    });
    if (listings_[piece].front() != &pass || !lasts)
      return std::nullopt;
    parting.cause = Cause::start;
    parting.stack = stackOf(pass.courses.at(piece).on(parting.rank).front());
    parting.other_stack = stackOf(pass.courses.at(piece).on(parting.other).front());
    return Candidate{parting, &pass};
  }

  void blameUpdate(const Pass &pass, const Course &course, Parting &parting) const {
    const auto updates = [&](int rank) {
      return llvm::count_if(course.on(rank),
                            [](const Held *held) { return held->moment == Moment::updated; });
    };
    if (updates(parting.rank) != updates(parting.other)) {
      if (updates(parting.rank) > updates(parting.other))
        std::swap(parting.rank, parting.other);
      parting.cause = Cause::skip;
      return;
    }
    parting.cause = Cause::update;
    for (const auto &[kind, cause] :
         {std::pair(Kind::settings, Cause::settings), std::pair(Kind::moments, Cause::moments),
          std::pair(Kind::gradients, Cause::gradients)})
      for (const auto &[piece, input] : pass.courses) {
        // An optimizer that only one of them has trains some other model.
        const bool both_hold = !input.on(parting.rank).empty() && !input.on(parting.other).empty();
        if (kindOf(piece) != kind || (!both_hold && kind != Kind::gradients))
          continue;
        if (const auto unlike = input.firstUnlike(parting.rank, parting.other)) {
          parting.cause = cause;
          parting.input = piece;
          parting.stack = stackOf((*unlike)[0]);
          parting.other_stack = stackOf((*unlike)[1]);
          if (parting.stack == kNone) {
            std::swap(parting.rank, parting.other);
            std::swap(parting.stack, parting.other_stack);
          }
          return;
        }
      }
  }

  /// Once is an initialization from the first batch, which the broadcast is there to spread.
  void findOverwrite(Id piece, std::vector<Candidate> &found) {
    const Pass *first = nullptr;
    for (const Pass *pass : listings_[piece]) {
      const Course &course = pass->courses.at(piece);
      const std::optional<int> rank = course.rankWith(Moment::discarded);
      if (rank && first != nullptr && paths_.leadsTo(*first->trail, *pass->trail)) {
        const std::vector<Id> members = membersOf(graph_, graph_.replicas.pieces[piece].group);
        found.push_back({{.cause = Cause::overwrite,
                          .pieces = {piece},
                          .rank = *rank,
                          .other = members.empty() ? 0 : members.front(),
                          .stack = course.first(*rank, Moment::discarded)->stack},
                         first});
        return;
      }
      if (rank && first == nullptr)
        first = pass;
    }
  }

  /// Gradients of different scales are averaged, and no later agreement makes up for that.
  void followScale(Id piece, std::vector<Candidate> &found) {
    const bool is_timer = kindOf(piece) == Kind::scale_timer;
    for (const Pass *pass : listings_[piece]) {
      const Course &course = pass->courses.at(piece);
      const auto apart = course.ranksApart();
      // Timers matter only where the real run is longer than the one that was followed. A jump
      // moves a timer only on the ranks where it was running.
      if (!apart || (is_timer && stepOf(*pass).epoch < 0) ||
          paths_.hasJump(paths_.to(*pass->trail)))
        continue;
      found.push_back({{.cause = Cause::loss_scale,
                        .pieces = {piece},
                        .rank = apart->first,
                        .other = apart->second,
                        .stack = course.first(apart->first, Moment::end)->stack,
                        .other_stack = course.first(apart->second, Moment::end)->stack,
                        .is_certain = !is_timer},
                       pass});
    }
  }

  /// A job that sets the rate itself after the scheduler has done so may be broadcasting it.
  void followMetric(Id piece, std::vector<Candidate> &found) {
    for (const Pass *pass : listings_[piece]) {
      const Course &course = pass->courses.at(piece);
      auto apart = course.ranksApart();
      if (!apart || course.rankWith(Moment::replaced))
        continue;
      if (course.first(apart->first, Moment::end)->stack == kNone)
        std::swap(apart->first, apart->second);
      found.push_back({{.cause = Cause::metric,
                        .pieces = {piece},
                        .rank = apart->first,
                        .other = apart->second,
                        .stack = course.first(apart->first, Moment::end)->stack,
                        .other_stack = course.first(apart->second, Moment::end)->stack,
                        .is_certain = false},
                       pass});
    }
  }

  bool areOneFault(const Parting &first, const Parting &second) const {
    const auto line = [&](const Parting &each) {
      return siteOf(graph_, each.stack != kNone ? each.stack : each.update);
    };
    return first.cause == second.cause &&
           (first.cause == Cause::start || line(first) == line(second));
  }

  std::vector<Parting> firstOnEachPath(std::vector<Candidate> &candidates) const {
    llvm::stable_sort(candidates, [](const Candidate &a, const Candidate &b) {
      return std::tie(a.pass, a.time) < std::tie(b.pass, b.time);
    });
    std::vector<Candidate> kept;
    for (Candidate &candidate : candidates) {
      const auto earlier = llvm::find_if(kept, [&](const Candidate &each) {
        return paths_.leadsTo(*each.pass->trail, *candidate.pass->trail);
      });
      Parting &parting = candidate.parting;
      if (earlier == kept.end()) {
        parting.witness = paths_.to(*candidate.pass->trail);
        parting.is_certain &= !paths_.isContrived(parting.witness) && !needsData(parting);
        kept.push_back(candidate);
      } else if (earlier->pass == candidate.pass && areOneFault(earlier->parting, parting)) {
        earlier->parting.pieces.push_back(parting.pieces.front());
      }
    }
    std::vector<Parting> partings;
    for (Candidate &candidate : kept)
      if (paths_.isPossible(candidate.parting.witness))
        partings.push_back(std::move(candidate.parting));
    return partings;
  }

  /// Whether its step tests a rank's data, or has a scheduler look at them.
  bool needsData(const Parting &parting) const {
    for (const Id step : parting.witness.back())
      for (const Choice &choice : graph_.steps[step].choices)
        if (choice.source == Choice::Source::data &&
            (!choice.subject.empty() || choice.evidence == Choice::Evidence::invented ||
             parting.cause == Cause::settings))
          return true;
    return false;
  }

  std::vector<Parting> withoutRepeats(std::vector<Parting> partings) const {
    std::vector<Parting> distinct;
    for (Parting &parting : partings)
      if (llvm::none_of(distinct, [&](const Parting &each) { return areOneFault(each, parting); }))
        distinct.push_back(std::move(parting));
    return distinct;
  }

  const Graph &graph_;
  Paths paths_;
  std::vector<Pass> passes_;
  std::map<Id, std::vector<const Pass *>> listings_; ///< By piece, the passes that list it.
};

} // namespace

std::vector<Parting> findPartings(const Graph &graph) { return Finder(graph).run(); }

} // namespace ddplint
