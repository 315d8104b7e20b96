// Registers kernels for the OneFlow ops that are not built from primitives, at a priority above the stock ones.
#include "../kernels/convolution.h"
#include "../kernels/kernels.h"
#include "../kernels/pooling.h"
#include "../kernels/pointwise.h"
#include "adapter.h"
#include "convert.h"
#include "oneflow/core/framework/op_kernel.h"
#include "oneflow/core/framework/user_op_registry_manager.h"

namespace flowshim {
namespace {

using kernels::Reduction;
using Context = of::user_op::KernelComputeContext;
using Query = of::user_op::KernelRegContext;
using Compute = std::function<void(Context&)>;
using Applies = std::function<bool(const Query&)>;

struct Kernel final : of::user_op::OpKernel {
  explicit Kernel(flowshim::Compute compute) : compute(std::move(compute)) {}
  using OpKernel::Compute;
  void Compute(Context* context) const override { compute(*context); }
  bool AlwaysComputeWhenAllOutputsEmpty() const override { return false; }
  flowshim::Compute compute;
};

void add_kernel(const std::string& op, Applies applies, Compute compute) {
  auto& manager = of::user_op::UserOpRegistryMgr::Get();
  // Ops that have already run point into this list, so its present elements must stay where they are.
  auto& registered = manager.op_kernel_reg_result_[op];
  static auto* earlier_lists = new std::list<std::vector<of::user_op::OpKernelRegistryResult>>;
  registered = earlier_lists->emplace_back(std::move(registered));

  of::user_op::OpKernelRegistry entry;
  entry.Name(op).SetPriority(of::user_op::kKernelPriorityOptimized + 1);
  entry.SetCreateFn([compute] { return new Kernel(compute); });
  entry.SetIsMatchedHob(of::hob::make_custom("flowshim", [applies](const Query& query) {
    return query.device_type() == of::kCPU && query.parallel_ctx().parallel_num() == 1 && applies(query);
  }));
  CHECK_JUST(manager.Register(CHECK_JUST(entry.Finish()).GetResult()));
}

DType dtype(const Query& query, const char* name) {
  const auto* description = query.TensorDesc4ArgNameAndIndex(name, 0);
  return description ? dtype_of(description->data_type()) : DType::kOther;
}

Array dense(Context& context, const char* name) {
  const auto* tensor = context.Tensor4ArgNameAndIndex(name, 0);
  return Array(tensor->raw_dptr(), dtype_of(tensor->data_type()), dims_of(tensor->shape_view()));
}

// For the few ops that OneFlow calls on non-contiguous tensors.
Array strided(Context& context, const char* name) {
  Array array = dense(context, name);
  Dims strides = dims_of(context.Tensor4ArgNameAndIndex(name, 0)->stride());
  if (strides.size() == array.ndim()) array.strides = strides;
  return array;
}

void clear(const Array& array) { kernels::zero(array.data, array.numel() * item_size(array.dtype)); }

Dims int32s(Context& context, const char* name) { return dims_of(context.Attr<std::vector<int32_t>>(name)); }

void add_reduction(const char* op, Reduction kind, const char* input, const char* output) {
  add_kernel(
      op, [=](const Query& q) { return kernels::can_reduce(dtype(q, input)) && dtype(q, input) == dtype(q, output); },
      [=](Context& context) {
        Array in = dense(context, input), out = dense(context, output);
        if (in.numel() == 0) return clear(out);
        uint32_t dims = 0;
        for (int64_t axis : int32s(context, "axis")) dims |= 1u << (axis < 0 ? axis + in.ndim() : axis);
        kernels::reduce(kind, out.data, in, dims);
      });
}

// The part of `whole` that the op's attributes name, which has as many elements as `part`.
Array slice_of(Context& context, Array whole, const Array& part) {
  const auto& starts = context.Attr<std::vector<int64_t>>("start");
  const auto& steps = context.Attr<std::vector<int64_t>>("step");
  for (int d = 0; d < whole.ndim(); ++d) {
    int64_t size = whole.shape[d], start = std::clamp(starts[d], -size, size - 1);
    whole = whole.sliced(d, start < 0 ? start + size : start, part.shape[d], steps[d]);
  }
  return whole;
}

Applies same_rank(const char* a, const char* b) {
  return [=](const Query& query) {
    auto rank = [&](const char* name) { return query.TensorDesc4ArgNameAndIndex(name, 0)->shape().NumAxes(); };
    return dtype(query, a) != DType::kOther && dtype(query, a) == dtype(query, b) && rank(a) == rank(b) && rank(a) > 0;
  };
}

void add_copies() {
  for (const char* op : {"to_contiguous", "expand"}) {
    add_kernel(
        op, [](const Query& query) { return dtype(query, "in") != DType::kOther; },
        [](Context& context) { kernels::copy(dense(context, "out"), strided(context, "in")); });
  }
  add_kernel(
      "broadcast_like", [](const Query& query) { return dtype(query, "y") != DType::kOther; },
      [](Context& context) {
        Array in = dense(context, "x"), out = dense(context, "y");
        Dims axes = int32s(context, "broadcast_axes"), shape = axes.size() ? out.shape : Dims{};
        for (int64_t axis : axes) shape[axis < 0 ? axis + out.ndim() : axis] = 1;
        kernels::copy(out, Array(in.data, in.dtype, shape));
      });
  add_kernel("slice", same_rank("x", "y"), [](Context& context) {
    Array out = dense(context, "y");
    kernels::copy(out, slice_of(context, dense(context, "x"), out));
  });
  add_kernel("slice_grad", same_rank("dx", "dy"), [](Context& context) {
    Array out = dense(context, "dx"), part = dense(context, "dy");
    clear(out);
    if (part.numel() > 0) kernels::copy(slice_of(context, out, part), part);
  });
  add_kernel("slice_update", same_rank("ref", "value"), [](Context& context) {
    Array out = strided(context, "y"), old = strided(context, "ref"), part = strided(context, "value");
    if (old.data != out.data) kernels::copy(out, old);
    if (part.numel() > 0) kernels::copy(slice_of(context, out, part), part);
  });
  add_kernel(
      "where",
      [](const Query& query) {
        return dtype(query, "out") != DType::kOther && item_size(dtype(query, "condition")) == 1;
      },
      [](Context& context) {
        kernels::apply(FORMULA("where"), dense(context, "out"),
                       {dense(context, "condition"), dense(context, "x"), dense(context, "y")});
      });
}

// A 0-dim table counts as one row.
Lines table_along(const Array& table, int64_t axis) {
  return table.ndim() == 0 ? Lines{1, 1, 1} : Lines::along(table.shape, axis, axis + 1);
}

void add_indexing() {
  add_kernel(
      "gather", [](const Query& q) { return dtype(q, "in") != DType::kOther && dtype(q, "indices") == DType::kInt64; },
      [](Context& context) {
        Array table = dense(context, "in"), indices = dense(context, "indices");
        kernels::gather(dense(context, "out").data, table.data, item_size(table.dtype),
                        table_along(table, context.Attr<int64_t>("axis")), indices.as<int64_t>(), indices.numel());
      });
  for (const char* op : {"unsorted_segment_sum", "unsorted_segment_sum_like"}) {
    add_kernel(
        op,
        [](const Query& q) { return dtype(q, "out") == DType::kFloat32 && dtype(q, "segment_ids") == DType::kInt64; },
        [](Context& context) {
          Array table = dense(context, "out"), indices = dense(context, "segment_ids");
          clear(table);
          kernels::scatter_add(table.floats(), dense(context, "data").floats(),
                               table_along(table, context.Attr<int64_t>("axis")), indices.as<int64_t>(),
                               indices.numel());
        });
  }
}

// Float32 images with their channels first, none of them empty.
Applies images(std::vector<const char*> names) {
  return [names](const Query& query) {
    for (const char* name : names) {
      if (dtype(query, name) != DType::kFloat32) return false;
      if (query.TensorDesc4ArgNameAndIndex(name, 0)->shape().elem_cnt() == 0) return false;
    }
    return query.Attr<std::string>("data_format") == "channels_first" &&
           !query.user_op_conf().has_input("_add_to_output", 0);
  };
}

kernels::Convolution convolution(Context& context, const Array& x, const Array& weight, const Array& y) {
  return {x.shape,
          weight.shape,
          y.shape,
          int32s(context, "strides"),
          int32s(context, "padding_before"),
          int32s(context, "dilation_rate"),
          context.Attr<int32_t>("groups")};
}

void add_convolutions() {
  for (const char* op : {"conv1d", "conv2d", "conv3d"}) {
    add_kernel(op, images({"in", "weight", "out"}), [](Context& context) {
      Array x = dense(context, "in"), weight = dense(context, "weight"), y = dense(context, "out");
      const float* bias = context.has_input("bias", 0) ? dense(context, "bias").floats() : nullptr;
      kernels::convolve(y, x, weight.floats(), bias, convolution(context, x, weight, y));
    });
  }
  add_kernel("conv_data_grad", images({"dy", "filter", "dx"}), [](Context& context) {
    Array dx = dense(context, "dx"), weight = dense(context, "filter"), dy = dense(context, "dy");
    kernels::convolve_input_backward(dx.floats(), dy.floats(), weight.floats(), convolution(context, dx, weight, dy));
  });
  add_kernel("conv_filter_grad", images({"dy", "x", "filter_diff"}), [](Context& context) {
    Array x = dense(context, "x"), dweight = dense(context, "filter_diff"), dy = dense(context, "dy");
    kernels::convolve_weight_backward(dweight.floats(), dy.floats(), x.floats(), convolution(context, x, dweight, dy));
  });
  add_kernel("conv_bias_grad", images({"dy"}), [](Context& context) {
    kernels::reduce(Reduction::kSum, dense(context, "bias_diff").data, dense(context, "dy"), ~2u);
  });
  // A transposed convolution is the gradient of a plain one.
  for (const char* op : {"deconv1d", "deconv2d", "deconv3d"}) {
    auto applies = [float32 = images({"in", "weight", "out"})](const Query& query) {
      const auto& extra = query.Attr<std::vector<int32_t>>("output_padding");
      const auto& strides = query.Attr<std::vector<int32_t>>("strides");
      return float32(query) && std::equal(extra.begin(), extra.end(), strides.begin(), std::less<>());
    };
    add_kernel(op, applies, [](Context& context) {
      Array x = dense(context, "in"), weight = dense(context, "weight"), y = dense(context, "out");
      kernels::convolve_input_backward(y.floats(), x.floats(), weight.floats(), convolution(context, y, weight, x));
    });
  }
}

void add_pooling() {
  auto applies = [float32 = images({"x", "y"})](const Query& query) {
    const auto& dilation = query.Attr<std::vector<int32_t>>("dilation");
    const auto& shape = query.TensorDesc4ArgNameAndIndex("x", 0)->shape();
    return float32(query) && dilation[0] == 1 && dilation[1] == 1 && shape.NumAxes() == 4 && shape.Count(2) < 1 << 30;
  };
  add_kernel("max_pool_2d", applies, [](Context& context) {
    Array x = dense(context, "x"), y = dense(context, "y");
    Dims kernel = int32s(context, "kernel_size"), stride = int32s(context, "stride"),
         padding = int32s(context, "padding");
    auto axis = [&](int d) {
      return kernels::PoolAxis{x.shape[2 + d], y.shape[2 + d], kernel[d], stride[d], padding[d], 1};
    };
    Scratch<int32_t> positions(y.numel());
    kernels::max_pool(y.floats(), positions, x.floats(), {x.shape.product(0, 2), axis(0), axis(1)});
    kernels::convert(dense(context, "indice"), Array(positions, DType::kInt32, y.shape));
  });
}

}  // namespace

void register_kernels() {
  add_reduction("reduce_sum", Reduction::kSum, "input_tensor", "output_tensor");
  add_reduction("reduce_max", Reduction::kMax, "input_tensor", "output_tensor");
  add_reduction("reduce_min", Reduction::kMin, "input_tensor", "output_tensor");
  add_reduction("reduce_sum_like", Reduction::kSum, "x", "y");
  add_copies();
  add_indexing();
  add_convolutions();
  add_pooling();
}

}  // namespace flowshim
