// The module's functions for GPUs.
#pragma once

#include "python.h"

namespace flowshim {

Object watch_gpus(PyObject* out_of_memory_error);
Object gpu_usage(PyObject* device);
Object reset_gpu_peaks(PyObject* device);
Object limit_gpu_memory(PyObject* device, PyObject* bytes);
Object set_gpu_math(PyObject* tf32_in_products, PyObject* tf32_in_convolutions, PyObject* deterministic);

}  // namespace flowshim
