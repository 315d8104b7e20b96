// Makes OneFlow 0.9.0 believe that it has GPUs. This header is what every part shares, and needs none of OneFlow's.
//
//   device/    stand-ins for the CUDA runtime and libraries, on which OneFlow's own devices and allocators run
//   adapter/   runs each op: the CUDA kernel's host code with its launches counted, then a twin for the values
//   twins/     what CUDA kernels compute, where OneFlow's CPU kernel is missing or does something else
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#define SIMULATOR_EXPORT extern "C" __attribute__((visibility("default")))

namespace simulator {

// The environment's SIMULATED_CUDA_<name>.
int64_t setting(const char* name, int64_t otherwise);
// Whether an op without a twin writes zeros instead of failing, which is enough for counting.
bool blanks_allowed();
// Ends the process, as a failed CHECK or a fault on the device does.
[[noreturn]] void fail(const std::string& why);
// Adds one to what `simulated_cuda_counts` reports.
void count(const std::string& what);

// The values of cudaError_t that the simulator gives.
enum Status { kSuccess = 0, kOutOfMemory = 2, kBadLaunch = 9, kBadDevice = 101 };

struct ThreadState {
  int device = 0;
  int last_error = kSuccess;
  bool rehearsing = false;  // a CUDA kernel's host code is running: it may launch, but must leave device memory alone
};
ThreadState& this_thread();

int device_count();
size_t device_memory();

// A device pointer is a host pointer with its device in the top bits, so the host faults if it reads through one.
constexpr int kTagShift = 60;
inline int device_of(const void* pointer) { return int(uintptr_t(pointer) >> kTagShift) - 1; }  // -1 is the host
template <class T>
T* on_host(T* pointer) {
  return (T*)(uintptr_t(pointer) & ((uintptr_t(1) << kTagShift) - 1));
}

// Replaces a function that OneFlow defines or imports. Declare these at file level, in any file:
//
//   const StandIn stand_ins[] = {{"ncclGetVersion", +[](int* version) { return *version = 21210, 0; }}};
//
// A C++ function goes by its mangled name. A C name may be a shell pattern, with `@(a|b)`. An exact name comes before
// any pattern, and a longer pattern before a shorter one. A stand-in may leave out trailing parameters.
struct StandIn {
  template <class Result, class... Parameters>
  StandIn(const char* symbol, Result (*replacement)(Parameters...)) {
    add(symbol, (void*)replacement, nullptr);
  }
  // Only redirects calls through the dynamic linker, so that the replacement can still call `original`.
  template <class Function>
  StandIn(const char* symbol, Function* replacement, Function** original) {
    add(symbol, (void*)replacement, (void**)original);
  }

 private:
  static void add(const char* symbol, void* replacement, void** original);
};

}  // namespace simulator
