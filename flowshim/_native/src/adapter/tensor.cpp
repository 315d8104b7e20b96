#include "tensor.h"

#include <unordered_map>

#include "../kernels/runtime.h"
#include "adapter.h"
#include "convert.h"
#include "oneflow/core/eager/eager_blob_object.h"
#include "oneflow/core/framework/tensor.h"
#include "oneflow/core/framework/tensor_methods.h"
#include "oneflow/core/job/lazy_mode.h"

namespace oneflow::one {
_object* PyTensor_New(const std::shared_ptr<Tensor>&);
}

#define TENSOR_META "_ZNK7oneflow3one20EagerLocalTensorImpl11tensor_metaEv"

namespace flowshim {

using Impl = of::one::EagerLocalTensorImpl;
using Meta = of::Symbol<of::one::LocalTensorMeta>;

const Meta& stock_tensor_meta(const Impl*) asm(TENSOR_META);
extern void* impl_functions[] asm("_ZTVN7oneflow3one20EagerLocalTensorImplE");

namespace {

of::Symbol<of::Device> cpu() {
  static auto device = CHECK_JUST(of::Device::New("cpu"));
  return device;
}

Handle unallocated(of::DataType type) {
  auto shape = std::make_shared<of::Shape>(of::DimVector{1});
  return CHECK_JUST(
      of::one::LocalTensor::MakeTensor(shape, std::make_shared<of::Stride>(*shape), type, cpu(), false, false, true));
}

// OneFlow has to do the interning: code from its headers would use a table of this library's own.
Meta interned(const of::Shape& shape, const of::Stride& strides, of::DataType type) {
  return CHECK_JUST(CHECK_JUST(of::one::view::BasicView(unallocated(type), shape, strides, 0))->local_tensor_meta());
}

// OneFlow keeps each layout that it interns for good, at a kilobyte apiece. So only the first few thousand are interned
// up front. A later tensor has this mark for its layout and the true one beside it, until OneFlow itself asks.
constexpr size_t kMostInterned = 1024;
Meta marks[static_cast<int>(DType::kOther)];

bool is_marked(const of::vm::EagerBlobObject& blob) {
  return blob.changing_meta && dtype_of(blob.type) != DType::kOther &&
         blob.meta == marks[static_cast<int>(dtype_of(blob.type))];
}

const Meta& tensor_meta(const Impl* impl) {
  of::vm::EagerBlobObject& blob = *impl->eager_blob_object_;
  if (is_marked(blob)) {
    blob.meta = interned(*blob.changing_meta->shape_, *blob.changing_meta->stride_, blob.type);
    blob.changing_meta.reset();
  }
  return blob.meta;
}

void describe(Impl& impl, const Array& array, const of::intrusive::shared_ptr<of::LocalDepObject>& dependence) {
  static auto& known = *new std::unordered_map<uint64_t, Meta>;
  uint64_t hash = static_cast<uint64_t>(array.dtype);
  for (int d = 0; d < array.ndim(); ++d) hash = (hash + array.shape[d] + (array.strides[d] << 20)) * 0x9e3779b97f4a7c15;
  of::DataType type = kOneFlowTypes[static_cast<int>(array.dtype)];
  auto same = [](const Dims& ours, const auto& theirs) {
    return std::equal(ours.begin(), ours.end(), theirs.begin(), theirs.end());
  };
  auto found = known.find(hash);
  if (found != known.end() && found->second->dtype() == type && same(array.shape, *found->second->shape_) &&
      same(array.strides, *found->second->stride_)) {
    return impl.InitEagerBlobObject(found->second, nullptr, dependence).GetOrThrow();
  }
  of::Shape shape(of::DimVector(array.shape.begin(), array.shape.end()));
  of::Stride strides(array.strides.begin(), array.strides.end());
  if (known.size() < kMostInterned) {
    return impl.InitEagerBlobObject(known[hash] = interned(shape, strides, type), nullptr, dependence).GetOrThrow();
  }
  auto own = std::make_shared<of::one::MutLocalTensorMeta>(shape, strides, type, cpu());
  impl.InitEagerBlobObject(marks[static_cast<int>(array.dtype)], own, dependence).GetOrThrow();
}

std::shared_ptr<Impl> shared_impl(const Handle& handle) {
  const of::one::Tensor& tensor = *handle;
  if (typeid(tensor) == typeid(of::one::LocalTensor)) {
    return std::static_pointer_cast<Impl>(static_cast<const of::one::LocalTensor&>(tensor).impl_);
  }
  return shared_impl(CHECK_JUST(handle->AsLocalTensor()));
}

Impl* eager_impl(const Handle& handle) {
  const of::one::Tensor& tensor = *handle;
  if (&typeid(tensor) == &typeid(of::one::LocalTensor)) {
    auto* impl = static_cast<const of::one::LocalTensor&>(tensor).impl_.get();
    return impl->is_lazy() ? nullptr : static_cast<Impl*>(impl);
  }
  if (tensor.is_global() || dynamic_cast<const of::one::StaticZerosTensor*>(&tensor) || tensor.is_lazy())
    return nullptr;
  return CHECK_JUST(handle->mut_eager_local_tensor_impl());
}

}  // namespace

void intern_layouts_on_demand() {
  of::Stride impossible({-1});
  for (size_t i = 0; i < std::size(marks); ++i) marks[i] = interned(of::Shape({1}), impossible, kOneFlowTypes[i]);
  void** slot = impl_functions;
  while (*slot != reinterpret_cast<void*>(stock_tensor_meta)) ++slot;
  replace_word(slot, reinterpret_cast<void*>(tensor_meta));
  intercept(TENSOR_META, reinterpret_cast<void*>(tensor_meta));
}

bool is_eager_now() { return !of::LazyMode::is_enabled() && !of::GlobalMode::is_enabled(); }
bool grad_enabled() { return of::autograd::GradMode::is_enabled(); }
void set_grad_enabled(bool enabled) { of::autograd::GradMode::set_enabled(enabled); }

const Handle& handle_of(_object* object) {
  struct PythonTensor {
    void* header[2];
    Handle handle;
  };
  return reinterpret_cast<PythonTensor*>(object)->handle;
}

_object* python_object_of(const Handle& handle) {
  return handle->owns_pyobj() ? nullptr : static_cast<_object*>(handle->pyobject());
}

bool requires_grad(const Handle& handle) { return handle->requires_grad(); }
bool is_leaf(const Handle& handle) { return handle->is_leaf(); }
bool has_node(const Handle& handle) { return handle->grad_fn_node() != nullptr; }
bool has_gradient(const Handle& handle) { return handle->autograd_meta()->acc_grad() != nullptr; }

void exchange_tensors(_object* first, _object* second) {
  constexpr int kBackPointer = 4;  // in words
  std::swap(const_cast<Handle&>(handle_of(first)), const_cast<Handle&>(handle_of(second)));
  for (_object* object : {first, second}) reinterpret_cast<_object**>(handle_of(object).get())[kBackPointer] = object;
}

Identity identity_of(const Handle& handle) {
  const Impl* impl = eager_impl(handle);
  return impl && impl->eager_blob_object_ ? Identity{impl, impl->eager_blob_object_->storage.get()} : Identity{};
}

Tensor::Tensor(Handle given) : handle(std::move(given)) {
  if (!handle || !(impl_ = eager_impl(handle))) return;
  const of::vm::EagerBlobObject* blob = impl_->eager_blob_object_.get();
  if (!blob || blob->meta->device() != cpu()) return;
  wait_for_scheduler(blob->dependence.pointer_);
  blob = impl_->eager_blob_object_.get();  // other threads ran during a wait
  if (!blob->storage->memory || (blob->changing_meta && !is_marked(*blob))) return;
  const of::Shape& sizes = blob->changing_meta ? *blob->changing_meta->shape_ : *blob->meta->shape_;
  const of::Stride& steps = blob->changing_meta ? *blob->changing_meta->stride_ : *blob->meta->stride_;
  if (sizes.size() > kMaxDims - 2 || steps.size() != sizes.size()) return;
  shape = Dims(sizes.data(), sizes.size());
  strides = Dims(steps.data(), steps.size());
  if (numel() == 0) return;
  dtype = dtype_of(blob->type);
  data = blob->storage->memory.get() + blob->offset * item_size(dtype);
  requires_grad = impl_->requires_grad();
}

Tensor Tensor::empty(const Dims& shape, DType dtype) { return empty(shape, contiguous_strides(shape), dtype); }

Tensor Tensor::empty(const Dims& shape, const Dims& dense_strides, DType dtype) {
  static auto stream = CHECK_JUST(of::GetDefaultStreamByDevice(cpu()));
  size_t bytes = item_size(dtype);
  for (int64_t size : shape) {
    if (__builtin_mul_overflow(bytes, size, &bytes)) throw std::bad_alloc();
  }
  Tensor result;
  result.dtype = dtype, result.shape = shape, result.strides = dense_strides;
  result.data = allocate(bytes);

  // This storage has no releaser hook: its memory goes with the last reference, without a trip through the scheduler.
  using Dependence = of::intrusive::shared_ptr<of::LocalDepObject>;
  auto owner = std::make_shared<of::one::TensorStorage>(std::shared_ptr<const of::ParallelDesc>());
  auto impl = std::make_shared<Impl>(owner, 0, false, true);
  describe(*impl, result, Dependence());
  const void* dependence = (new (&impl->eager_blob_object_->dependence) Dependence(of::NewLocalDepObject()))->pointer_;
  of::vm::TensorStorage& storage = *owner->storage_;
  storage.memory = {result.as<char>(), [bytes, dependence](char* memory) {
                      forget_dependence(dependence);
                      release(memory, bytes);
                    }};
  storage.bytes = bytes;
  storage.producer = storage.last_user = stream;
  result.impl_ = impl.get();
  result.handle = std::make_shared<of::one::LocalTensor>(std::move(impl));
  return result;
}

Tensor Tensor::alias(const Array& window) const {
  const of::vm::EagerBlobObject& blob = *impl_->eager_blob_object_;
  int64_t offset = (window.as<char>() - blob.storage->memory.get()) / item_size(dtype);
  auto impl = std::make_shared<Impl>(impl_->tensor_storage_, offset, false, true);
  describe(*impl, window, blob.dependence);
  impl->eager_blob_object_->offset = offset;
  Tensor result;
  static_cast<Array&>(result) = window;
  result.impl_ = impl.get();
  result.handle = std::make_shared<of::one::LocalTensor>(std::move(impl));
  return result;
}

Handle Tensor::twin() const { return std::make_shared<of::one::LocalTensor>(shared_impl(handle)); }

_object* Tensor::to_python() const { return of::one::PyTensor_New(handle); }

const void* Tensor::storage() const { return impl_->eager_blob_object_->storage.get(); }

int64_t Tensor::end_in_storage() const {
  int64_t end = impl_->eager_blob_object_->offset + 1;
  for (int d = 0; d < ndim(); ++d) end += (shape[d] - 1) * strides[d];
  return end;
}

static bool is_unshared(const Handle& handle) {
  const of::one::Tensor& tensor = *handle;
  const Impl* impl = eager_impl(handle);
  if (!impl || handle.use_count() != 1 || python_object_of(handle) || impl->requires_grad()) return false;
  if (typeid(tensor) != typeid(of::one::LocalTensor) || !impl->eager_blob_object_) return false;
  const of::vm::EagerBlobObject& blob = *impl->eager_blob_object_;
  // Memory that came from NumPy has a storage of another class.
  static const void* own_memory = eager_impl(Tensor::empty({}).handle)->eager_blob_object_->storage->virtual_table;
  return static_cast<const of::one::LocalTensor&>(tensor).impl_.use_count() == 1 &&
         impl->tensor_storage_.use_count() == 1 && blob.storage->virtual_table == own_memory && blob.offset == 0;
}

bool Tensor::is_disposable() const {
  return dtype != DType::kOther && is_unshared(handle) && strides == contiguous_strides(shape) &&
         impl_->eager_blob_object_->storage->bytes <= size_t(numel()) * item_size(dtype) + 512;
}

bool Tensor::is_disposable_on_gpu() const {
  const of::vm::EagerBlobObject* blob = impl_ ? impl_->eager_blob_object_.get() : nullptr;
  if (!blob || blob->meta->device() == cpu() || blob->changing_meta || !is_unshared(handle)) return false;
  const of::Shape& sizes = *blob->meta->shape_;
  const of::Stride& steps = *blob->meta->stride_;
  if (sizes.size() > kMaxDims - 2 || steps.size() != sizes.size()) return false;
  return Dims(steps.data(), steps.size()) == contiguous_strides(Dims(sizes.data(), sizes.size()));
}

bool layouts_match() {
  Meta meta = interned(of::Shape({1}), of::Stride({1}), of::kInt32);
  Handle made = unallocated(of::kInt32);
  const Impl& impl = *shared_impl(made);
  const of::vm::EagerBlobObject& blob = *impl.eager_blob_object_;
  return blob.type == of::kInt32 && blob.meta == meta && blob.storage == impl.tensor_storage_->storage_ &&
         blob.dependence.pointer_ == CHECK_JUST(made->compute_local_dep_object()) && !blob.storage->memory &&
         blob.storage->object_allocator && !blob.storage->producer.has_value();
}

}  // namespace flowshim
