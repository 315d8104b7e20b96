// The device kernels of OneEmbedding's ops and caches. Their host code, and the table on disk, are OneFlow's own.
// Threads finish in no fixed order, so the lists that kernels build are built here from the last key to the first.
#include <algorithm>
#include <random>
#include <unordered_map>

#include "../kernel_twin.h"

namespace simulator {
namespace {

uint64_t hashed(uint64_t key) {
  key = (key ^ key >> 30) * 0xbf58476d1ce4e5b9;
  key = (key ^ key >> 27) * 0x94d049bb133111eb;
  return key ^ key >> 31;
}

// Rows of equal size, one after another.
struct Lines {
  char* data;
  size_t bytes;
  char* operator[](size_t row) const { return data + row * bytes; }
  void set(size_t row, const char* from) const { std::memcpy((*this)[row], from, bytes); }
};

// The keys that a cache lacks, and their places in the query.
struct Misses {
  uint32_t* count;
  Array keys;
  uint32_t* places;
  void add(uint64_t key, uint32_t place) const { keys.set(*count, key), places[(*count)++] = place; }
};

// one_embedding_data_shuffle.cuh. Without values to process, their output keeps what its memory held.
void unique_pairs(const Launch& launch) {
  uint32_t capacity = launch.value<uint32_t>(0), size = launch.value<uint32_t>(1);
  if (launch.value<int32_t>(2) != 1) fail("not simulated: OneEmbedding's shuffle between ranks");
  Array count = launch.array(3, 2), keys = launch.array(5, 0), values = launch.array(6, 1);
  Array unique_keys = launch.array(7, 0), unique_values = launch.array(8, 1), inverse = launch.array(9, 2);
  std::unordered_map<int64_t, uint32_t> places;
  for (uint32_t i = size; i--;) {
    auto key = keys.get<int64_t>(i);
    if (launch.value<bool>(11) && key == launch.value<int64_t>(12)) {
      inverse.set(i, UINT32_MAX);
      continue;
    }
    auto [entry, is_new] = places.emplace(key, places.size());
    if (is_new) {
      unique_keys.set(entry->second, key);
      unique_values.set(entry->second, launch.value<bool>(10) ? values.get<int64_t>(i) : -1);
    }
    inverse.set(i, entry->second);
  }
  ABORT_UNLESS(places.size() <= capacity);
  count.set(0, places.size());
}

// one_embedding_kernels.cu. A row's table id is used as an index without a check.
void initialize_missing(const Launch& launch) {
  struct Initializer {
    enum { kUniform, kNormal, kConstant } kind;
    float first, second;
  };
  int64_t line = launch.value<int32_t>(1), known = allocation_size(launch.value<void*>(4));
  Array keys = launch.array(5, 1), tables = launch.array(6, 2), values = launch.array(9, 0);
  for (uint32_t i = 0; i < *launch.pointer<uint32_t>(7); ++i) {
    int64_t row = launch.pointer<uint32_t>(8)[i], start = tables.get<int64_t>(row) * line;
    if (start < 0 || start >= known) fail("illegal address: OneEmbedding was given an id of no table");
    std::minstd_rand random(hashed(launch.value<uint64_t>(0) + hashed(keys.get<uint64_t>(row))));
    for (int64_t column = 0; column < line; ++column) {
      auto [kind, first, second] = launch.pointer<Initializer>(3)[launch.pointer<int8_t>(4)[start + column]];
      float value = kind == Initializer::kUniform  ? std::uniform_real_distribution<float>(first, second)(random)
                    : kind == Initializer::kNormal ? std::normal_distribution<float>(first, second)(random)
                                                   : first;
      values.set(row * line + column, value);
    }
  }
}

// full_cache.cu: a hash table from keys to rows, which are numbered from 1 in the order of their arrival.
struct RowNumbers {
  uint64_t capacity;
  Array keys, rows;

  uint64_t slot_of(uint64_t key) const {
    for (uint64_t tries = 0, slot = hashed(key) % capacity; tries < capacity; ++tries, slot = (slot + 1) % capacity) {
      if (!rows.get<uint64_t>(slot) || keys.get<uint64_t>(slot) == key) return slot;
    }
    fail("OneEmbedding's full cache has overflowed");
  }
};

void number_rows(const Launch& launch) {
  RowNumbers table{launch.value<uint64_t>(0), launch.array(1, 0), launch.array(2, 1)};
  Array used = launch.array(4, 1), keys = launch.array(6, 0), numbers = launch.array(7, 1);
  for (uint32_t i = launch.value<uint32_t>(5); i--;) {
    uint64_t key = keys.get<uint64_t>(i), slot = table.slot_of(key);
    if (!table.rows.get<uint64_t>(slot)) {
      used.set(0, used.get<uint64_t>(0) + 1);
      table.keys.set(slot, key), table.rows.set(slot, used.get<uint64_t>(0));
    }
    numbers.set(i, table.rows.get<uint64_t>(slot));
  }
}

void write_rows(const Launch& launch) {
  uint32_t length = launch.value<uint32_t>(0);
  Lines cache{launch.pointer<char>(1), length * launch.size_of(0)}, given{launch.pointer<char>(4), cache.bytes};
  Array numbers = launch.array(3, 1);
  for (uint32_t i = 0; i < launch.value<uint32_t>(2) / length; ++i) cache.set(numbers.get<uint64_t>(i) - 1, given[i]);
}

// Unlike the kernel that writes, this one computes its offsets in the type of the row numbers, which wraps at 2^32.
void read_rows(const Launch& launch) {
  uint32_t length = launch.value<uint32_t>(0);
  RowNumbers table{launch.value<size_t>(9), launch.array(10, 0), launch.array(11, 2)};
  Lines found{launch.pointer<char>(5), length * launch.size_of(1)};
  Misses misses{launch.pointer<uint32_t>(6), launch.array(7, 0), launch.pointer<uint32_t>(8)};
  Array keys = launch.array(3, 0);
  uint64_t mask = launch.size_of(2) == 4 ? UINT32_MAX : UINT64_MAX;
  for (uint32_t i = launch.value<uint32_t>(2) / length; i--;) {
    uint64_t key = keys.get<uint64_t>(i), row = table.rows.get<uint64_t>(table.slot_of(key));
    row ? found.set(i, launch.pointer<char>(1) + ((row - 1) * length & mask) * launch.size_of(1)) : misses.add(key, i);
  }
}

// lru_cache.cu: sets of 32 ways. A way's age is 0 while it is empty, and 32 when it has just been written. Reading
// does not count as a use.
class LruCache {
 public:
  static constexpr int kWays = 32;
  static constexpr size_t kAbsent = SIZE_MAX;

  explicit LruCache(const Launch& launch) {
    struct Context {
      void* keys;
      char* lines;
      uint8_t *ages, *locks;
      uint64_t sets;
      uint32_t line_size;
    };
    auto context = launch.value<Context>(0);
    keys = launch.array_at(context.keys, 0), ages_ = on_host(context.ages), sets_ = context.sets;
    lines = {on_host(context.lines), context.line_size * launch.size_of(1)};
  }

  size_t find(uint64_t key) const {
    return first_way(key, [&](size_t way) { return ages_[way] && keys.get<uint64_t>(way) == key; });
  }
  size_t way_of_age(uint64_t key, int age) const {
    return first_way(key, [&](size_t way) { return ages_[way] == age; });
  }
  void write(size_t way, uint64_t key, const char* line) const {
    uint8_t *set = ages_ + way / kWays * kWays, age = ages_[way];
    for (int other = 0; other < kWays; ++other) set[other] -= set[other] > age;
    ages_[way] = kWays, keys.set(way, key), lines.set(way, line);
  }

  Array keys;
  Lines lines;

 private:
  template <class Wanted>
  size_t first_way(uint64_t key, Wanted wanted) const {
    size_t start = hashed(~key) % sets_ * kWays;
    for (size_t way = start; way < start + kWays; ++way) {
      if (wanted(way)) return way;
    }
    return kAbsent;
  }

  uint8_t* ages_;
  uint64_t sets_;
};

void lru_get(const Launch& launch) {
  LruCache cache(launch);
  Lines found{launch.pointer<char>(3), cache.lines.bytes};
  Misses misses{launch.pointer<uint32_t>(4), launch.array(5, 0), launch.pointer<uint32_t>(6)};
  Array keys = launch.array(2, 0);
  for (uint32_t i = launch.value<uint32_t>(1); i--;) {
    size_t way = cache.find(keys.get<uint64_t>(i));
    if (way == LruCache::kAbsent) misses.add(keys.get<uint64_t>(i), i);
    if (way != LruCache::kAbsent && found.data) found.set(i, cache.lines[way]);
  }
}

void lru_put_without_evicting(const Launch& launch) {
  LruCache cache(launch);
  Lines given{launch.pointer<char>(3), cache.lines.bytes};
  Misses misses{launch.pointer<uint32_t>(4), launch.array(5, 0), launch.pointer<uint32_t>(6)};
  Array keys = launch.array(2, 0);
  for (uint32_t i = launch.value<uint32_t>(1); i--;) {
    uint64_t key = keys.get<uint64_t>(i);
    size_t way = cache.find(key);
    if (way == LruCache::kAbsent) way = cache.way_of_age(key, 0);
    way == LruCache::kAbsent ? misses.add(key, i) : cache.write(way, key, given[i]);
  }
}

void lru_evict(const Launch& launch) {
  LruCache cache(launch);
  Lines given{launch.pointer<char>(3), cache.lines.bytes}, evicted{launch.pointer<char>(6), cache.lines.bytes};
  Array keys = launch.array(1, 0), evicted_keys = launch.array(5, 0);
  for (uint32_t i = *launch.pointer<uint32_t>(4); i--;) {
    size_t oldest = cache.way_of_age(keys.get<uint64_t>(i), 1);
    evicted_keys.set(i, cache.keys.get<uint64_t>(oldest)), evicted.set(i, cache.lines[oldest]);
    cache.write(oldest, keys.get<uint64_t>(i), given[launch.pointer<uint32_t>(2)[i]]);
  }
}

// cached_key_value_store.cu: what the next level found goes to its place in the query, and so do its misses.
void merge_levels(const Launch& launch) {
  Lines below{launch.pointer<char>(5), launch.value<uint32_t>(2) * launch.size_of(1)};
  Lines found{launch.pointer<char>(6), below.bytes};
  uint32_t* places = launch.pointer<uint32_t>(3);
  for (uint32_t i = 0; i < launch.value<uint32_t>(0); ++i) found.set(places[i], below[i]);
  for (uint32_t i = 0; i < launch.value<uint32_t>(1); ++i)
    launch.pointer<uint32_t>(7)[i] = places[launch.pointer<uint32_t>(4)[i]];
}

const KernelTwin kernel_twins[] = {
    {"data_shuffle::HashTableUniqueAndPartitionPairs", unique_pairs},
    {"InitValueKernel", initialize_missing},
    {"embedding::OrdinalEncodeKernel", number_rows},
    {"embedding::UpdateKernel", write_rows},
    {"embedding::EncodeLookupKernel", read_rows},
    {"embedding::InitCacheSetMutex", [](const Launch&) {}},
    {"embedding::GetKernel", lru_get},
    {"embedding::PutWithoutEvictingKernel", lru_put_without_evicting},
    {"embedding::EvictKernel", lru_evict},
    {"embedding::PostStoreGetKernel", merge_levels},
};

const Twin twins[] = {
    {"unique_key_value_pair", nullptr, HostCode::kAlone},
    {"embedding_lookup", nullptr, HostCode::kAlone},
    {"embedding_put", nullptr, HostCode::kAlone},
};

}  // namespace
}  // namespace simulator
