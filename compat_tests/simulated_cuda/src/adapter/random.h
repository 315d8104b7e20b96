// Random numbers. Each draw takes its seed from the counter that the CUDA kernel would have used. Only the curand
// states are part of a generator's saved state; the offsets of the Philox kernels are not.
#pragma once

#include <algorithm>
#include <random>

#include "as_cpu.h"
#include "oneflow/core/framework/random_generator.h"

namespace simulator {

struct CudaGenerator : of::one::DeviceGeneratorImpl {  // the members of CUDAGeneratorImpl, whose header needs CUDA's
  int32_t blocks, threads;
  uint64_t* curand_states;
  uint64_t* dropout_offset;
  uint64_t philox_offset;
};
extern "C" of::Maybe<CudaGenerator> cuda_generator(const of::one::Generator*, int device) asm(
    "_ZNK7oneflow3one9Generator3GetINS0_17CUDAGeneratorImplEEENS_5MaybeIT_vEEi");

struct RandomState : op::OpKernelState {  // the layout of every random op's state
  std::shared_ptr<of::one::Generator> generator;

  static RandomState* from(op::OpKernelState* state) {
    for (const char* kind : {"DistributionKernelState", "FusedDropoutKernelState", "RandomMaskLikeKernelState"}) {
      if (state && strstr(typeid(*state).name(), kind)) return static_cast<RandomState*>(state);
    }
    return nullptr;
  }

  uint64_t draw_seed(const std::string& op, int device) const {
    auto found = cuda_generator(generator.get(), device);
    if (!found.IsOk()) fail(op + " on a GPU was given another device's generator");
    CudaGenerator& cuda = *found.Data_YouAreNotAllowedToCallThisFuncOutsideThisFile();
    if (op == "dropout") return std::mt19937_64(~cuda.current_seed() * 1000003 + (*on_host(cuda.dropout_offset) += 4))();
    bool philox = op == "normal" || op == "exponential" || op == "multinomial_with_replacement";
    uint64_t& saved = *on_host(cuda.curand_states);
    if (!philox) saved = std::mt19937_64(saved)();
    return std::mt19937_64(philox ? ~cuda.current_seed() * 1000003 + (cuda.philox_offset += 4) : saved)();
  }
};

inline const StandIn init_curand_states(
    "_ZN7oneflow3one6detail16InitCurandStatesEmiiP17curandStateXORWOWPNS0_18CUDAGeneratorStateE",
    +[](uint64_t seed, int, int, uint64_t* states, uint64_t* dropout_offset) {
      count("launch");
      *on_host(states) = seed, *on_host(dropout_offset) = 0;
    });

}  // namespace simulator
