// Makes a Formula from a generic lambda on vectors.
#pragma once

#include <tuple>
#include <utility>

#include "pointwise.h"
#include "special_math.h"

namespace flowshim::kernels {

enum Types { kReals = 1, kWholes = 2, kTruths = 4, kNumbers = kReals | kWholes, kAllTypes = 7 };
constexpr int kCheap = 1, kCostly = 4, kVeryCostly = 16;

template <class F, class... Vectors>
constexpr size_t count_parameters() {
  if constexpr (std::is_invocable_v<F, Vectors...>) {
    return sizeof...(Vectors);
  } else {
    return count_parameters<F, Vectors..., std::tuple_element_t<0, std::tuple<Vectors...>>>();
  }
}

template <class F>
const F* kept_lambda;  // it has no state, but cannot be made anew

template <class T, bool kGivesTruth, class F, size_t... k>
__attribute__((flatten)) void run_loop(void* out, const void* const* in, const int64_t* masks, int64_t count,
                                       bool is_far) {
  const T* const inputs[] = {static_cast<const T*>(in[k])...};
  const int64_t own_masks[] = {masks[k]...};
  simd::for_vectors<T>(count, [&](int64_t i, int lanes) {
    if (is_far)
      (simd::fetch_ahead(inputs[k] + (i & own_masks[k])), ...,
       simd::fetch_ahead(static_cast<T*>(out) + (kGivesTruth ? 0 : i)));
    auto result = (*kept_lambda<F>)(simd::load(inputs[k] + (i & own_masks[k]), lanes)...);
    if constexpr (kGivesTruth) {
      simd::store_truth(static_cast<uint8_t*>(out) + i, result, lanes);
    } else {
      simd::store(static_cast<T*>(out) + i, result, lanes);
    }
  });
}

template <class T, bool kGivesTruth, class F, size_t... k>
constexpr Formula::Loop loop_over(std::index_sequence<k...>) {
  return run_loop<T, kGivesTruth, F, k...>;
}

template <class T, bool kIsWanted, bool kGivesTruth, class F>
constexpr Formula::Loop loop_for() {
  if constexpr (kIsWanted) {
    return loop_over<T, kGivesTruth, F>(std::make_index_sequence<count_parameters<F, simd::VecOf<T>>()>());
  }
  return nullptr;
}

template <int kTypes = kReals, bool kGivesTruth = false, class F>
Formula formula(const char* name, F f, int cost = kCheap) {
  static const F kept = f;
  kept_lambda<F> = &kept;
  return {name,
          cost,
          kGivesTruth,
          loop_for<float, bool(kTypes & kReals), kGivesTruth, F>(),
          loop_for<double, bool(kTypes & kReals), kGivesTruth, F>(),
          loop_for<int64_t, bool(kTypes & kWholes), kGivesTruth, F>(),
          loop_for<uint8_t, bool(kTypes & kTruths), kGivesTruth, F>()};
}

template <class F>
Formula costly(const char* name, F f) {
  return formula(name, f, kCostly);
}

// The lambda gives a comparison's mask.
template <int kTypes = kAllTypes, class F>
Formula test(const char* name, F f) {
  return formula<kTypes, true>(name, f);
}

template <class V, class Mask>
FLOWSHIM_INLINE V only_where(Mask condition, V values) {
  return condition ? values : V{};
}

}  // namespace flowshim::kernels
