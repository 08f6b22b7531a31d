#include "explain/diagnosis.h"
#include "explain/read_log.h"

#include <gtest/gtest.h>

#include <numeric>
#include <sstream>

namespace ddplint::explain {
namespace {

using Numbers = std::vector<int>;
using Names = std::vector<std::string>;

const std::string kList = "Parameter indices which did not receive grad for rank ";
const std::string kNames = "Parameters which did not receive grad for rank ";
const std::string kRemark = " In addition, you can set the environment variable\n";
const std::string kLostPeer =
    "RuntimeError: [gloo/transport/tcp/pair.cc:5] Connection closed by peer\n";

std::string timeoutOf(int rank) {
  return "[Rank " + std::to_string(rank) + "] Watchdog caught collective operation timeout: " +
         "WorkNCCL(SeqNum=714, OpType=ALLREDUCE, NumelIn=64, NumelOut=64, Timeout(ms)=9) ran for "
         "9\n";
}

LogFacts read(const std::string &text) {
  std::istringstream stream(text);
  LogFacts facts;
  readStream(stream, "log", kUnknownRank, facts);
  return facts;
}

std::string kindOf(const std::string &text) {
  const auto diagnosis = diagnose(read(text));
  return diagnosis ? name(diagnosis->symptom) : "nothing";
}

std::string wrapped(const std::string &text, std::size_t width) {
  std::string result;
  std::size_t column = 0;
  for (const char c : text) {
    if (column == width && c != '\n') {
      result += '\n';
      column = 0;
    }
    result += c;
    column = c == '\n' ? 0 : column + 1;
  }
  return result;
}

TEST(ReadLog, MendsAListWrappedAtAnyColumn) {
  Numbers indices(90);
  std::iota(indices.begin(), indices.end(), 4);
  indices.insert(indices.end(), {217, 394, 1020, 1021, 1022});
  std::string text = "[rank12]: " + kList + "12:";
  for (const int index : indices)
    text += " " + std::to_string(index);
  text += "\n[rank12]: " + kRemark;
  for (std::size_t width = 30; width < 200; ++width) {
    const MissingGradients list = read(wrapped(text, width)).missing[12];
    EXPECT_EQ(list.indices, indices) << width;
    EXPECT_FALSE(list.cut_short) << width;
  }
}

TEST(ReadLog, TakesTheEarliestOfARanksPendingCollectives) {
  std::string later = timeoutOf(0);
  later.replace(later.find("714"), 3, "720");
  const LogFacts facts = read(later + timeoutOf(0) + later + timeoutOf(1));
  EXPECT_EQ(facts.progress.at(0).sequence, 714);
  EXPECT_EQ(diagnose(facts).value_or(Diagnosis{.suspects = {0}}).suspects, Numbers{});
}

TEST(ReadLog, NamesTheOtherRankOfAMismatchWithoutItsGarbledFingerprint) {
  const LogFacts facts =
      read("Detected mismatch between collectives on ranks. Rank 2 is running collective: "
           "CollectiveFingerPrint(SequenceNumber=9, OpType=BROADCAST, TensorShape=[4], "
           "TensorDtypes=Float), but Rank 5 is running collective: "
           "CollectiveFingerPrint(SequenceNumber=0OpType=GATHER).\n");
  EXPECT_EQ(diagnose(facts).value_or(Diagnosis{}).notes,
            (Names{"rank 2: in broadcast #9 of shape [4]",
                   "rank 5: in another collective, which only its own log shows"}));
}

TEST(ReadLog, EndsAQuoteWhereAnotherRanksErrorBegins) {
  const LogFacts facts = read("Timed out waiting 9ms for recv operation to completeRuntimeError\n");
  EXPECT_EQ(facts.sightings.at({Symptom::hang, kUnknownRank}).quote,
            "Timed out waiting 9ms for recv operation to complete");
}

TEST(ReadLog, MendsNamesWrappedAtAnyColumn) {
  const std::string text = kNames +
                           "0: encoder.layers.11.mask_token, head.bias, encoder.pooler.scale\n" +
                           kList + "0: 3 8 9\n";
  for (std::size_t width = 30; width < 110; ++width)
    EXPECT_EQ(read(wrapped(text, width)).missing[0].names,
              (Names{"encoder.layers.11.mask_token", "encoder.pooler.scale", "head.bias"}))
        << width;
}

TEST(ReadLog, KeepsInterleavedRanksApartUnderAnyPrefix) {
  for (const auto &[before, after] :
       std::vector<std::pair<std::string, std::string>>{{"[rank", "]: "},
                                                        {"[default", "]:"},
                                                        {" ", ": "},
                                                        {"[1,", "]<stderr>:"},
                                                        {"node-a | 0: [default0]:[rank", "]: "},
                                                        {"2025-01-02T03:04:05.678Z [rank", "]: "},
                                                        {"\x1B[36m(Worker pid=9", ")\x1B[0m "}}) {
    std::string text;
    for (const auto &[rank, line] : std::vector<std::pair<int, std::string>>{
             {0, kList + "0: 1 2\n"}, {1, kList + "1: 5 6\n"}, {0, "3 4\n"}, {1, "7\n"}})
      text.append(before).append(std::to_string(rank)).append(after).append(line);
    LogFacts facts = read(text);
    EXPECT_EQ(facts.missing[0].indices, (Numbers{1, 2, 3, 4})) << before;
    EXPECT_EQ(facts.missing[1].indices, (Numbers{5, 6, 7})) << before;
  }
}

TEST(ReadLog, SeesThroughNoise) {
  for (const std::string &text : std::vector<std::string>{
           kList + "2: 4 5\r\n17\r\n",
           "\x1B[31m" + kList + "\x1B[1;36m2\x1B[0m: \x1B[1;36m4\x1B[0m 5 17\x1B[0m",
           kList + "2: 4 5\n\r 18%|##  | 18/99 [00:01<00:09, 9it/s]\n17\n",
           kList + "2: 4 5 17 18%|##  | 18/99 [00:01<00:09, 9it/s]\n",
           kList + "2: 4 5 17\n2025-01-02 03:04:05 INFO done\n",
           kList + "2: 4 5 17\n20 batches left\n", kList + "2: 4 5 17[rank3]: 18 19\n",
           kList + "2: 4 5 17Traceback (most recent call last):\n",
           "<pre>" + kList + "<span class=\"n\">2</span>:&nbsp;4\u00A05<br>17</pre>",
           "> " + kList + "2: 4 5\n>\n> 17\n",
           "\u2502 " + kList + "2: 4 5 \u2502\n\u2502 17 \u2502\n",
           R"({"log": "loss.\n)" + kList + R"(2: 4 5 17\n In addition"})",
           "Parameter indices which did not receive grad for rank\n2: 4 5 17\n"})
    EXPECT_EQ(read(text).missing[2].indices, (Numbers{4, 5, 17})) << text;
}

TEST(ReadLog, KnowsWhenAListIsCutShort) {
  EXPECT_FALSE(read(kList + "0: 1 2\n" + kRemark).missing[0].cut_short);
  EXPECT_TRUE(read(kList + "0: 1 2 ...\n" + kRemark).missing[0].cut_short);
  EXPECT_TRUE(read(kList + "0: 1 2").missing[0].cut_short);
  EXPECT_EQ(read(kList + "0: 1 2 ... 98 99").missing[0].indices, (Numbers{1, 2, 98, 99}));
  EXPECT_EQ(read(kList + "0: 11 12 1").missing[0].indices, (Numbers{11, 12}));
  EXPECT_EQ(read(kNames + "0: a.bias, encoder.lay").missing[0].names, Names{"a.bias"});
}

TEST(ReadLog, FollowsAnExcerptThatLostItsFirstPrefix) {
  EXPECT_EQ(read(kNames + "0: a.bias,\n[rank0]: b.bias\n").missing[0].names,
            (Names{"a.bias", "b.bias"}));
}

TEST(ReadLog, FindsAMessageAtAnyOffsetInALongLog) {
  // Lines without a trigger are skipped; lines with one fill several batches.
  for (const std::string filler : {"step 1 loss 0.25\n", "ValueError rate 1\n"}) {
    std::string text;
    for (int line = 0; line < 61'680; ++line)
      text += filler;
    LogFacts facts = read((text + kList).append("1: 8\n9\n").append(text));
    EXPECT_EQ(facts.missing[1].indices, (Numbers{8, 9}));
    EXPECT_EQ((facts.sightings[{Symptom::unfinished_reduction, 1}].place.line), 61'681);
  }
  EXPECT_EQ(read(std::string((1 << 20) - 20, 'x') + kList + "1: 8 9").missing[1].indices,
            (Numbers{8, 9}));
}

TEST(Diagnose, KnowsOlderAndRewrittenWordings) {
  EXPECT_EQ(
      kindOf("RuntimeError: Expected to have finished reduction in the prior iteration before "
             "starting "
             "a new one. You can enable unused parameter detection by (1) passing the keyword"),
      "unfinished_reduction");
  EXPECT_EQ(
      kindOf("RuntimeError: It looks like your LightningModule has parameters that were not used"),
      "unfinished_reduction");
  EXPECT_EQ(kindOf("RuntimeError: Expected to mark a variable ready only once."), "marked_twice");
  EXPECT_EQ(kindOf("Detected mismatch between collectives on ranks. Rank 3 is running inconsistent "
                   "collective: CollectiveFingerPrint(OpType=BARRIER"),
            "collective_mismatch");
}

TEST(Diagnose, TakesNoLookAlikeForAnError) {
  EXPECT_EQ(kindOf("ConnectionResetError: [Errno 104] Connection reset by peer\n"), "nothing");
  EXPECT_EQ(kindOf("RuntimeError: Timed out waiting for pending UserRRefs\n"), "nothing");
  EXPECT_EQ(kindOf("[Rank 0] Running collective: CollectiveFingerPrint(OpType=BARRIER)\n"),
            "nothing");
  EXPECT_EQ(kindOf("[Rank 0] enqueued WorkNCCL(SeqNum=1, OpType=ALLREDUCE)\n"), "nothing");
}

TEST(Diagnose, ALineCutAnywhereIsNoMismatch) {
  const std::string last = timeoutOf(2);
  for (std::size_t length = 0; length < last.size(); ++length) {
    const auto diagnosis = diagnose(read(timeoutOf(0) + timeoutOf(1) + last.substr(0, length)));
    EXPECT_EQ(diagnosis.value_or(Diagnosis{}).message, "a collective timed out") << length;
  }
}

TEST(Diagnose, BlamesOnlyADeathThatCanHaveCausedTheStall) {
  const std::string error = "[rank1]: KeyError: 'label'\n";
  EXPECT_EQ(kindOf(error + timeoutOf(0)), "other_error");
  EXPECT_EQ(kindOf("[rank0]: " + kLostPeer + error), "other_error");
  EXPECT_EQ(kindOf(timeoutOf(0) + error), "hang");
  EXPECT_EQ(kindOf(error + timeoutOf(0) + timeoutOf(1)), "hang");
  EXPECT_EQ(kindOf(error + std::string(5000, '\n') + timeoutOf(0)), "hang");
  EXPECT_EQ(kindOf(timeoutOf(0) + "DDP expects same model across all ranks, but Rank 0 has 9"),
            "hang");
}

TEST(Diagnose, ACutListDoesNotCountAsDifferent) {
  const auto notes = [](const std::string &second) {
    const std::string text = kList + "0: 1 2 3\n" + kRemark + kList + second;
    return diagnose(read(text)).value_or(Diagnosis{}).notes.at(2);
  };
  EXPECT_TRUE(notes("1: 1 2").starts_with("the lists agree"));
  EXPECT_TRUE(notes("1: 1 2\n" + kRemark).starts_with("the lists differ"));
}

} // namespace
} // namespace ddplint::explain
