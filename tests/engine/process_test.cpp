#include "support/process.h"

#include "support/error.h"

#include <gtest/gtest.h>

namespace ddplint {
namespace {

TEST(Process, GivesStatusAndBothStreams) {
  const ProcessResult result = runProcess({"sh", "-c", "echo out; echo err >&2; exit 3"});
  EXPECT_EQ(result.status, 3);
  EXPECT_EQ(result.output, "out\nerr\n");
}

TEST(Process, ReportsASignal) { EXPECT_EQ(runProcess({"sh", "-c", "kill -9 $$"}).status, 137); }

TEST(Process, RefusesAMissingProgram) {
  EXPECT_THROW(runProcess({"ddplint-no-such-program"}), InputError);
}

} // namespace
} // namespace ddplint
