#include "support/process.h"

#include "support/error.h"

#include <gtest/gtest.h>

#include <csignal>

namespace ddplint {
namespace {

TEST(Process, GivesStatusAndBothStreams) {
  const ProcessResult result = runProcess({"sh", "-c", "echo out; echo err >&2; exit 3"});
  EXPECT_EQ(result.status, 3);
  EXPECT_EQ(result.output, "out\nerr\n");
}

TEST(Process, ReportsASignal) { EXPECT_EQ(runProcess({"sh", "-c", "kill -9 $$"}).status, 137); }

TEST(Process, NeitherWaitsForADaemonNorLeavesIt) {
  const ProcessResult result = runProcess({"sh", "-c", "setsid sleep 1000 & echo $!"});
  EXPECT_EQ(result.status, 0);
  EXPECT_NE(kill(std::stoi(result.output), 0), 0);
}

TEST(Process, IsKilledPastItsLimits) {
  EXPECT_EQ(runProcess({"sleep", "1000"}, {.seconds = 0}).output,
            "\nsleep did not finish within 0 s\n");
  const ProcessResult result =
      runProcess({"sh", "-c", "for i in 1 2 3 4; do sleep 1000 & done; wait"}, {.processes = 4});
  EXPECT_EQ(result.status, 137);
  EXPECT_TRUE(result.output.ends_with("sh had more than 4 processes at once\n")) << result.output;
}

TEST(Process, RefusesAMissingProgram) {
  EXPECT_THROW(runProcess({"ddplint-no-such-program"}), InputError);
}

} // namespace
} // namespace ddplint
