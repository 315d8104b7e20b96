// Gives a twin its op's arguments and attributes.
#pragma once

#include "as_cpu.h"
#include "random.h"

namespace simulator {

// One of OneFlow's kernels, with what it keeps between runs.
struct BoundKernel {
  const op::OpKernel* kernel;
  op::OpKernelState* state;
  const op::OpKernelCache* cache;
};

class KernelCall final : public Call {
 public:
  KernelCall(op::KernelComputeContext& context, op::OpKernelState* state, BoundKernel cpu)
      : context_(context), state_(state), cpu_(cpu) {}

  const std::string& op() const override { return context_.op_type_name(); }
  int device() const override { return context_.stream()->device()->device_index(); }
  op::KernelComputeContext& context() override { return context_; }
  op::OpKernelState* state() override { return state_; }

  Array array(const std::string& name, int index) override {
    op::Tensor* found = index < list_size(name) ? argument(context_, name, index) : nullptr;
    return found ? array_of(*found) : Array{};
  }
  int list_size(const std::string& name) const override {
    auto is_named = [&](const auto& entry) { return entry.first == name; };
    return std::count_if(context_.inputs().begin(), context_.inputs().end(), is_named) +
           std::count_if(context_.outputs().begin(), context_.outputs().end(), is_named);
  }

  int64_t integer(const std::string& name) const override {
    switch (attribute(name).type()) {
      case of::kAtBool: return value<bool>(name);
      case of::kAtInt32: return value<int32_t>(name);
      case of::kAtInt64: return value<int64_t>(name);
      case of::kAtDataType: return value<of::DataType>(name);
      default: fail(op() + "'s " + name + " is no integer");
    }
  }
  double real(const std::string& name) const override {
    of::AttrType type = attribute(name).type();
    return type == of::kAtFloat ? value<float>(name) : type == of::kAtDouble ? value<double>(name) : integer(name);
  }
  std::string text(const std::string& name) const override { return value<std::string>(name); }
  std::vector<int64_t> integers(const std::string& name) const override {
    auto copied = [](const auto& list) { return std::vector<int64_t>(list.begin(), list.end()); };
    switch (attribute(name).type()) {
      case of::kAtListInt32: return copied(value<std::vector<int32_t>>(name));
      case of::kAtListInt64: return value<std::vector<int64_t>>(name);
      case of::kAtShape: return copied(value<of::Shape>(name));
      default: fail(op() + "'s " + name + " is no list of integers");
    }
  }

  uint64_t draw_seed() override {
    RandomState* random = RandomState::from(state_);
    if (!random) fail(op() + " has no generator");
    return random->draw_seed(op(), device());
  }

  void run_cpu_kernel() override {
    if (!cpu_.kernel) fail("not simulated: " + op() + " has no CPU kernel for these dtypes");
    CpuContext as_cpu(context_);
    RandomState* random = RandomState::from(cpu_.state);
    if (!random) return cpu_.kernel->Compute(&as_cpu, cpu_.state, cpu_.cache);
    auto seeded = std::make_shared<of::one::CPUGeneratorImpl>(random->draw_seed(op(), device()));
    auto kept = std::exchange(random->generator, std::make_shared<of::one::Generator>(seeded));
    cpu_.kernel->Compute(&as_cpu, cpu_.state, cpu_.cache);
    random->generator = kept;
  }

 private:
  const op::AttrVal& attribute(const std::string& name) const {
    const Attribute& found = context_.Attr4Name(name);
    if (!found) fail(op() + " has no attribute " + name);
    return *found;
  }
  template <class T>
  const T& value(const std::string& name) const {
    return *static_cast<const T*>(attribute(name).Ptr());
  }

  op::KernelComputeContext& context_;
  op::OpKernelState* state_;
  BoundKernel cpu_;
};

}  // namespace simulator
