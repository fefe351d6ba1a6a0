#include "runtime/launch/tensor_map_cache.hpp"

#include <gtest/gtest.h>

#include <bit>
#include <memory>
#include <stdexcept>
#include <thread>
#include <vector>

namespace tb {
namespace {

class TensorMaps : public testing::Test {
 protected:
  using Keys = std::array<TensorMapCache::Key, 8>;

  // A map here is its key, repeated. Says whether the cache gave that.
  bool gives_its_own(const TensorMapCache::Key& key) {
    Keys keys;
    keys.fill(key);
    EncodedTensorMap map{};
    cache_->get(key, map, [&](EncodedTensorMap& fresh) {
      ++encoded_;
      fresh = std::bit_cast<EncodedTensorMap>(keys);
    });
    return std::bit_cast<Keys>(map) == keys;
  }

  std::unique_ptr<TensorMapCache> cache_ = std::make_unique<TensorMapCache>();
  std::atomic<int> encoded_ = 0;
};

TEST_F(TensorMaps, MostOfAModelsAreEncodedOnce) {
  constexpr int layers = 80, projections = 4;
  for (int step = 0; step < 2; ++step) {
    encoded_ = 0;
    for (std::uint64_t weight = 0; weight < layers * projections; ++weight)
      ASSERT_TRUE(gives_its_own({1 + weight % projections, 0x7f0000000000 + (weight << 27)}));
  }
  EXPECT_LT(encoded_, layers * projections / 5);
}

TEST_F(TensorMaps, ThreadsThatShareSlotsEachGetTheirOwn) {
  std::atomic<int> wrong = 0;
  std::vector<std::jthread> threads;
  for (const std::uint64_t description : {1, 1, 2, 3}) {
    threads.emplace_back([&, description] {
      for (std::uint64_t call = 0; call < 50'000; ++call)
        wrong += gives_its_own({description, call % 10'000 * 256}) ? 0 : 1;
    });
  }
  threads.clear();
  EXPECT_EQ(wrong, 0);
}

TEST_F(TensorMaps, OneThatTheDriverRefusedIsAskedForAgain) {
  EncodedTensorMap map{};
  EXPECT_THROW(cache_->get({1, 256}, map, [](EncodedTensorMap&) { throw std::runtime_error{"refused"}; }),
               std::runtime_error);
  EXPECT_TRUE(gives_its_own({1, 256}));
  EXPECT_TRUE(gives_its_own({1, 256}));
  EXPECT_EQ(encoded_, 1);
}

}  // namespace
}  // namespace tb
