// The update rules of flowshim/_ops/updates.py and missed_steps.py.
#include "../kernels/missed_steps.h"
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

// The first arguments, as matrices of one shape. Only the first `written` of them will be changed.
kernels::TableRows table_rows(Call& call, int count, int written) {
  Tensor weight = call.floats(0);
  if (!call.require(weight.ndim() == 2 && !call.is_tracked())) return {};
  float* data[4] = {};
  for (int i = 0; i < count; ++i) {
    if (!call.has(i)) continue;
    Tensor column = call.floats(i);
    if (!call.require(column.shape == weight.shape && column.is_contiguous())) return {};
    call.require(i >= written || core::prepare_overwrite(call.object(i)));
    data[i] = column.floats();
  }
  return {data[0], data[1], data[2], data[3], weight.shape[0], weight.shape[1]};
}

bool is_matrix(const Tensor& tensor) { return tensor.ndim() == 2 && tensor.is_contiguous(); }

Object skip_steps(Call& call) {
  kernels::TableRows rows = table_rows(call, 4, 4);
  Tensor factors = call.floats(4), drift = call.has(5) ? call.floats(5) : Tensor();
  call.require(is_matrix(factors) && factors.shape[0] == rows.count && factors.shape[1] == kernels::kSkipFactors);
  call.require(!drift || (is_matrix(drift) && drift.shape[0] == rows.count && drift.shape[1] > 1 && rows.second));
  if (call.declined()) return {};
  kernels::skip_steps(rows, factors.floats(), drift ? drift.floats() : nullptr, drift ? drift.shape[1] - 1 : 0);
  for (int i = 0; i < 4; ++i) {
    if (call.has(i)) call.written(i);
  }
  return Object::borrow(Py_None);
}

Object replay_steps(Call& call) {
  kernels::TableRows rows = table_rows(call, 3, 1);
  Tensor steps = call.floats(3), first = call.tensor(4, DType::kInt64), counts = call.tensor(5, DType::kInt64);
  double order = call.real(6);
  call.require(is_matrix(steps) && steps.shape[1] == kernels::kStepFields && (order == 1 || order == 2));
  call.require(first.numel() == rows.count && counts.numel() == rows.count && rows.mean && rows.second);
  if (call.declined() || !first.is_contiguous() || !counts.is_contiguous()) return {};
  const int64_t *starts = first.as<int64_t>(), *lengths = counts.as<int64_t>();
  for (int64_t row = 0; row < rows.count; ++row) {
    if (starts[row] < 0 || lengths[row] > steps.shape[0] - starts[row]) return {};
  }
  kernels::replay_steps(rows, steps.floats(), starts, lengths, order);
  call.written(0);
  return Object::borrow(Py_None);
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
    {"skip_steps", "weight mean second third factors drift", skip_steps},
    {"replay_steps", "weight mean square steps first counts order", replay_steps},
    {"advance", "state", advance},
};

}  // namespace
}  // namespace flowshim
