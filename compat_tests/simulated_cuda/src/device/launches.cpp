// Kernel launches are counted and checked. They compute nothing, unless the kernel has a twin.
#include <cstring>

#include "../kernel_twin.h"

namespace simulator {
namespace {

struct Dim3 {
  unsigned x, y, z;
};
thread_local Dim3 pushed_grid, pushed_block;

int launch(const void* stub, Dim3 grid, Dim3 block, void** arguments) {
  count("launch");
  size_t threads = size_t(block.x) * block.y * block.z;
  bool fits = grid.x && grid.x < 1u << 31 && grid.y && grid.y < 65536 && grid.z && grid.z < 65536;
  if (!fits || !threads || threads > 1024) return this_thread().last_error = kBadLaunch;
  if (!this_thread().rehearsing && !KernelTwin::run(stub, arguments) && !blanks_allowed())
    fail("not simulated: the launch of a kernel that has no twin");
  return kSuccess;
}

int describe_kernel(int* attributes) {  // a cudaFuncAttributes
  constexpr int kSize = 56, kMostThreads = 6, kPtxVersion = 8, kBinaryVersion = 9;
  memset(attributes, 0, kSize);
  attributes[kMostThreads] = 1024;
  attributes[kPtxVersion] = attributes[kBinaryVersion] = 80;
  return kSuccess;
}

int push(Dim3 grid, Dim3 block) { return pushed_grid = grid, pushed_block = block, kSuccess; }
int pop(Dim3* grid, Dim3* block) { return *grid = pushed_grid, *block = pushed_block, kSuccess; }
int succeed() { return kSuccess; }

const StandIn stand_ins[] = {
    {"cudaLaunchKernel", launch},
    {"__cudaPushCallConfiguration", push},
    {"__cudaPopCallConfiguration", pop},
    {"cudaFuncGetAttributes", describe_kernel},
    {"cudaFuncSetAttribute", succeed},
    {"cudaOccupancyMaxActiveBlocksPerMultiprocessor?(WithFlags)", +[](int* blocks) { return *blocks = 2, kSuccess; }},
};

}  // namespace
}  // namespace simulator
