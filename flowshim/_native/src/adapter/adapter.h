// What the plugin changes in OneFlow.
#pragma once

namespace flowshim {

// These two put the kernels into OneFlow's registries, for the CPU only. Every op that OneFlow runs then uses them.
void register_primitives();
void order_graph_jobs();
void register_kernels();

void intern_layouts_on_demand();

// Gives OneFlow's CPU ops the kernels' allocator and, if `runs_inline`, runs them on the thread that issues them.
void take_over_host_stream(bool runs_inline);
// A dependence is what OneFlow orders the accesses to one block of memory by.
void wait_for_scheduler(const void* dependence);
void forget_dependence(const void* dependence);

// Makes the calls that OneFlow's libraries make to this exported function arrive at `replacement`.
void intercept(const char* symbol, void* replacement);
// Where those calls arrive now.
void* called_as(const char* symbol);
// For a function of another library. Gives the one that was replaced.
template <class Result, class... Parameters>
auto intercept(const char* symbol, Result (*replacement)(Parameters...)) {
  auto stock = reinterpret_cast<decltype(replacement)>(called_as(symbol));
  intercept(symbol, reinterpret_cast<void*>(replacement));
  return stock;
}
void replace_word(void** place, void* value);  // in memory that may be read-only

}  // namespace flowshim
