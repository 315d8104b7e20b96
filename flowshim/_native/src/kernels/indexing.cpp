// Picking rows of a table, and adding rows back into one.
#include "kernels.h"
#include "lines.h"

namespace flowshim::kernels {
namespace {

using namespace simd;

// Rows of a large table are rarely in the cache, and the hardware cannot guess the next one.
constexpr int64_t kRowsAhead = 6;

FLOWSHIM_INLINE void prefetch_row(const void* table, int64_t index, int64_t rows, int64_t bytes) {
  if (index < 0 || index >= rows) return;
  const char* row = static_cast<const char*>(table) + index * bytes;
  for (int64_t done = 0; done < std::min<int64_t>(bytes, 1024) + 63; done += 64) __builtin_prefetch(row + done);
}

}  // namespace

bool all_within(const int64_t* indices, int64_t count, int64_t low, int64_t high) {
  int64_t outside = 0;
#pragma omp simd reduction(| : outside)
  for (int64_t i = 0; i < count; ++i) outside |= (indices[i] < low) | (indices[i] >= high);
  return !outside;
}

void gather(void* picked, const void* table, int64_t item_bytes, const Lines& shape, const int64_t* indices,
            int64_t count, int64_t skipped_index) {
  int64_t bytes = shape.inner * item_bytes;
  if (bytes == 0) return;
  parallel_for(shape.outer * count, 2 * shape.inner + 4, [=](int64_t begin, int64_t end) {
    const char* rows = static_cast<const char*>(table) + begin / count * shape.length * bytes;
    char* to = static_cast<char*>(picked) + begin * bytes;
    for (int64_t n = begin, i = begin % count; n < end; ++n, to += bytes) {
      if (bytes > 8 && i + kRowsAhead < count) prefetch_row(rows, indices[i + kRowsAhead], shape.length, bytes);
      if (indices[i] < 0 || indices[i] >= shape.length || indices[i] == skipped_index) {
        std::memset(to, 0, bytes);
      } else if (bytes == 4) {
        std::memcpy(to, rows + indices[i] * 4, 4);
      } else if (bytes == 8) {
        std::memcpy(to, rows + indices[i] * 8, 8);
      } else {
        std::memcpy(to, rows + indices[i] * bytes, bytes);
      }
      if (++i == count) i = 0, rows += shape.length * bytes;
    }
  });
}

template <class T>
void scatter_add(T* table, const T* picked, const Lines& shape, const int64_t* indices, int64_t count,
                 int64_t skipped_index) {
  // Each thread owns a range of the table's rows, so rows are added to in the order of the indices.
  int64_t parts = std::min<int64_t>(threads_for(shape.outer * count * shape.inner * 2), shape.length);
  parallel_for(parts, shape.outer * count * shape.inner * 2, [=](int64_t begin, int64_t end) {
    int64_t low = shape.length * begin / parts, high = shape.length * end / parts;
    for (int64_t outer = 0; outer < shape.outer; ++outer) {
      T* rows = table + outer * shape.length * shape.inner;
      for (int64_t i = 0; i < count; ++i) {
        if (shape.inner > 1 && i + kRowsAhead < count) {
          prefetch_row(rows + low * shape.inner, indices[i + kRowsAhead] - low, high - low, shape.inner * sizeof(T));
        }
        if (indices[i] < low || indices[i] >= high || indices[i] == skipped_index) continue;
        T* to = rows + indices[i] * shape.inner;
        const T* from = picked + (outer * count + i) * shape.inner;
        if (shape.inner == 1) {
          *to += *from;
        } else {
          RowOf<T>{0, shape.inner, 0}.each([=](Spot at) INLINED { at.set(to, at(to) + at(from)); });
        }
      }
    }
  });
}

template void scatter_add(float*, const float*, const Lines&, const int64_t*, int64_t, int64_t);
template void scatter_add(double*, const double*, const Lines&, const int64_t*, int64_t, int64_t);

}  // namespace flowshim::kernels
