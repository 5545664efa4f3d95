#include <cmath>
#include <map>
#include <numeric>
#include <random>
#include <sstream>

#include "support/sandbox.h"

namespace mvd::test {
namespace {

using Vectors = std::map<std::string, Floats>;

class Word2Vec : public Sandbox {
 protected:
  Outcome train(const std::string& text_path, const Words& flags = {}, const char* workers = "1") {
    Words command = {"run", "-n", workers, "--", built("mvd-word2vec"), "--text", text_path};
    command.insert(command.end(), flags.begin(), flags.end());
    if (std::ranges::count(flags, "--out") == 0)
      command.insert(command.end(), {"--out", path("out.vec")});
    return run_mvd(command);
  }

  // The output file for a text whose every word counts.
  std::string result_for(const std::string& text_path) {
    EXPECT_TRUE(ended(train(text_path, {"--min-count", "1", "--sample", "0", "--width", "3"}), 0));
    return read_file("out.vec");
  }

  static Vectors parse(const std::string& file) {
    std::istringstream in(file);
    std::size_t words = 0;
    std::size_t width = 0;
    in >> words >> width;
    Vectors vectors;
    for (std::string word; in >> word;) {
      vectors[word].resize(width);
      for (float& value : vectors[word]) in >> value;
    }
    EXPECT_EQ(vectors.size(), words);
    EXPECT_EQ(std::ranges::count(file, '\n'), words + 1);
    return vectors;
  }
};

double cosine(const Floats& a, const Floats& b) {
  const auto dot = [](auto& x, auto& y) {
    return std::inner_product(x.begin(), x.end(), y.begin(), 0.0);
  };
  return dot(a, b) / std::sqrt(dot(a, a) * dot(b, b));
}

// Ten topics of eight words; a word's first letter is its topic.
std::string text_of_topics() {
  std::mt19937 random(3);
  std::string text;
  for (int paragraph = 0; paragraph < 600; ++paragraph) {
    const auto topic = static_cast<char>('a' + random() % 10);
    for (int word = 0; word < 40; ++word)
      text += {topic, static_cast<char>('a' + random() % 8), ' '};
  }
  return text;
}

TEST_F(Word2Vec, TwoWorkersLearnWhichWordsGoTogether) {
  const Outcome outcome =
      train(write_file("text", text_of_topics()),
            {"--sample", "0", "--width", "37", "--neighbours", "CA", "zebra"}, "2");
  ASSERT_TRUE(ended(outcome, 0, {"2 worker(s)", "100%"}));
  EXPECT_THAT(outcome.out,
              testing::MatchesRegex("ca: (c[b-h], ){7}..\nzebra: .not in the vocabulary.\n"));

  const Vectors vectors = parse(read_file("out.vec"));
  ASSERT_EQ(vectors.size(), 80);
  for (const auto& [one, a] : vectors) {
    for (const auto& [other, b] : vectors) {
      ASSERT_EQ(cosine(a, b) > 0.8, one[0] == other[0]) << one << " and " << other;
    }
  }
}

TEST_F(Word2Vec, WordsAreRunsOfLettersInLowerCase) {
  const std::string text =
      "It's ÉTÉ, e\u0301te\u0301—b4 Привет " + std::string(2000, 'x') + " हिन्दी";
  EXPECT_THAT(parse(result_for(write_file("text", text))),
              ElementsAre(testing::Key("b"), testing::Key("it"), testing::Key("s"),
                          testing::Key("été"), testing::Key("привет"), testing::Key("हिन्दी")));
}

TEST_F(Word2Vec, HowTheTextWasSavedMakesNoDifference) {
  std::string clean;
  std::string saved = "\xef\xbb\xbf";
  for (int line = 0; line < 9000; ++line) {  // so that characters straddle the pieces read
    clean += "日本語 café au lait\n";
    saved += "\r\n\t日本語\u00a0CAFÉ  au lait";
  }
  const std::string expected = result_for(write_file("clean", clean));
  EXPECT_EQ(parse(expected).size(), 4);
  EXPECT_EQ(result_for(write_file("saved", saved)), expected);
  ASSERT_TRUE(ended(Program({"gzip", path("saved")}).finish(), 0));
  EXPECT_EQ(result_for(path("saved.gz")), expected);
}

TEST_F(Word2Vec, BytesThatAreNotUtf8GetAWarning) {
  EXPECT_TRUE(ended(train(write_file("text", "un\ncaf\xe9 noir"), {"--min-count", "1"}), 0,
                    {"not UTF-8", "line 2"}));
}

TEST_F(Word2Vec, BadInputIsNamedAndTheOldResultKept) {
  write_file("out.vec", "old");
  const std::string good = write_file("good", text_of_topics());
  ASSERT_TRUE(ended(Program({"gzip", "-k", good}).finish(), 0));
  std::filesystem::resize_file(good + ".gz", 5000);

  EXPECT_TRUE(ended(train(path("absent"), {}, "2"), 1, {"absent", "No such file"}));
  EXPECT_TRUE(ended(train(path("")), 1, {"directory"}));
  EXPECT_TRUE(ended(train(good + ".gz"), 1, {"good.gz", "unexpected end"}));
  EXPECT_TRUE(ended(train(write_file("digits", "1 2 3")), 1, {"no words"}));
  EXPECT_TRUE(ended(train(write_file("short", "too few words")), 1, {"--min-count"}));
  EXPECT_TRUE(ended(train(write_file("wide", std::string("\xff\xfeh\0i\0", 6))), 1, {"UTF-16"}));
  EXPECT_TRUE(ended(train(good, {"--out", path("no/folder")}), 1, {"cannot write", "no/folder"}));
  EXPECT_TRUE(ended(train(good, {"--out", good}), 1, {"same file"}));
  EXPECT_TRUE(ended(train(good, {"--width", "0"}), 2, {"--width"}));
  EXPECT_TRUE(
      ended(train(good, {"--rate", "1", "--sample", "0", "--window", "20"}), 1, {"--rate"}));
  EXPECT_EQ(read_file("out.vec"), "old");
}

}  // namespace
}  // namespace mvd::test
