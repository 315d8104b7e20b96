// Where the CUDA kernels that scatter, sort and follow strides differ from the CPU's.
#include <algorithm>
#include <climits>
#include <map>
#include <numeric>

#include "../twin.h"

namespace simulator {
namespace {

// dim_scatter_kernel_util.h: only float32, float64 and int32 are added atomically. In other dtypes the threads all
// read the old value, and the last one's write stays.
void scatter_add(Call& call) {
  Array input = call.array("input"), index = call.array("index"), src = call.array("src"), out = call.array("output");
  bool is_atomic = out.dtype == Dtype::kFloat || out.dtype == Dtype::kDouble || out.dtype == Dtype::kInt32;
  if (is_atomic) return call.run_cpu_kernel();
  int dim = call.integer("dim");
  std::map<int64_t, long double> written;
  for (int64_t i = 0; i < index.size; ++i) {
    int64_t from = 0, to = 0;
    for (int d = 0; d < int(index.shape.size()); ++d) {
      int64_t coordinate = i / index.size_from(d + 1) % index.shape[d];
      from += coordinate * src.size_from(d + 1);
      to += (d == dim ? index.get<int64_t>(i) : coordinate) * out.size_from(d + 1);
    }
    written[to] = input.get<long double>(to) + src.get<long double>(from);
  }
  for (int64_t i = 0; i < out.size; ++i) out.set(i, written.count(i) ? written[i] : input.get<long double>(i));
}

// arg_sort_kernel.cu: a radix sort, so a NaN goes to the end that its sign bit names. Its host code checks the buffer.
void arg_sort(Call& call) {
  Array in = call.array("in"), out = call.array("out");
  if (!is_floating(in.dtype)) return call.run_cpu_kernel();
  bool descending = call.text("direction") == "DESCENDING";
  std::vector<int64_t> order(in.shape.back());
  for (int64_t start = 0; start < in.size; start += order.size()) {
    auto key = [&](int64_t i) {
      double value = in.get(start + i);
      return std::isnan(value) ? std::pair(std::signbit(value) ? -1 : 1, 0.0) : std::pair(0, value);
    };
    std::iota(order.begin(), order.end(), 0);
    std::stable_sort(order.begin(), order.end(),
                     [&](int64_t a, int64_t b) { return descending ? key(b) < key(a) : key(a) < key(b); });
    for (size_t i = 0; i < order.size(); ++i) out.set(start + i, order[i]);
  }
}

// to_contiguous_kernel.cu: offsets are int32 unless the result is larger, and there is no case for over 16 dimensions.
void to_contiguous(Call& call) {
  Array in = call.array("in");
  if (in.size < INT_MAX && in.span > INT_MAX) fail("illegal address: to_contiguous overflows its offsets");
  if (in.shape.size() <= 16 || in.strides == call.array("out").strides) call.run_cpu_kernel();
}

const Twin twins[] = {{"dim_scatter_add", scatter_add}, {"arg_sort", arg_sort}, {"to_contiguous", to_contiguous}};

}  // namespace
}  // namespace simulator
