#include "tensor.h"

#include "../kernels/runtime.h"
#include "convert.h"
#include "oneflow/core/eager/eager_blob_object.h"
#include "oneflow/core/framework/tensor.h"
#include "oneflow/core/framework/tensor_methods.h"
#include "oneflow/core/job/lazy_mode.h"

namespace oneflow::pthread_fork {
bool IsForkedSubProcess();
}
namespace oneflow::one {
_object* PyTensor_New(const std::shared_ptr<Tensor>&);
}

namespace flowshim {
namespace {

using Impl = of::one::EagerLocalTensorImpl;
using Meta = of::Symbol<of::one::LocalTensorMeta>;

of::Symbol<of::Device> cpu() {
  static auto device = CHECK_JUST(of::Device::New("cpu"));
  return device;
}

Handle unallocated(of::DataType type) {
  auto shape = std::make_shared<of::Shape>(of::DimVector{1});
  return CHECK_JUST(
      of::one::LocalTensor::MakeTensor(shape, std::make_shared<of::Stride>(*shape), type, cpu(), false, false, true));
}

// OneFlow interns each layout through three hash tables, which takes longer than a small kernel.
Meta meta_for(const Dims& shape, const Dims& strides, DType dtype) {
  static Meta recent[1024];
  uint64_t hash = static_cast<uint64_t>(dtype);
  for (int d = 0; d < shape.size(); ++d) hash = (hash + shape[d] + (strides[d] << 20)) * 0x9e3779b97f4a7c15;
  Meta& meta = recent[hash >> 54];
  of::DataType type = kOneFlowTypes[static_cast<int>(dtype)];
  auto same = [](const Dims& ours, const auto& theirs) {
    return std::equal(ours.begin(), ours.end(), theirs.begin(), theirs.end());
  };
  if (!meta || meta->dtype() != type || !same(shape, *meta->shape_) || !same(strides, *meta->stride_)) {
    // OneFlow has to do the interning: code from its headers would use a table of this library's own.
    auto view = of::one::view::BasicView(unallocated(type), of::Shape(of::DimVector(shape.begin(), shape.end())),
                                         of::Stride(strides.begin(), strides.end()), 0);
    meta = CHECK_JUST(CHECK_JUST(view)->local_tensor_meta());
  }
  return meta;
}

std::shared_ptr<Impl> shared_impl(const Handle& handle) {
  const of::one::Tensor& tensor = *handle;
  if (typeid(tensor) == typeid(of::one::LocalTensor)) {
    return std::static_pointer_cast<Impl>(static_cast<const of::one::LocalTensor&>(tensor).impl_);
  }
  return shared_impl(CHECK_JUST(handle->AsLocalTensor()));
}

}  // namespace

bool runs_inline() { return of::pthread_fork::IsForkedSubProcess(); }
bool is_eager_now() { return runs_inline() && !of::LazyMode::is_enabled() && !of::GlobalMode::is_enabled(); }
bool grad_enabled() { return of::autograd::GradMode::is_enabled(); }
void set_grad_enabled(bool enabled) { of::autograd::GradMode::set_enabled(enabled); }

Tensor::Tensor(Handle given) : handle(std::move(given)) {
  if (!handle) return;
  const of::one::Tensor& tensor = *handle;
  if (&typeid(tensor) == &typeid(of::one::LocalTensor)) {
    auto* impl = static_cast<const of::one::LocalTensor&>(tensor).impl_.get();
    if (impl->is_lazy()) return;
    impl_ = static_cast<Impl*>(impl);
  } else {
    if (tensor.is_global() || dynamic_cast<const of::one::StaticZerosTensor*>(&tensor) || tensor.is_lazy()) return;
    impl_ = CHECK_JUST(handle->mut_eager_local_tensor_impl());
  }
  const of::vm::EagerBlobObject* blob = impl_->eager_blob_object_.get();
  if (!blob || blob->changing_meta || !blob->storage->memory) return;
  const of::one::LocalTensorMeta& meta = *blob->meta;
  if (meta.device() != cpu() || meta.shape_->size() > kMaxDims - 2 || meta.stride_->size() != meta.shape_->size())
    return;
  shape = Dims(meta.shape_->data(), meta.shape_->size());
  strides = Dims(meta.stride_->data(), meta.stride_->size());
  if (numel() == 0) return;
  dtype = dtype_of(blob->type);
  data = blob->storage->memory.get() + blob->offset * item_size(dtype);
  requires_grad = impl_->requires_grad();
}

Tensor Tensor::empty(const Dims& shape, DType dtype) {
  static auto stream = CHECK_JUST(of::GetDefaultStreamByDevice(cpu()));
  size_t bytes = shape.product() * item_size(dtype);
  Tensor result;
  result.dtype = dtype, result.shape = shape, result.strides = contiguous_strides(shape);
  result.data = allocate(bytes);

  // This storage has no releaser hook: its memory goes with the last reference, without a trip through the scheduler.
  auto owner = std::make_shared<of::one::TensorStorage>(std::shared_ptr<const of::ParallelDesc>());
  of::vm::TensorStorage& storage = *owner->storage_;
  storage.memory = {result.as<char>(), [bytes](char* memory) { release(memory, bytes); }};
  storage.bytes = bytes;
  storage.producer = storage.last_user = stream;

  using Dependence = of::intrusive::shared_ptr<of::LocalDepObject>;
  auto impl = std::make_shared<Impl>(owner, 0, false, true);
  CHECK_JUST(impl->InitEagerBlobObject(meta_for(shape, result.strides, dtype), nullptr, Dependence()));
  new (&impl->eager_blob_object_->dependence) Dependence(of::NewLocalDepObject());
  result.impl_ = impl.get();
  result.handle = std::make_shared<of::one::LocalTensor>(std::move(impl));
  return result;
}

Tensor Tensor::alias(const Array& window) const {
  const of::vm::EagerBlobObject& blob = *impl_->eager_blob_object_;
  int64_t offset = (window.as<char>() - blob.storage->memory.get()) / item_size(dtype);
  auto impl = std::make_shared<Impl>(impl_->tensor_storage_, offset, false, true);
  CHECK_JUST(impl->InitEagerBlobObject(meta_for(window.shape, window.strides, dtype), nullptr, blob.dependence));
  impl->eager_blob_object_->offset = offset;
  Tensor result;
  static_cast<Array&>(result) = window;
  result.impl_ = impl.get();
  result.handle = std::make_shared<of::one::LocalTensor>(std::move(impl));
  return result;
}

Tensor Tensor::from_python(_object* object) {
  struct PythonTensor {
    void* header[2];
    Handle handle;
  };
  return Tensor(reinterpret_cast<PythonTensor*>(object)->handle);
}

_object* Tensor::to_python() const { return of::one::PyTensor_New(handle); }

const void* Tensor::storage() const { return impl_->eager_blob_object_->storage.get(); }

bool Tensor::is_disposable() const {
  if (dtype != DType::kFloat32 || requires_grad || handle.use_count() != 1 || handle->pyobject()) return false;
  const of::one::Tensor& tensor = *handle;
  if (typeid(tensor) != typeid(of::one::LocalTensor)) return false;
  const of::vm::EagerBlobObject& blob = *impl_->eager_blob_object_;
  // Memory that came from NumPy has a storage of another class.
  static const void* own_memory = Tensor::empty({}).impl_->eager_blob_object_->storage->virtual_table;
  return static_cast<const of::one::LocalTensor&>(tensor).impl_.use_count() == 1 &&
         impl_->tensor_storage_.use_count() == 1 && blob.storage->virtual_table == own_memory && blob.offset == 0 &&
         blob.storage->bytes <= size_t(numel()) * sizeof(float) + 512 && strides == contiguous_strides(shape);
}

bool layouts_match() {
  Meta meta = meta_for({1}, {1}, DType::kInt32);
  Handle made = unallocated(of::kInt32);
  const Impl& impl = *shared_impl(made);
  const of::vm::EagerBlobObject& blob = *impl.eager_blob_object_;
  return blob.type == of::kInt32 && blob.meta == meta && blob.storage == impl.tensor_storage_->storage_ &&
         blob.dependence.pointer_ == CHECK_JUST(made->compute_local_dep_object()) && !blob.storage->memory &&
         blob.storage->object_allocator && !blob.storage->producer.has_value();
}

std::vector<const void*> Saved::watched_storage;

Saved::Saved(const Tensor& tensor, bool watched) {
  if (!tensor) return;
  impl_ = shared_impl(tensor.handle);
  if (watched && watched_storage.size() < 64) watched_storage.push_back(tensor.storage());
  if (!tensor.requires_grad) return;
  // A leaf gets its node when it is first used, which is about to happen.
  if (!tensor.handle->grad_fn_node()) CHECK_JUST(of::one::AddAccumulateFunctionNode(tensor.handle));
  node_ = tensor.handle->mut_grad_fn_node();
  output_index_ = tensor.handle->get_grad_fn_output_index();
}

Tensor Saved::get() const {
  if (!impl_) return Tensor();
  Tensor tensor(std::make_shared<of::one::LocalTensor>(impl_));
  if (!tensor.requires_grad || !grad_enabled()) return tensor;
  auto node = node_.lock();
  if (!node) return tensor.detached();
  tensor.handle->set_grad_fn_node(node);
  tensor.handle->set_grad_fn_output_index(output_index_);
  return tensor;
}

}  // namespace flowshim
