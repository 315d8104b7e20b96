// What the plugin does for GPUs. Their kernels stay OneFlow's.
#pragma once

#include <cstddef>

namespace flowshim::gpu {

constexpr char kOutOfMemory[] = "CUDA out of memory.";  // how that error's message starts. It is one line long

struct Usage {
  size_t allocated, most_allocated, reserved, most_reserved, failures;
};

struct Math {
  bool tf32_in_products, tf32_in_convolutions, deterministic;
};

// These three are called once, where there is a GPU.
void watch_ops();
void watch_pools();
void watch_libraries();

Usage usage(int device);
void reset_peaks(int device);
void limit_memory(int device, size_t bytes);
// No op may be pending.
void set_math(Math math);

}  // namespace flowshim::gpu
