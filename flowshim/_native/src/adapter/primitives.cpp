// Replaces the factories of OneFlow's CPU primitives. What the kernels do not cover is handed to the stock factory.
#include "../kernels/kernels.h"
#include "../kernels/pointwise.h"
#include "adapter.h"
#include "convert.h"
#include "oneflow/core/ep/include/primitive/add.h"
#include "oneflow/core/ep/include/primitive/broadcast_elementwise_binary.h"
#include "oneflow/core/ep/include/primitive/broadcast_matmul.h"
#include "oneflow/core/ep/include/primitive/cast.h"
#include "oneflow/core/ep/include/primitive/copy_nd.h"
#include "oneflow/core/ep/include/primitive/elementwise_unary.h"
#include "oneflow/core/ep/include/primitive/log_softmax.h"
#include "oneflow/core/ep/include/primitive/log_softmax_backward.h"
#include "oneflow/core/ep/include/primitive/permute.h"
#include "oneflow/core/ep/include/primitive/softmax.h"
#include "oneflow/core/ep/include/primitive/softmax_backward.h"

namespace flowshim {
namespace {

namespace ep = of::ep::primitive;
using kernels::Formula;
using of::DataType;
using of::Scalar;
using Stream = of::ep::Stream;

template <class Factory>
Factory* stock = nullptr;

template <class Factory, class Ours>
void replace() {
  auto& create = of::AutoRegistrationFactory<of::DeviceType, Factory>::Get().mutable_creators()->at(of::kCPU);
  stock<Factory> = create();
  create = [] { return new Ours; };
}

const Formula* unary_for(ep::UnaryOp op) {
  switch (op) {
    case ep::UnaryOp::kNegative:
      return &FORMULA("neg");
    case ep::UnaryOp::kAbs:
      return &FORMULA("abs");
    case ep::UnaryOp::kSquare:
      return &FORMULA("square");
    case ep::UnaryOp::kSqrt:
      return &FORMULA("sqrt");
    case ep::UnaryOp::kRsqrt:
      return &FORMULA("rsqrt");
    case ep::UnaryOp::kReciprocal:
      return &FORMULA("reciprocal");
    case ep::UnaryOp::kExp:
      return &FORMULA("exp");
    case ep::UnaryOp::kLog:
      return &FORMULA("log");
    case ep::UnaryOp::kTanh:
      return &FORMULA("tanh");
    case ep::UnaryOp::kSigmoid:
      return &FORMULA("sigmoid");
    case ep::UnaryOp::kErf:
      return &FORMULA("erf");
    case ep::UnaryOp::kSin:
      return &FORMULA("sin");
    case ep::UnaryOp::kCos:
      return &FORMULA("cos");
    case ep::UnaryOp::kExpm1:
      return &FORMULA("expm1");
    case ep::UnaryOp::kLog1p:
      return &FORMULA("log1p");
    case ep::UnaryOp::kRelu:
      return &FORMULA("relu");
    case ep::UnaryOp::kGelu:
      return &FORMULA("gelu");
    case ep::UnaryOp::kSilu:
      return &FORMULA("silu");
    default:
      return nullptr;
  }
}

struct UnaryPrimitive : ep::ElementwiseUnary {
  UnaryPrimitive(const Formula& formula, DType dtype) : formula(formula), dtype(dtype) {}
  void Launch(Stream*, const void* in, void* out, size_t count) override {
    Dims shape{int64_t(count)};
    kernels::apply(formula, Array(out, dtype, shape), {Array(in, dtype, shape)});
  }
  const Formula& formula;
  DType dtype;
};

struct UnaryFactory : ep::ElementwiseUnaryFactory {
  using Made = std::unique_ptr<ep::ElementwiseUnary>;
  Made New(ep::UnaryOp op, DataType in, DataType out) override { return New(op, in, out, Scalar(), Scalar()); }
  Made New(ep::UnaryOp op, DataType in, DataType out, Scalar first) override {
    return New(op, in, out, first, Scalar());
  }
  Made New(ep::UnaryOp op, DataType in, DataType out, Scalar first, Scalar second) override {
    auto ours = unary_for(op);
    if (ours && in == out && (in == of::kFloat || in == of::kDouble))
      return std::make_unique<UnaryPrimitive>(*ours, dtype_of(in));
    return stock<ep::ElementwiseUnaryFactory>->New(op, in, out, first, second);
  }
};

const Formula* binary_for(ep::BinaryOp op) {
  switch (op) {
    case ep::BinaryOp::kAdd:
      return &FORMULA("add");
    case ep::BinaryOp::kSub:
      return &FORMULA("sub");
    case ep::BinaryOp::kMul:
      return &FORMULA("mul");
    case ep::BinaryOp::kDiv:
      return &FORMULA("div");
    case ep::BinaryOp::kMax:
      return &FORMULA("larger");
    case ep::BinaryOp::kMin:
      return &FORMULA("smaller");
    case ep::BinaryOp::kEqual:
      return &FORMULA("eq");
    case ep::BinaryOp::kNotEqual:
      return &FORMULA("ne");
    case ep::BinaryOp::kLessThan:
      return &FORMULA("lt");
    case ep::BinaryOp::kLessEqual:
      return &FORMULA("le");
    case ep::BinaryOp::kGreaterThan:
      return &FORMULA("gt");
    case ep::BinaryOp::kGreaterEqual:
      return &FORMULA("ge");
    case ep::BinaryOp::kReluBackwardWithDyY:
      return &FORMULA("relu'");
    case ep::BinaryOp::kTanhBackwardWithDyX:
      return &FORMULA("tanh'x");
    case ep::BinaryOp::kSigmoidBackwardWithDyY:
      return &FORMULA("sigmoid'");
    case ep::BinaryOp::kExpBackwardWithDyX:
      return &FORMULA("exp'x");
    case ep::BinaryOp::kSinBackwardWithDyX:
      return &FORMULA("sin'");
    case ep::BinaryOp::kCosBackwardWithDyX:
      return &FORMULA("cos'");
    case ep::BinaryOp::kGeluBackwardWithDyX:
      return &FORMULA("gelu'");
    case ep::BinaryOp::kSiluBackwardWithDyX:
      return &FORMULA("silu'");
    default:
      return nullptr;
  }
}

struct BinaryPrimitive : ep::BroadcastElementwiseBinary {
  BinaryPrimitive(const Formula& formula, DType in, DType out) : formula(formula), in(in), out(out) {}

  void Launch(Stream*, size_t a_ndim, const int64_t* a_shape, const void* a, size_t b_ndim, const int64_t* b_shape,
              const void* b, void* result) override {
    Array first(a, in, Dims(a_shape, a_ndim)), second(b, in, Dims(b_shape, b_ndim));
    Dims shape;
    CHECK(broadcast_shapes(first.shape, second.shape, &shape));
    kernels::apply(formula, in, Array(result, out, shape), {first, second});
  }
  void Launch(Stream* stream, Scalar a, size_t ndim, const int64_t* shape, const void* b, void* result) override {
    Number number = typed(a);
    Launch(stream, 0, nullptr, &number, ndim, shape, b, result);
  }
  void Launch(Stream* stream, size_t ndim, const int64_t* shape, const void* a, Scalar b, void* result) override {
    Number number = typed(b);
    Launch(stream, ndim, shape, a, 0, nullptr, &number, result);
  }

  union Number {
    float float32;
    double float64;
    int64_t int64;
  };
  Number typed(Scalar value) const {
    Number number;
    if (in == DType::kFloat32) number.float32 = value.Value<float>();
    if (in == DType::kFloat64) number.float64 = value.Value<double>();
    if (in == DType::kInt64) number.int64 = value.Value<int64_t>();
    return number;
  }

  const Formula& formula;
  DType in, out;
};

struct BinaryFactory : ep::BroadcastElementwiseBinaryFactory {
  using Made = std::unique_ptr<ep::BroadcastElementwiseBinary>;
  Made New(ep::BinaryOp op, DataType in, DataType out, size_t ndim) override {
    return New(op, in, out, ndim, Scalar(), Scalar());
  }
  Made New(ep::BinaryOp op, DataType in, DataType out, size_t ndim, Scalar first) override {
    return New(op, in, out, ndim, first, Scalar());
  }
  Made New(ep::BinaryOp op, DataType in, DataType out, size_t ndim, Scalar first, Scalar second) override {
    if (auto ours = binary_for(op); ours && kernels::can_reduce(dtype_of(in)) && ours->loop(dtype_of(in))) {
      if (out == (ours->gives_truth ? of::kBool : in))
        return std::make_unique<BinaryPrimitive>(*ours, dtype_of(in), dtype_of(out));
    }
    return stock<ep::BroadcastElementwiseBinaryFactory>->New(op, in, out, ndim, first, second);
  }
};

struct AddPrimitive : ep::Add {
  using ep::Add::Launch;
  void Launch(Stream*, const void* const* terms, size_t arity, void* result, size_t count) override {
    auto array = [count](const void* data) { return Array(data, DType::kFloat32, {int64_t(count)}); };
    if (arity == 0) return kernels::zero(result, count * sizeof(float));
    if (arity == 1) return kernels::copy(array(result), array(terms[0]));
    if (arity == 2) return kernels::add(array(result), array(terms[0]), array(terms[1]));
    Scratch<> total(count);  // the result may be one of the terms
    for (size_t i = 1; i < arity; ++i) {
      kernels::add(array(i + 1 == arity ? result : total), array(i == 1 ? terms[0] : total), array(terms[i]));
    }
  }
};

using ForwardLines = void (*)(float*, const float*, const Lines&);
using BackwardLines = void (*)(float*, const float*, const float*, const Lines&);

template <class Primitive, ForwardLines kernel>
struct RowsPrimitive : Primitive {
  void Launch(Stream*, size_t rows, size_t columns, const void* x, void* y) override {
    kernel(static_cast<float*>(y), static_cast<const float*>(x), {int64_t(rows), int64_t(columns), 1});
  }
};

template <class Primitive, BackwardLines kernel>
struct RowsBackwardPrimitive : Primitive {
  void Launch(Stream*, size_t rows, size_t columns, const void* y, const void* dy, void* dx) override {
    kernel(static_cast<float*>(dx), static_cast<const float*>(dy), static_cast<const float*>(y),
           {int64_t(rows), int64_t(columns), 1});
  }
};

template <class Factory, class Ours>
struct Float32Factory : Factory {
  std::unique_ptr<typename Factory::PrimitiveType> New(DataType type) override {
    if (type == of::kFloat) return std::make_unique<Ours>();
    return stock<Factory>->New(type);
  }
};

template <class Factory, class Ours>
void replace_for_float32() {
  replace<Factory, Float32Factory<Factory, Ours>>();
}

struct MatmulPrimitive : ep::BroadcastMatmul {
  MatmulPrimitive(bool transpose_a, bool transpose_b) : transpose_a(transpose_a), transpose_b(transpose_b) {}

  void Launch(Stream*, Scalar alpha, size_t a_ndim, const int64_t* a_shape, const void* a_data, size_t b_ndim,
              const int64_t* b_shape, const void* b_data, Scalar beta, size_t c_ndim, const int64_t* c_shape,
              void* c_data) override {
    Array a(a_data, DType::kFloat32, Dims(a_shape, a_ndim)), b(b_data, DType::kFloat32, Dims(b_shape, b_ndim));
    Array c(c_data, DType::kFloat32, Dims(c_shape, c_ndim));
    if (transpose_a) a = a.transposed(a_ndim - 2, a_ndim - 1);
    if (transpose_b) b = b.transposed(b_ndim - 2, b_ndim - 1);
    Dims batch;
    CHECK(broadcast_shapes(a.shape.slice(0, a_ndim - 2), b.shape.slice(0, b_ndim - 2), &batch));
    Array full(c_data, DType::kFloat32, batch + c.shape.slice(c_ndim - 2, c_ndim));
    if (full.numel() == c.numel()) return kernels::matmul(full, a, b, alpha.Value<float>(), beta.Value<float>());

    // The result itself is broadcast, which asks for the sum of the products.
    ScratchArray products(DType::kFloat32, full.shape), total(DType::kFloat32, c.shape);
    kernels::matmul(products, a, b, alpha.Value<float>());
    Dims steps = c.strides_for(full.shape);
    uint32_t summed = 0;
    for (int d = 0; d < batch.size(); ++d) summed |= uint32_t(steps[d] == 0) << d;
    bool keeps_old = beta.Value<float>() != 0;
    kernels::reduce(kernels::Reduction::kSum, keeps_old ? total.data : c.data, products, summed);
    if (keeps_old) kernels::apply(FORMULA("add_scaled"), c, {total, c, beta.Value<double>()});
  }

  bool transpose_a, transpose_b;
};

struct MatmulFactory : ep::BroadcastMatmulFactory {
  std::unique_ptr<ep::BroadcastMatmul> New(DataType type, ep::BlasTransposeType a, ep::BlasTransposeType b,
                                           size_t ndim) override {
    if (type != of::kFloat) return stock<ep::BroadcastMatmulFactory>->New(type, a, b, ndim);
    return std::make_unique<MatmulPrimitive>(a == ep::BlasTransposeType::T, b == ep::BlasTransposeType::T);
  }
};

struct PermutePrimitive : ep::Permute {
  void Launch(Stream* stream, DataType type, size_t ndim, const int64_t* shape, const void* from, const int* order,
              void* to) override {
    if (dtype_of(type) == DType::kOther) {
      return stock<ep::PermuteFactory>->New(ndim)->Launch(stream, type, ndim, shape, from, order, to);
    }
    Array in(from, dtype_of(type), Dims(shape, ndim)), permuted = in;
    for (size_t d = 0; d < ndim; ++d)
      permuted.shape[d] = in.shape[order[d]], permuted.strides[d] = in.strides[order[d]];
    kernels::copy(Array(to, in.dtype, permuted.shape), permuted);
  }
};

struct CopyPrimitive : ep::CopyNd {
  void Launch(Stream* stream, DataType type, size_t ndim, void* to, const int64_t* to_shape, const int64_t* to_start,
              const void* from, const int64_t* from_shape, const int64_t* from_start,
              const int64_t* extent) const override {
    if (dtype_of(type) == DType::kOther) {
      return stock<ep::CopyNdFactory>->New(ndim)->Launch(stream, type, ndim, to, to_shape, to_start, from, from_shape,
                                                         from_start, extent);
    }
    Array out(to, dtype_of(type), Dims(to_shape, ndim)), in(from, dtype_of(type), Dims(from_shape, ndim));
    for (size_t d = 0; d < ndim; ++d) {
      out = out.sliced(d, to_start[d], extent[d]);
      in = in.sliced(d, from_start[d], extent[d]);
    }
    kernels::copy(out, in);
  }
};

template <class Factory, class Ours>
struct AnyRankFactory : Factory {
  std::unique_ptr<typename Factory::PrimitiveType> New(size_t) override { return std::make_unique<Ours>(); }
};

struct CastPrimitive : ep::Cast {
  CastPrimitive(DType from, DType to) : from(from), to(to) {}
  void Launch(Stream*, const void* in, void* out, size_t count) override {
    kernels::convert(Array(out, to, {int64_t(count)}), Array(in, from, {int64_t(count)}));
  }
  DType from, to;
};

struct CastFactory : ep::CastFactory {
  std::unique_ptr<ep::Cast> New(DataType from, DataType to) override {
    if (dtype_of(to) == DType::kOther || dtype_of(from) == DType::kOther) return stock<ep::CastFactory>->New(from, to);
    return std::make_unique<CastPrimitive>(dtype_of(from), dtype_of(to));
  }
};

}  // namespace

void register_primitives() {
  replace<ep::ElementwiseUnaryFactory, UnaryFactory>();
  replace<ep::BroadcastElementwiseBinaryFactory, BinaryFactory>();
  replace<ep::BroadcastMatmulFactory, MatmulFactory>();
  replace<ep::CastFactory, CastFactory>();
  replace<ep::PermuteFactory, AnyRankFactory<ep::PermuteFactory, PermutePrimitive>>();
  replace<ep::CopyNdFactory, AnyRankFactory<ep::CopyNdFactory, CopyPrimitive>>();
  replace_for_float32<ep::AddFactory, AddPrimitive>();
  replace_for_float32<ep::SoftmaxFactory, RowsPrimitive<ep::Softmax, kernels::softmax>>();
  replace_for_float32<ep::LogSoftmaxFactory, RowsPrimitive<ep::LogSoftmax, kernels::log_softmax>>();
  replace_for_float32<ep::SoftmaxBackwardFactory,
                      RowsBackwardPrimitive<ep::SoftmaxBackward, kernels::softmax_backward>>();
  replace_for_float32<ep::LogSoftmaxBackwardFactory,
                      RowsBackwardPrimitive<ep::LogSoftmaxBackward, kernels::log_softmax_backward>>();
}

}  // namespace flowshim
