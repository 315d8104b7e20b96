// cuBLAS and cuDNN compute nothing. Their calls are counted, and so are those that would use TF32 or add in any order.
#include <dlfcn.h>

#include "../simulator.h"

namespace simulator {
namespace {

constexpr int kCublasTf32 = 3, kCudnnFma = 3, kInAnyOrder = 0, kInFixedOrder = 1;

struct CublasHandle {
  int math = 0;
};

int multiply(CublasHandle* handle) {
  if (handle->math == kCublasTf32) count("product allows tf32");
  return count("library_call"), kSuccess;
}

// cuDNN's own descriptors work without a GPU.
int math_of(void* convolution) {
  static auto* ask = (int (*)(void*, int*))dlsym(RTLD_NEXT, "cudnnGetConvolutionMathType");
  int math;
  return ask(convolution, &math), math;
}

struct Algorithm {  // a cudnnConvolution*AlgoPerf_t
  int algorithm, status;
  float time;
  size_t memory;
  int is_deterministic, math, reserved[3];
};

int rank_algorithms(void*, void*, void*, void*, void*, int, int* count, Algorithm* found) {
  found[0] = {kInAnyOrder, 0, 1, 0, false}, found[1] = {kInFixedOrder, 0, 2, 4096, true};
  return *count = 2, kSuccess;
}

int convolve(void*, void*, void*, void*, void*, void*, void* convolution, int algorithm) {
  if (math_of(convolution) != kCudnnFma) count("convolution allows tf32");
  if (algorithm == kInAnyOrder) count("convolution adds in any order");
  return count("library_call"), kSuccess;
}

int succeed() { return kSuccess; }

const StandIn stand_ins[] = {
    {"cublasCreate_v2", +[](CublasHandle** handle) { return *handle = new CublasHandle, kSuccess; }},
    {"cublasSetMathMode", +[](CublasHandle* handle, int math) { return handle->math = math, kSuccess; }},
    {"cublasGetMathMode", +[](CublasHandle* handle, int* math) { return *math = handle->math, kSuccess; }},
    {"cublasGetVersion_v2", +[](void*, int* version) { return *version = 111003, kSuccess; }},
    {"cublas?(Lt)@(Create|Destroy|Set|Get)*", succeed},
    {"cublasGemm*", multiply},
    {"cublas*", +[] { return count("library_call"), kSuccess; }},
    {"cudnn@(Create|Destroy|SetStream)", succeed},
    {"cudnnGetConvolution*AlgorithmMaxCount", +[](void*, int* most) { return *most = 2, kSuccess; }},
    {"cudnnGetConvolution*Algorithm_v7", rank_algorithms},
    {"cudnnConvolution@(Forward|BackwardData|BackwardFilter)", convolve},
};

}  // namespace
}  // namespace simulator
