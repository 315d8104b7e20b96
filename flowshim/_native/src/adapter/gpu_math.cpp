// PyTorch's switches for TF32 and determinism. OneFlow reads its own once at most, and has none for TF32 in cuDNN.
#include <algorithm>
#include <atomic>
#include <mutex>
#include <set>

#include "adapter.h"
#include "gpu.h"

namespace flowshim::gpu {
namespace {

enum CublasMath { kCublasDefault = 0, kCublasTf32 = 3 };
enum CudnnMath { kCudnnDefault = 0, kCudnnFma = 3 };  // the default rounds float32 to TF32

struct Algorithm {  // cuDNN's cudnnConvolution*AlgoPerf_t
  int algorithm, status;
  float time;
  size_t memory;
  int is_deterministic, math, reserved[3];
};

std::atomic<bool> tf32_in_products{false}, tf32_in_convolutions{true}, deterministic{false};
std::mutex handles_lock;
auto& handles = *new std::set<void*>;  // never destroyed: streams outlive static destructors

int (*stock_create_handle)(void** handle);
int (*stock_destroy_handle)(void* handle);
int (*set_handle_math)(void* handle, int math);
int (*stock_create_convolution)(void** convolution);
int (*stock_set_convolution_math)(void* convolution, int math);
int (*stock_count_groups)(void* convolution, int* groups);

int follow_setting(void* handle) { return set_handle_math(handle, tf32_in_products ? kCublasTf32 : kCublasDefault); }

int create_handle(void** handle) {
  if (int failure = stock_create_handle(handle)) return failure;
  std::lock_guard<std::mutex> hold(handles_lock);
  handles.insert(*handle);
  return follow_setting(*handle);
}

int destroy_handle(void* handle) {
  std::lock_guard<std::mutex> hold(handles_lock);
  handles.erase(handle);
  return stock_destroy_handle(handle);
}

int set_convolution_math(void* convolution, int math) {
  return stock_set_convolution_math(convolution, math == kCudnnDefault && !tf32_in_convolutions ? kCudnnFma : math);
}

// OneFlow goes on to ask for tensor cores if the type is a half one.
int create_convolution(void** convolution) {
  if (int failure = stock_create_convolution(convolution)) return failure;
  return set_convolution_math(*convolution, kCudnnDefault);
}

// OneFlow asks this only for the key under which it remembers an algorithm, and that key must hold the settings.
int count_groups(void* convolution, int* groups) {
  int failure = stock_count_groups(convolution, groups);
  *groups |= !tf32_in_convolutions << 29 | deterministic << 30;
  return failure;
}

// Where none is left, OneFlow falls back on one that is deterministic.
template <int kDirection>
struct Search {
  static inline int (*stock)(void*, void*, void*, void*, void*, int most, int* count, Algorithm* found);

  static int allowed(void* handle, void* a, void* b, void* convolution, void* c, int most, int* count,
                     Algorithm* found) {
    if (int failure = stock(handle, a, b, convolution, c, most, count, found)) return failure;
    auto is_out = [](const Algorithm& each) { return each.status || (deterministic && !each.is_deterministic); };
    *count = std::remove_if(found, found + *count, is_out) - found;
    return 0;
  }
  static void install(const char* symbol) { stock = intercept(symbol, allowed); }
};

}  // namespace

void watch_libraries() {
  set_handle_math = reinterpret_cast<decltype(set_handle_math)>(called_as("cublasSetMathMode"));
  stock_create_handle = intercept("cublasCreate_v2", create_handle);
  stock_destroy_handle = intercept("cublasDestroy_v2", destroy_handle);
  stock_set_convolution_math = intercept("cudnnSetConvolutionMathType", set_convolution_math);
  stock_create_convolution = intercept("cudnnCreateConvolutionDescriptor", create_convolution);
  stock_count_groups = intercept("cudnnGetConvolutionGroupCount", count_groups);
  Search<0>::install("cudnnGetConvolutionForwardAlgorithm_v7");
  Search<1>::install("cudnnGetConvolutionBackwardDataAlgorithm_v7");
  Search<2>::install("cudnnGetConvolutionBackwardFilterAlgorithm_v7");
}

void set_math(Math math) {
  std::lock_guard<std::mutex> hold(handles_lock);
  tf32_in_convolutions = math.tf32_in_convolutions, deterministic = math.deterministic;
  if (tf32_in_products.exchange(math.tf32_in_products) == math.tf32_in_products) return;
  for (void* handle : handles) follow_setting(handle);
}

}  // namespace flowshim::gpu
