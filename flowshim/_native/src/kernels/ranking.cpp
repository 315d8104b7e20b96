// Ranks rows of any dtype, for ranking.py. Which of several equal values comes first depends on the algorithm, so these
// are the ones that PyTorch uses.
#include <algorithm>
#include <new>

#include "runtime.h"
#include "selection.h"

namespace flowshim::kernels {
namespace {

enum class Method : int { kSort, kTop, kTopInOrder, kKth };  // as in ranking.py

template <class T>
struct Item {
  T key;
  int64_t position;
};

template <class T, class Before>
void arrange(T* items, int64_t length, Method method, int64_t k, Before before) {
  if (method == Method::kSort) return std::sort(items, items + length, before);
  if (method == Method::kKth) return quickselect(items, length, k - 1, before);
  if (k * 64 <= length) return std::partial_sort(items, items + k, items + length, before);
  std::nth_element(items, items + k - 1, items + length, before);
  if (method == Method::kTopInOrder) std::sort(items, items + k - 1, before);
}

template <class T>
void rank_rows(int64_t* positions, const T* keys, int64_t rows, int64_t length, Method method, int64_t k,
               bool descending) {
  auto before = [descending](const Item<T>& first, const Item<T>& second) {
    T a = descending ? second.key : first.key, b = descending ? first.key : second.key;
    return a < b || (a == a && b != b);  // NaN is the largest
  };
  int64_t skipped = method == Method::kKth ? k - 1 : 0, count = k - skipped;
  parallel_for(rows, length * 16, [=](int64_t begin, int64_t end) {
    Scratch<Item<T>> items(length);
    for (int64_t r = begin; r < end; ++r) {
      for (int64_t i = 0; i < length; ++i) items[i] = {keys[r * length + i], i};
      arrange(items.get(), length, method, k, before);
      for (int64_t i = 0; i < count; ++i) positions[r * count + i] = items[skipped + i].position;
    }
  });
}

}  // namespace

// The keys are double or int64_t, which between them hold every dtype. 0 < k <= length. False if memory ran out.
extern "C" [[gnu::visibility("default")]] bool flowshim_rank_rows(int64_t* positions, const void* keys, bool floats,
                                                                  int64_t rows, int64_t length, Method method,
                                                                  int64_t k, bool descending) try {
  if (floats) {
    rank_rows(positions, static_cast<const double*>(keys), rows, length, method, k, descending);
  } else {
    rank_rows(positions, static_cast<const int64_t*>(keys), rows, length, method, k, descending);
  }
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

}  // namespace flowshim::kernels
