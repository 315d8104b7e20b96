#include "runtime.h"

#include <omp.h>
#include <pthread.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <new>
#include <vector>

namespace flowshim {
namespace {

constexpr int64_t kCostPerThread = 1 << 15;
std::atomic<int> thread_count{1};
// OpenMP's threads do not survive a fork, and a child that asked for them would wait for ever.
bool forked = false;

constexpr size_t kAlignment = 64;
constexpr size_t kHugePage = 2 << 20;
constexpr size_t kSmallestKept = 32 << 10;

// Eight sizes for each power of two, so that tensors of nearly one size share blocks.
size_t size_class(size_t bytes) {
  size_t step = (size_t{1} << (63 - __builtin_clzl(bytes))) / 8;
  return (bytes + step - 1) / step * step;
}

class BlockCache {
 public:
  void* take(size_t size) {
    std::lock_guard<std::mutex> lock(mutex);
    for (auto block = idle_.rbegin(); block != idle_.rend(); ++block) {
      if (block->size != size) continue;
      void* data = block->data;
      idle_.erase(std::next(block).base());
      idle_bytes_ -= size;
      live_bytes_ += size;
      return data;
    }
    // Sizes that went out of use make room, so the cache stays in proportion to what the program needs.
    size_t peak = std::max(peak_bytes_, live_bytes_ + size);
    shrink_to(peak + peak / 2 + kSlackBytes - live_bytes_ - size);
    void* data = map(size);
    if (!data) {
      shrink_to(0);
      data = map(size);
    }
    if (!data) throw std::bad_alloc();
    live_bytes_ += size;
    peak_bytes_ = peak;
    return data;
  }

  void give_back(void* data, size_t size) {
    std::lock_guard<std::mutex> lock(mutex);
    idle_.push_back({data, size});
    idle_bytes_ += size;
    live_bytes_ -= size;
    shrink_to(std::min(kMostIdleBytes, kAlwaysIdleBytes + 4 * live_bytes_));
  }

  std::mutex mutex;

 private:
  // A training step frees several times as much as its model holds, and wants it again at once.
  static constexpr size_t kAlwaysIdleBytes = 192 << 20, kMostIdleBytes = size_t{1} << 30;
  static constexpr size_t kSlackBytes = 32 << 20, kMostIdleBlocks = 4096;
  struct Block {
    void* data;
    size_t size;
  };

  // malloc may hold on to a freed block of up to 32 MB, so large ones come straight from the system.
  static void* map(size_t size) {
    void* data = nullptr;
    if (size < kHugePage) return posix_memalign(&data, kAlignment, size) == 0 ? data : nullptr;
    data = mmap(nullptr, size + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) return nullptr;
    size_t before = -reinterpret_cast<uintptr_t>(data) % kHugePage;
    char* aligned = static_cast<char*>(data) + before;
    if (before) munmap(data, before);
    munmap(aligned + size, kHugePage - before);
    if (size >= 2 * kHugePage) madvise(aligned, size, MADV_HUGEPAGE);
    return aligned;
  }

  static void unmap(const Block& block) {
    if (block.size < kHugePage) return std::free(block.data);
    munmap(block.data, block.size);
  }

  void shrink_to(size_t bytes) {
    auto oldest = idle_.begin();
    for (; idle_bytes_ > bytes || size_t(idle_.end() - oldest) > kMostIdleBlocks; ++oldest) {
      idle_bytes_ -= oldest->size;
      unmap(*oldest);
    }
    idle_.erase(idle_.begin(), oldest);
  }

  std::vector<Block> idle_;  // oldest first
  size_t idle_bytes_ = 0, live_bytes_ = 0, peak_bytes_ = 0;
};

// malloc tidies its lists of small chunks whenever it is asked for a kilobyte, which a loop of small ops does at each
// step.
class SmallBlocks {
 public:
  static constexpr size_t kSmallest = 512;
  static size_t size_for(size_t bytes) { return size_t{2} << (63 - __builtin_clzl(bytes - 1)); }

  void* take(size_t size) {
    Shelf& shelf = shelves_[__builtin_ctzl(size)];
    return shelf.count ? shelf.blocks[--shelf.count] : nullptr;
  }
  bool keep(void* block, size_t size) {
    Shelf& shelf = shelves_[__builtin_ctzl(size)];
    return shelf.count < std::min(kMostBlocks, kMostBytes / size) && (shelf.blocks[shelf.count++] = block);
  }

 private:
  static constexpr size_t kMostBlocks = 1024, kMostBytes = 2 << 20;  // of each size
  struct Shelf {
    size_t count;
    void* blocks[kMostBlocks];
  } shelves_[16];
} small_blocks;  // under the cache's mutex

BlockCache& cache = *new BlockCache;  // never destroyed: tensors outlive static destructors

[[maybe_unused]] const int fork_handlers = pthread_atfork([] { cache.mutex.lock(); }, [] { cache.mutex.unlock(); },
                                                          [] {
                                                            cache.mutex.unlock();
                                                            forked = true;
                                                          });

}  // namespace

void* (*LongWork::let_go)() = nullptr;
void (*LongWork::take_back)(void*) = nullptr;

void set_thread_count(int count) { thread_count = std::max(count, 1); }

int threads_for(int64_t cost) {
  if (cost < 2 * kCostPerThread || forked || thread_count == 1 || omp_in_parallel()) return 1;
  return std::min<int64_t>(thread_count, cost / kCostPerThread);
}

void parallel_for(int64_t count, int64_t cost_each, Callback<int64_t, int64_t> body) {
  if (count <= 0) return;
  LongWork work(count * cost_each);
  int64_t parts = std::min<int64_t>(threads_for(count * cost_each), count);
  if (parts == 1) return body(0, count);
  std::exception_ptr failure;
  // The whole team is always woken: OpenMP ends and restarts threads when a team changes size.
#pragma omp parallel for schedule(static, 1) num_threads(thread_count.load())
  for (int64_t part = 0; part < parts; ++part) {
    try {
      body(count * part / parts, count * (part + 1) / parts);
    } catch (...) {
#pragma omp critical(flowshim_failure)
      failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
}

#ifdef __SANITIZE_ADDRESS__
// Exact blocks, so that the sanitizer sees every overrun.
void* allocate(size_t bytes) { return operator new(bytes, std::align_val_t{kAlignment}); }
void release(void* block, size_t) { operator delete(block, std::align_val_t{kAlignment}); }
#else
void* allocate(size_t bytes) {
  if (bytes > size_t{1} << 48) throw std::bad_alloc();
  if (bytes >= kSmallestKept) return cache.take(size_class(bytes));
  if (bytes > SmallBlocks::kSmallest) {
    std::lock_guard<std::mutex> lock(cache.mutex);
    if (void* block = small_blocks.take(bytes = SmallBlocks::size_for(bytes))) return block;
  }
  // malloc is several times faster than posix_memalign. The byte before the block says how far it was moved.
  auto* raw = static_cast<unsigned char*>(std::malloc(bytes + kAlignment));
  if (!raw) throw std::bad_alloc();
  unsigned char shift = kAlignment - reinterpret_cast<uintptr_t>(raw) % kAlignment;
  raw[shift - 1] = shift;
  return raw + shift;
}

void release(void* block, size_t bytes) {
  if (bytes >= kSmallestKept) return cache.give_back(block, size_class(bytes));
  if (bytes > SmallBlocks::kSmallest) {
    std::lock_guard<std::mutex> lock(cache.mutex);
    if (small_blocks.keep(block, SmallBlocks::size_for(bytes))) return;
  }
  auto* aligned = static_cast<unsigned char*>(block);
  std::free(aligned - aligned[-1]);
}
#endif

}  // namespace flowshim
