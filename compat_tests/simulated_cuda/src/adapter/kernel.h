// The kernel that runs for an op on a simulated GPU.
#pragma once

#include "call.h"

namespace simulator {

class Kernel final : public op::OpKernel {
 public:
  // Each may be null. `cuda` is there for its host code, and `twin` comes before `cpu`.
  Kernel(const op::OpKernel* cuda, const op::OpKernel* cpu, const Twin* twin) : cuda_(cuda), cpu_(cpu), twin_(twin) {}

  bool AlwaysComputeWhenAllOutputsEmpty() const override {
    return cuda_ ? cuda_->AlwaysComputeWhenAllOutputsEmpty() : cpu_ && cpu_->AlwaysComputeWhenAllOutputsEmpty();
  }

  std::shared_ptr<op::OpKernelState> CreateOpKernelState(op::KernelInitContext* context) const override {
    auto both = std::make_shared<Both<op::OpKernelState>>();
    if (cuda_) both->cuda = cuda_->CreateOpKernelState(context);
    if (cpu_) both->cpu = cpu_->CreateOpKernelState(context);
    return both;
  }

  std::shared_ptr<op::OpKernelCache> InitOpKernelCache(op::KernelCacheContext* context) const override {
    auto both = std::make_shared<Both<op::OpKernelCache>>();
    if (cuda_) cuda_->InitOpKernelCacheWithFlags(context, op::OpKernelCache::kAllMayChanged, &both->cuda);
    if (cpu_) cpu_->InitOpKernelCacheWithFlags(context, op::OpKernelCache::kAllMayChanged, &both->cpu);
    return both;
  }

  void Compute(op::KernelComputeContext* context, op::OpKernelState* state,
               const op::OpKernelCache* cache) const override {
    auto* states = dynamic_cast<Both<op::OpKernelState>*>(state);  // unless the caller brought its own
    auto* caches = static_cast<const Both<op::OpKernelCache>*>(cache);
    BoundKernel cuda{cuda_.get(), states ? states->cuda.get() : state, caches->cuda.get()};
    BoundKernel cpu{cpu_.get(), states ? states->cpu.get() : state, caches->cpu.get()};
    count("op " + context->op_type_name());
    bool alone = twin_ && twin_->host_code == HostCode::kAlone;
    if (!alone && !rehearse(*context, cuda)) return;

    KernelCall call(*context, cuda_ ? cuda.state : cpu.state, cpu);
    if (alone) {
      cuda.kernel->Compute(context, cuda.state, cuda.cache);
    } else if (twin_) {
      twin_->compute(call);
    } else if (cpu_) {
      call.run_cpu_kernel();
    } else {
      fill_outputs(call, [](double) { return 0; });
    }
    static const char* broken = getenv("SIMULATED_CUDA_BROKEN_OP");
    if (broken && call.op() == broken) fill_outputs(call, [](double right) { return right * 1.25 + 1; });
  }

 private:
  template <class Base>
  struct Both : Base {
    std::shared_ptr<Base> cuda, cpu;
  };

  // After an invalid launch nothing is computed, and OneFlow finds the error as it would on a GPU.
  static bool rehearse(op::KernelComputeContext& context, BoundKernel cuda) {
    if (!cuda.kernel) return count("library_call"), true;
    this_thread().rehearsing = true;
    cuda.kernel->Compute(&context, cuda.state, cuda.cache);
    this_thread().rehearsing = false;
    if (this_thread().last_error != kBadLaunch) return true;
    fprintf(stderr, "FATAL simulated cuda: %s made an invalid launch\n", context.op_type_name().c_str());
    return false;
  }

  template <class Change>
  static void fill_outputs(Call& call, Change change) {
    for (const auto& [name, index] : call.context().outputs()) {
      Array output = call.array(name, index);
      for (int64_t i = 0; i < output.size; ++i) output.set(i, change(output.get(i)));
    }
  }

  std::unique_ptr<const op::OpKernel> cuda_, cpu_;
  const Twin* twin_;
};

}  // namespace simulator
