// The update rules of flowshim/_ops/updates.py.
#include "core.h"
#include "ops.h"

namespace flowshim {
namespace {

// The parameter, its gradient and its state, which are the first `count` arguments. Absent state is null.
struct Buffers {
  float* data[5] = {};

  Buffers(Call& call, int count, int required) {
    Tensor tensors[5];
    for (int i = 0; i < count; ++i) {
      if (i >= required && !call.has(i)) continue;
      tensors[i] = call.floats(i);
      if (!call.require(tensors[i].shape == tensors[0].shape && !call.is_tracked())) return;
      if (!call.require(tensors[i].permuted(tensors[0].memory_order()).is_contiguous())) return;
      call.require(i == 1 || core::prepare_overwrite(call.object(i)));
      data[i] = tensors[i].floats();
      size = tensors[i].numel();
      for (int j = 0; j < i; ++j) call.require(!data[j] || data[j] + size <= data[i] || data[i] + size <= data[j]);
    }
  }

  Object done(Call& call) const {
    for (int i : {0, 2, 3, 4}) {
      if (data[i]) call.written(i);
    }
    return Object::borrow(Py_None);
  }

  int64_t size = 0;
};

Object sgd(Call& call) {
  Buffers buffers(call, 3, 2);
  kernels::Sgd options{call.real(3), call.real(4), call.real(5), call.real(6), call.flag(7), call.flag(8)};
  if (call.declined()) return {};
  kernels::sgd(buffers.data[0], buffers.data[2], buffers.data[1], buffers.size, options);
  return buffers.done(call);
}

Object adam(Call& call) {
  Buffers buffers(call, 5, 4);
  kernels::Adam options{call.real(5), call.real(6),  call.real(7),  call.real(8),
                        call.real(9), call.real(10), call.flag(11), call.flag(12)};
  if (call.declined()) return {};
  auto& data = buffers.data;
  kernels::adam(data[0], data[2], data[3], data[4], data[1], buffers.size, options);
  return buffers.done(call);
}

Object adagrad(Call& call) {
  Buffers buffers(call, 3, 3);
  kernels::Adagrad options{call.real(3), call.real(4), call.real(5), call.flag(6)};
  if (call.declined()) return {};
  kernels::adagrad(buffers.data[0], buffers.data[2], buffers.data[1], buffers.size, options);
  return buffers.done(call);
}

Object advance(Call& call) {
  PyObject* state = call.object(0);
  Tensor step = call.tensor_from(state && PyDict_CheckExact(state) ? PyDict_GetItem(state, NAME("step")) : nullptr);
  if (!call.require(step.dtype == DType::kFloat32 && step.ndim() == 0)) return {};
  return Object(PyFloat_FromDouble(*step.floats() += 1));
}

const Entries entries{
    {"sgd_update", "param grad buffer lr momentum dampening weight_decay nesterov maximize", sgd},
    {"adam_update",
     "param grad exp_avg exp_avg_sq max_exp_avg_sq step lr beta1 beta2 eps weight_decay decoupled maximize", adam},
    {"adagrad_update", "param grad total lr eps weight_decay maximize", adagrad},
    {"advance", "state", advance},
};

}  // namespace
}  // namespace flowshim
