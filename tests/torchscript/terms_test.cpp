#include "torchscript/terms.h"

#include <gtest/gtest.h>

namespace ddplint::torchscript {
namespace {

class TermsTest : public testing::Test {
protected:
  Term draw() {
    return terms.variable(
        {.range = {0, 1}, .sources = kChance, .continuous = true, .uniform = true});
  }
  Condition below(Term term, double limit) { return terms.less(term, terms.number(limit)); }
  Condition is(Term term, double value) { return terms.equal(term, terms.number(value)); }
  Term apply(const char *name, Term term, double number) {
    return terms.compute(name, {term, terms.number(number)});
  }

  Conditions conditions;
  Terms terms{conditions};
};

TEST_F(TermsTest, AUniformDrawLiesInTheUnitInterval) {
  const Term value = draw();
  EXPECT_EQ(below(value, 0), kNever);
  EXPECT_EQ(below(value, 1), kAlways);
  EXPECT_EQ(terms.truth(apply("gt", value, 0)), kAlways);
  below(value, 0.25);
  ASSERT_EQ(conditions.questions.size(), 1U);
  EXPECT_DOUBLE_EQ(conditions.questions.front().probability, 0.25);
}

TEST_F(TermsTest, ThresholdsKeepTheirOrderHoweverTheyAreMet) {
  const Term value = draw();
  const Condition high = below(value, 0.8), low = below(value, 0.2), middle = below(value, 0.5);
  EXPECT_TRUE(conditions.implies(low, middle));
  EXPECT_TRUE(conditions.implies(middle, high));
  EXPECT_FALSE(conditions.implies(high, middle));
  EXPECT_FALSE(conditions.implies(low, below(draw(), 0.5)));
}

TEST_F(TermsTest, ACounterIsRecognisedThroughArithmetic) {
  const Term count = terms.variable({kCount, kStep});
  EXPECT_EQ(below(apply("add", count, 1), 4), below(count, 3));
  EXPECT_EQ(is(apply("remainder", count, 2), 0),
            conditions.negate(is(apply("remainder", count, 2), 1)));
}

TEST_F(TermsTest, IndependentBranchesAreCountedWithoutMultiplying) {
  Term kept = terms.number(0);
  Condition all = kAlways;
  for (int layer = 0; layer < 60; ++layer) {
    const Condition runs = below(draw(), 0.5);
    kept = terms.choice(runs, apply("add", kept, 1), kept);
    all = conditions.both(all, runs);
  }
  EXPECT_EQ(is(kept, 60), all);
}

TEST_F(TermsTest, ASolutionChangesAsLittleAsItCan) {
  const Condition a = below(draw(), 0.5), b = below(draw(), 0.5), c = below(draw(), 0.5);
  const Answers found = conditions.solve(conditions.either(a, conditions.both(b, c)), Answers(3))
                            .value_or(Answers(3));
  EXPECT_EQ(found.count(), 1U);
  EXPECT_TRUE(found[0]);
  EXPECT_FALSE(conditions.solve(conditions.without(a, a), Answers(3)));
}

} // namespace
} // namespace ddplint::torchscript
