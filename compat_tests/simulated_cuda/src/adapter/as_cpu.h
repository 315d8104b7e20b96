// What one of OneFlow's CPU kernels sees when it stands in: the CPU, host pointers, and float32 for half types.
#pragma once

#include <list>
#include <map>

#include "../twin.h"
#include "oneflow/core/ep/include/device_manager_registry.h"
#include "oneflow/core/framework/attr_value.h"
#include "oneflow/core/framework/op_kernel.h"

namespace simulator {

namespace of = oneflow;
namespace op = oneflow::user_op;
using Arguments = std::vector<std::pair<std::string, int32_t>>;
using Attribute = std::shared_ptr<const op::AttrVal>;

inline bool is_half(of::DataType type) { return is_half(Dtype(type)); }

inline Array array_of(op::Tensor& tensor) {
  Array array{on_host(tensor.mut_raw_dptr()), Dtype(tensor.data_type())};
  array.shape.assign(tensor.shape_view().begin(), tensor.shape_view().end());
  array.strides.assign(tensor.stride().begin(), tensor.stride().end());
  array.size = array.size_from(0);
  array.span = array.size > 0;
  for (size_t d = 0; array.size && d < array.strides.size(); ++d) array.span += (array.shape[d] - 1) * array.strides[d];
  return array;
}

// An argument that may be absent. It must be on the GPU that runs the op.
inline op::Tensor* argument(op::KernelComputeContext& context, const std::string& name, int index) {
  op::Tensor* found = context.Tensor4ArgNameAndIndex(name, index);
  const std::string& type = context.op_type_name();
  bool pinned = (type == "empty" || type == "cast") && context.Attr<bool>("pin_memory");
  int device = context.stream()->device()->device_index();
  if (found && !pinned && found->shape_view().elem_cnt() && device_of(found->raw_dptr()) != device)
    fail("illegal address: " + type + "'s " + name + " is not on the GPU that runs it");
  return found;
}

template <class Context>
struct AsCpu : Context {
  explicit AsCpu(const Context& real) : real(const_cast<Context&>(real)) {}
  of::DeviceType device_type() const override { return of::kCPU; }
  const of::ParallelContext& parallel_ctx() const override { return real.parallel_ctx(); }
  const Arguments& inputs() const override { return real.inputs(); }
  const Arguments& outputs() const override { return real.outputs(); }
  const op::UserOpConfWrapper& user_op_conf() const override { return real.user_op_conf(); }
  const Attribute& Attr4Name(const std::string& name) const override {
    static const Attribute float32 = of::CastAttrValue<of::DataType>(of::kFloat);
    const Attribute& found = real.Attr4Name(name);
    return found && found->type() == of::kAtDataType && is_half(*(of::DataType*)found->Ptr()) ? float32 : found;
  }
  const op::TensorDesc* TensorDesc4ArgNameAndIndex(const std::string& name, int32_t index) const override {
    const op::TensorDesc* found = real.TensorDesc4ArgNameAndIndex(name, index);
    if (!found || !is_half(found->data_type())) return found;
    auto& wide = descriptions.emplace_back();
    wide.set_shape(found->shape()), wide.set_stride(found->stride()), wide.set_data_type(of::kFloat);
    return &wide;
  }
  Context& real;
  mutable std::list<op::NaiveTensorDesc> descriptions;
};

struct HostTensor final : op::Tensor {
  explicit HostTensor(op::Tensor* real) : real(real) {
    if (!is_half(real->data_type())) return;
    narrow = array_of(*real);
    for (int64_t i = 0; i < narrow.span; ++i) wide.push_back(narrow.get<float>(i));
    before = wide;
  }
  ~HostTensor() {  // only what changed goes back, since an input may share its memory with an output
    for (size_t i = 0; i < wide.size(); ++i) {
      if (memcmp(&wide[i], &before[i], sizeof(float))) narrow.set(i, wide[i]);
    }
  }
  of::ShapeView shape_view() const override { return real->shape_view(); }
  of::MutShapeView mut_shape_view() override { return real->mut_shape_view(); }
  const of::Stride& stride() const override { return real->stride(); }
  of::DataType data_type() const override { return narrow ? of::kFloat : real->data_type(); }
  const void* raw_dptr() const override { return wide.empty() ? on_host(real->raw_dptr()) : wide.data(); }
  void* mut_raw_dptr() override { return const_cast<void*>(raw_dptr()); }
  const of::MemoryCase& mem_case() const override {
    static const of::MemoryCase* host = [] {
      auto* made = new of::MemoryCase;
      return made->set_device_type(of::kCPU), made;
    }();
    return *host;
  }
  op::Tensor* real;
  Array narrow;
  std::vector<float> wide, before;
};

struct CpuContext final : AsCpu<op::KernelComputeContext> {
  using AsCpu::AsCpu;
  of::ep::Stream* stream() override {
    auto* devices = real.stream()->device()->device_manager()->registry();
    thread_local of::ep::Stream* cpu = devices->GetDevice(of::kCPU, 0)->CreateStream();
    return cpu;
  }
  op::Tensor* Tensor4ArgNameAndIndex(const std::string& name, int32_t index) override {
    op::Tensor* found = argument(real, name, index);
    return found ? &tensors.try_emplace({name, index}, found).first->second : nullptr;
  }
  std::map<std::pair<std::string, int>, HostTensor> tensors;
};

}  // namespace simulator
