// The CUDA runtime's memory: allocation, copies and fills.
#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <cstring>

#include "../kernel_twin.h"

namespace simulator {
namespace {

constexpr size_t kAlignment = 512;  // a block starts with one unit of this, which holds its size
constexpr size_t kPage = 4096;
constexpr size_t kMostPoisoned = size_t(1) << 26;
std::atomic<size_t> used[8];

int allocate(char** pointer, size_t bytes) {
  int device = this_thread().device;
  if (bytes > device_memory() - used[device]) return kOutOfMemory;
  auto* block = (char*)aligned_alloc(kAlignment, (bytes / kAlignment + 2) * kAlignment);
  if (!block) return kOutOfMemory;
  used[device] += *(size_t*)block = bytes;
  memset(block + kAlignment, 0xff, std::min(bytes, kMostPoisoned));  // unlike the CPU's, new memory is not zero
  *pointer = (char*)(uintptr_t(block + kAlignment) | uintptr_t(device + 1) << kTagShift);
  return kSuccess;
}

int release(char* pointer) {
  if (!pointer) return kSuccess;
  char* block = on_host(pointer) - kAlignment;
  used[device_of(pointer)] -= *(size_t*)block;
  free(block);
  return kSuccess;
}

int allocate_pinned(void** pointer, size_t bytes) {
  return posix_memalign(pointer, kPage, bytes) ? kOutOfMemory : kSuccess;
}

int measure(size_t* left, size_t* total) {
  *total = device_memory();
  *left = *total - used[this_thread().device];
  return kSuccess;
}

int copy(void* to, const void* from, size_t bytes) {
  auto side = [](const void* pointer) { return std::string(device_of(pointer) < 0 ? "host" : "device"); };
  count(side(from) + "_to_" + side(to));
  if (!this_thread().rehearsing || device_of(to) < 0) memmove(on_host(to), on_host(from), bytes);
  return kSuccess;
}

int fill(void* to, int value, size_t bytes) {
  count("memset");
  if (!this_thread().rehearsing) memset(on_host(to), value, bytes);
  return kSuccess;
}

const StandIn stand_ins[] = {
    {"cudaMalloc", allocate},
    {"cudaFree", release},
    {"cudaMallocHost", allocate_pinned},
    {"cudaHostAlloc", allocate_pinned},
    {"cudaFreeHost", +[](void* pointer) { return free(pointer), kSuccess; }},
    {"cudaMemGetInfo", measure},
    {"cudaMemcpy", copy},
    {"cudaMemcpyAsync", copy},
    {"cudaMemset", fill},
    {"cudaMemsetAsync", fill},
};

}  // namespace

size_t allocation_size(const void* pointer) { return *(const size_t*)(on_host((const char*)pointer) - kAlignment); }

}  // namespace simulator
